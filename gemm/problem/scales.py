"""Operands with scales as stacks of bytes, and whether the kernels can read those where they lie."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from descriptors import ScaleLayout
from gemm.problem.arrays import OPERANDS
from gemm.problem.definition import Problem, format_of
from gemm.problem.formats import FORMATS, FP8_FORMATS, Fp8Format, format_named, scaled_kind
from gemm.problem.views import (
    ALIGNMENT,
    WIDEST_ALIGNMENT,
    Array,
    as_bytes,
    batch_stride,
    dense_bytes,
    has_aligned_rows,
    merged,
    restrided,
    row_stride,
)
from tcgen05.runtime.arrays import address_of

Layout = Literal["blocked", "row_major"]

_PADDED_BOX = 128  # elements


class Scaled(NamedTuple):
    """What an operand's elements and scales do not say about it."""

    format: str
    layout: Layout | None
    misalignment: int = 0
    """Of its elements, from `WIDEST_ALIGNMENT`. Other operands are planned for their alignment to 16 bytes alone."""


def result_shape(a: Array, b: Array) -> tuple[int, ...]:
    return *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2]


def as_matrices(arrays: Mapping[str, Any], operands: Sequence[Scaled]) -> dict[str, Any]:
    """A call's arrays, with the elements and the scales of each operand as a `Problem` has them."""
    arrays = dict(arrays)
    for name, operand in zip(OPERANDS, operands, strict=False):
        data, scales = arrays[name], arrays[f"{name}_scales"]
        if form := FP8_FORMATS.get(operand.format):
            arrays[name], arrays[f"{name}_scales"] = as_bytes(data), scale_grid(scales, data.shape, form)
        else:
            arrays[name], arrays[f"{name}_scales"] = byte_stacks(data, scales, operand)
    return arrays


def scale_grid(scales: Array, shape: tuple[int, ...], form: Fp8Format) -> Array:
    """The scales of FP8 elements of `shape`, as (..., blocks down, blocks along K).

    They come with those axes in that order, apart from any of extent 1. A tensor's one scale is given to every row.
    """
    given = [stride for extent, stride in zip(scales.shape, scales.strides, strict=True) if extent != 1]
    blocks = form.blocks(shape)
    strides = tuple(given.pop(0) if extent != 1 and given else 0 for extent in blocks)
    return restrided(scales, blocks if form.rows else (*blocks[:-2], (1, *shape)[-2], 1), strides)


def byte_stacks(data: Array, scales: Array, operand: Scaled) -> tuple[Array, Array]:
    """Both arrays as stacks of byte matrices. Blocked scales are (batches, blocks down, blocks across, block)."""
    elements = merged("data", as_bytes(data))
    if operand.layout == "row_major":
        return elements, merged("scales", as_bytes(scales))
    blocks = scale_layout(data.shape, operand.format).blocks
    return elements, dense_bytes(scales, (math.prod(data.shape[:-2]), *blocks, ScaleLayout.BLOCK_BYTES))


def scale_layout(shape: tuple[int, ...], format_name: str) -> ScaleLayout:
    """Of the one-byte scales for packed elements of this shape."""
    form = FORMATS[format_name]
    return ScaleLayout((1, *shape)[-2], shape[-1] * 8 // form.bits // form.block)


def row_unit(format_name: str, formats: tuple[str, str]) -> int:
    """The bytes that a row's length must be a multiple of. TMA takes whole boxes where it gives each element a byte."""
    bits = format_named(format_name).bits
    return _PADDED_BOX * bits // 8 if scaled_kind(*formats) == "mxf8f6f4" and bits < 8 else 1


def unreadable(problem: Problem) -> tuple[str, ...]:
    """The names of the arrays that the kernels can read only from a copy."""
    assert problem.formats
    names = []
    for name in problem.operands:
        elements, scales = getattr(problem, name), getattr(problem, f"{name}_scales")
        unit = row_unit(format_of(problem, name), problem.formats)
        alignment = ALIGNMENT if unit == 1 else WIDEST_ALIGNMENT
        offsets = address_of(elements), row_stride(elements), batch_stride(elements)
        if not has_aligned_rows(elements) or elements.shape[-1] % unit or any(x % alignment for x in offsets):
            names.append(name)
        is_blocked = scales.ndim == 4 and address_of(scales) % ALIGNMENT == 0
        if not (scales.dtype == np.float32 if problem.formats[0] in FP8_FORMATS else is_blocked):
            names.append(f"{name}_scales")
    return tuple(names)


def with_padding(problem: Problem) -> tuple[str, ...]:
    """The names of the scales whose last blocks reach past K. What a caller left there is never trusted."""
    assert problem.formats
    form = FORMATS.get(problem.formats[0])
    ragged = form and problem.k // form.block % ScaleLayout.BLOCK_COLUMNS
    return tuple(f"{name}_scales" for name in problem.operands) if ragged else ()
