"""A route is how a problem gets computed: which operands are copied, what multiplies them, and what finishes."""

import dataclasses
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from descriptors.integers import round_up
from gemm.cublaslt import Algorithm
from gemm.kernels.configs.base import Major
from gemm.launches import Choice
from gemm.operand_maps import tma_can_store
from gemm.problem import Array, Problem
from gemm.views import ALIGNMENT, batch_stride
from tcgen05.runtime import DeviceArray
from tcgen05.runtime.arrays import address_of, dense_strides

A, B, BIAS, OUT, SCRATCH = range(5)
"""The order in which a program is given addresses."""

_PLACEHOLDER_SPACING = 2**44
_SCRATCH_ALIGNMENT = 256
_SUMS = np.dtype(np.float32)


@dataclass(frozen=True)
class Route:
    engine: Choice | Algorithm | None
    """One of our kernels, one of cuBLASLt's, or None where there is nothing to multiply."""
    copies: tuple[tuple[str, Major], ...] = ()
    """The operands that are copied first, and into which order."""
    separate: bool = False
    """The engine writes plain fp32 sums, and the epilogue kernel makes the result from them."""
    reasons: tuple[str, ...] = ()


class Stages(NamedTuple):
    copies: list[tuple[Array, DeviceArray]]
    """Sources, and their padded targets."""
    product: Problem
    """What the engine is asked for."""
    scratch: DeviceArray


def placeholder(array: Array, slot: int, device: int = 0) -> DeviceArray:
    """The same layout and alignment, at an address that tells which of a call's arrays it stands for."""
    address = (slot + 1) * _PLACEHOLDER_SPACING + address_of(array) % ALIGNMENT
    return DeviceArray(address, array.shape, array.strides, array.dtype, device)


def stages_of(problem: Problem, route: Route) -> Stages:
    """Lay out the route's temporary arrays, in one buffer."""
    start, used = (SCRATCH + 1) * _PLACEHOLDER_SPACING, 0
    device = problem.out.device if isinstance(problem.out, DeviceArray) else 0

    def padded(shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
        nonlocal used
        shape = (*shape[:-1], round_up(shape[-1], ALIGNMENT // dtype.itemsize))
        array = DeviceArray(start + used, shape, dense_strides(shape, dtype), dtype, device)
        used += round_up(math.prod(shape) * dtype.itemsize, _SCRATCH_ALIGNMENT)
        return array

    copies: list[tuple[Array, DeviceArray]] = []
    changes: dict[str, Any] = {}
    for name, major in route.copies:
        source = getattr(problem, name) if major == "k" else getattr(problem, name).mT
        shared = source.ndim == 3 and batch_stride(source) == 0  # a broadcast matrix is copied once
        target = padded(source.shape[shared:], source.dtype)
        copy = replace(target, shape=source.shape, strides=(0,) * shared + target.strides)
        copies.append((source, target))
        changes[name] = copy if major == "k" else copy.mT
    if route.separate:
        out = problem.out
        in_place = out.dtype == _SUMS and tma_can_store(out)
        sums = out if in_place else replace(padded(out.shape, _SUMS), shape=out.shape)
        changes |= {"out": sums, "bias": None, "alpha": 1.0, "activation": None}
    scratch = DeviceArray(start, (used,), (1,), np.dtype(np.uint8), device)
    return Stages(copies, replace(problem, **changes) if changes else problem, scratch)


def describe_engine(engine: Choice | Algorithm | None) -> str:
    """A name that leaves out defaults and what the problem dictates, so that it outlasts a release."""
    if engine is None:
        return "nothing"
    if isinstance(engine, Algorithm):
        return f"cuBLASLt algorithm {engine.rank}"
    dictated = ("arch", "dtype", "fusion", "a_major", "b_major", "a_alignment", "b_alignment", "config")
    settings = [
        f"{field.name}={getattr(part, field.name)}"
        for part in (engine.config, engine)
        for field in dataclasses.fields(part)
        if field.name not in dictated
        and (getattr(part, field.name) != field.default or field.name in ("tile_m", "tile_n"))
    ]
    return f"{engine.config.KERNEL.partition(':')[2]}({', '.join(settings)})"
