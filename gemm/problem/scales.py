"""Block-scaled operands as stacks of bytes, and whether the kernels can read those where they lie."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from descriptors import ScaleLayout
from gemm.problem.definition import Problem
from gemm.problem.formats import FORMATS, scaled_kind
from gemm.problem.views import (
    ALIGNMENT,
    WIDEST_ALIGNMENT,
    Array,
    as_bytes,
    batch_stride,
    dense_bytes,
    has_aligned_rows,
    merged,
    repeated,
    row_stride,
)
from tcgen05.runtime.arrays import address_of

Layout = Literal["blocked", "row_major"]

_PADDED_BOX = 128  # elements


class Scaled(NamedTuple):
    """What a block-scaled operand's two arrays do not say about it."""

    format: str
    layout: Layout
    misalignment: int = 0
    """Of its elements, from `WIDEST_ALIGNMENT`. Other operands are planned for their alignment to 16 bytes alone."""


def result_shape(a: Array, b: Array) -> tuple[int, ...]:
    return *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2]


def stacked(arrays: Mapping[str, Array], a: Scaled, b: Scaled) -> dict[str, Any]:
    """A call's arrays as the fields of a `Problem`: all of them stacks, and equally deep."""
    out = merged("out", arrays["out"])
    fields: dict[str, Any] = {"out": out, "formats": (a.format, b.format)}
    for name, operand in (("a", a), ("b", b)):
        stacks = byte_stacks(arrays[name], arrays[f"{name}_scales"], operand)
        fields[name], fields[f"{name}_scales"] = (repeated(stack, out.shape[0]) for stack in stacks)
    return fields


def byte_stacks(data: Array, scales: Array, operand: Scaled) -> tuple[Array, Array]:
    """Both arrays as stacks of byte matrices. Blocked scales are (batches, blocks down, blocks across, block)."""
    elements = merged("data", as_bytes(data))
    if operand.layout == "row_major":
        return elements, merged("scales", as_bytes(scales))
    blocks = scale_layout(data.shape, operand.format).blocks
    return elements, dense_bytes(scales, (math.prod(data.shape[:-2]), *blocks, ScaleLayout.BLOCK_BYTES))


def scale_layout(shape: tuple[int, ...], format_name: str) -> ScaleLayout:
    """Of the scales for packed elements of this shape."""
    form = FORMATS[format_name]
    return ScaleLayout((1, *shape)[-2], shape[-1] * 8 // form.bits // form.block)


def row_unit(format_name: str, formats: tuple[str, str]) -> int:
    """The bytes that a row's length must be a multiple of. TMA takes whole boxes where it gives each element a byte."""
    bits = FORMATS[format_name].bits
    return _PADDED_BOX * bits // 8 if scaled_kind(*formats) == "mxf8f6f4" and bits < 8 else 1


def unreadable(problem: Problem) -> tuple[str, ...]:
    """The names of the arrays that the kernels can read only from a copy."""
    assert problem.formats
    names = []
    for name, format_name in zip("ab", problem.formats, strict=True):
        elements, scales = getattr(problem, name), getattr(problem, f"{name}_scales")
        unit = row_unit(format_name, problem.formats)
        alignment = ALIGNMENT if unit == 1 else WIDEST_ALIGNMENT
        offsets = address_of(elements), row_stride(elements), batch_stride(elements)
        if not has_aligned_rows(elements) or elements.shape[-1] % unit or any(x % alignment for x in offsets):
            names.append(name)
        if scales.ndim != 4 or address_of(scales) % ALIGNMENT:
            names.append(f"{name}_scales")
    return tuple(names)


def with_padding(problem: Problem) -> tuple[str, ...]:
    """The names of the scales whose last blocks reach past K. What a caller left there is never trusted."""
    assert problem.formats
    ragged = problem.k // FORMATS[problem.formats[0]].block % ScaleLayout.BLOCK_COLUMNS
    return ("a_scales", "b_scales") if ragged else ()
