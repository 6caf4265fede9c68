"""A route is how a problem gets computed: which arrays are copied, what multiplies them, and what finishes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from descriptors.integers import round_up
from gemm.dispatch.cublaslt import Algorithm
from gemm.dispatch.divisions import Division
from gemm.kernels.helpers.launches import copy_launch
from gemm.kernels.helpers.scaled_launches import repack_launch, widen_launch
from gemm.launches import Choice
from gemm.problem import Problem, scales
from gemm.problem.arrays import ARRAYS
from gemm.problem.checks import split_alpha
from gemm.problem.definition import format_of
from gemm.problem.formats import FP8_FORMATS
from gemm.problem.views import ALIGNMENT, Array, batch_stride, operand_access, placeholder, repeated, tma_can_store
from tcgen05.runtime import DeviceArray, Launch
from tcgen05.runtime.arrays import dense_strides

SCRATCH_ALIGNMENT = 256

_SUMS = np.dtype(np.float32)


@dataclass(frozen=True)
class Route:
    engine: Choice | Division | Algorithm | None
    """One of our kernels, several in turn, one of cuBLASLt's, or None where there is nothing to multiply."""
    copies: tuple[str, ...] = ()
    """The names of the arrays that are first copied into a form that the engine can read."""
    separate: bool = False
    """The engine writes plain fp32 sums, once more for a gate, and the epilogue kernel makes the result from them."""
    reasons: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The engine's, as tuning files record it."""
        return self.engine.name if self.engine else "nothing"

    def because(self, reason: str) -> "Route":
        return replace(self, reasons=(reason, *self.reasons))

    def passes(self, problem: Problem) -> "Passes":
        """Lay out the route's temporary arrays, in one buffer."""
        scratch = _Scratch()
        copies = [(_repacked if problem.formats else _padded)(problem, name, scratch) for name in self.copies]
        readable = replace(problem, **{copy.name: copy.result for copy in copies}) if copies else problem  # type: ignore[arg-type]
        products, finish = [readable], None
        if self.separate:
            early, late = zip(*map(split_alpha, problem.alphas), strict=True)
            products = [_plain(readable, *pair, scratch) for pair in zip(problem.operands[1:], early, strict=True)]
            finish = replace(problem, alpha=late[0], gate_alpha=late[-1])
        shape = self.engine.partials_shape(problem) if isinstance(self.engine, Division) else None
        partials = scratch.take(shape, _SUMS) if shape else None
        return Passes(copies, products, partials, finish, scratch.whole)


class Copy(NamedTuple):
    name: str
    result: Array
    """What the engine reads in the array's place."""
    launch: Callable[[str], Launch]
    """Gives the `Launch` that makes it, for an architecture."""


class Passes(NamedTuple):
    copies: list[Copy]
    products: list[Problem]
    """What the engine is asked for. A gate that is not fused is a second product, like the first."""
    partials: DeviceArray | None
    """Where an engine that slices K keeps the slices' sums."""
    finish: Problem | None
    """What a separate epilogue is asked for, given the products' results."""
    scratch: DeviceArray

    @property
    def product(self) -> Problem:
        return self.products[0]


class _Scratch:
    def __init__(self) -> None:
        self.whole = placeholder(DeviceArray(0, (0,), (1,), np.dtype(np.uint8)), len(ARRAYS))

    def take(self, shape: tuple[int, ...], dtype: np.dtype, unit: int = ALIGNMENT) -> DeviceArray:
        """A dense array, with rows rounded up to a multiple of `unit` bytes."""
        shape, (used,) = (*shape[:-1], round_up(shape[-1], unit // dtype.itemsize)), self.whole.shape
        self.whole = replace(self.whole, shape=(used + round_up(math.prod(shape) * dtype.itemsize, SCRATCH_ALIGNMENT),))
        return DeviceArray(self.whole.address + used, shape, dense_strides(shape, dtype), dtype)


def _plain(problem: Problem, weights: str, alpha: float, scratch: _Scratch) -> Problem:
    """The product with `b` or with the gate, into fp32 sums and with nothing fused."""
    out = problem.out
    may_overwrite = weights == "b" and problem.residual is None  # which may be the same array as the result
    in_place = problem.k == 0 or (may_overwrite and out.dtype == _SUMS and tma_can_store(out))
    sums = out if in_place else replace(scratch.take(out.shape, _SUMS), shape=out.shape)
    fused: dict[str, Any] = dict.fromkeys(("bias", "activation", "gate", "gate_scales", "gate_alpha", "residual"))
    b, b_scales = getattr(problem, weights), getattr(problem, f"{weights}_scales")
    return replace(problem, b=b, b_scales=b_scales, out=sums, alpha=alpha, **fused)


def _padded(problem: Problem, name: str, scratch: _Scratch) -> Copy:
    """A 16-bit operand in aligned rows, or in aligned columns if that is the order it has. A gate takes `b`'s."""
    operand = getattr(problem, name)
    by_rows = operand_access(problem.b if name == "gate" else operand)[0] == "k"
    source = operand if by_rows else operand.mT
    shared = source.ndim == 3 and batch_stride(source) == 0  # a broadcast matrix is copied once
    target = scratch.take(source.shape[shared:], source.dtype)
    result = replace(target, shape=source.shape, strides=(0,) * shared + target.strides)
    return Copy(name, result if by_rows else result.mT, lambda arch: copy_launch(source, target, arch))


def _repacked(problem: Problem, name: str, scratch: _Scratch) -> Copy:
    """An operand's packed elements in rows that TMA can take, or its scales in the blocked order or as float32."""
    assert problem.formats
    source, elements = getattr(problem, name), getattr(problem, name.removesuffix("_scales"))
    format_name, extents = format_of(problem, name), source.shape[1:]
    batches = source.shape[0] if batch_stride(source) else 1
    if source is elements:
        unit = max(scales.row_unit(format_name, problem.formats), ALIGNMENT)
        target = scratch.take((batches, *extents), source.dtype, unit)
    elif format_name in FP8_FORMATS:
        target = scratch.take((batches, *extents), _SUMS, _SUMS.itemsize)
        return Copy(name, repeated(target, source.shape[0]), lambda arch: widen_launch(source, target, arch))
    else:
        layout = scales.scale_layout(elements.shape, format_name)
        extents = layout.rows, layout.columns
        target = scratch.take((batches, *layout.blocks, layout.BLOCK_BYTES), source.dtype)
    return Copy(name, repeated(target, source.shape[0]), lambda arch: repack_launch(source, extents, target, arch))
