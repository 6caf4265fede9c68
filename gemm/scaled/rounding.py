"""Block-scaled quantisation on the host, in NumPy. This is the definition that the GPU kernel is held to."""

import itertools
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from descriptors import ScaleLayout, element_type
from descriptors.elements import pack_bits
from descriptors.integers import ceil_div
from gemm.errors import GemmError
from gemm.problem.formats import NAN_SCALES, Format

_MANTISSA_BITS, _BIAS = 23, 127  # of fp32
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_BLOCKS_AT_ONCE = 2048  # the temporaries are many times the size of their input, so it is taken in pieces

Piece = tuple[slice, slice, slice]
"""Some batches, rows and blocks of a stack."""


def tensor_scale_for(largest: float, form: Format) -> float:
    """The factor with which the largest finite magnitude of a tensor needs the largest scale."""
    if largest == 0:
        return 1.0
    return float(
        max(np.float32(largest) / (largest_of(form.element) * largest_of(form.scale)), np.finfo(np.float32).tiny)
    )


def largest_finite(values: np.ndarray) -> float:
    """The largest finite magnitude in a stack of matrices."""
    largest, block = 0.0, 32
    for piece in pieces(len(values), values.shape[1], ceil_div(values.shape[2], block)):
        magnitudes = abs(as_float32(part_of(values, piece, block)))
        largest = max(largest, float(magnitudes.max(where=np.isfinite(magnitudes), initial=0)))
    return largest


def quantize_into(packed: np.ndarray, scales: np.ndarray, values: np.ndarray, form: Format, factor: float) -> None:
    """Fill the bytes of a stack's elements, and of its scales. `factor` is the tensor's scale."""
    scales[...] = 0
    for piece, place in _pieces_and_scales(values.shape, scales, form):
        codes, scales[place] = _quantize_rows(part_of(values, piece, form.block), form, factor)
        part_of(packed, piece, form.block * form.bits // 8)[...] = pack_bits(codes, form.bits)


def dequantize_into(values: np.ndarray, packed: np.ndarray, scales: np.ndarray, form: Format, factor: float) -> None:
    """Fill a float32 stack."""
    for piece, place in _pieces_and_scales(values.shape, scales, form):
        rows = _dequantize_rows(part_of(packed, piece, form.block * form.bits // 8), scales[place], form, factor)
        target = part_of(values, piece, form.block)
        target[...] = rows[..., : target.shape[-1]]


def _quantize_rows(values: np.ndarray, form: Format, tensor_scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The codes of the elements and of the row-major scales, one in each byte."""
    *outer, k = values.shape
    count = ceil_div(k, form.block)
    blocks = np.zeros((*outer, count * form.block), np.float32)
    blocks[..., :k] = as_float32(values)
    blocks = blocks.reshape(*outer, count, form.block)
    with np.errstate(all="ignore"):
        largest = abs(blocks).max(axis=-1, keepdims=True)
        needed, finite = largest / largest_of(form.element), np.isfinite(largest)
        if form.scale == "ue8m0":
            scales = (needed.view(np.uint32) + (2**_MANTISSA_BITS - 1)) >> _MANTISSA_BITS  # rounds up, so nothing clips
            scales[needed <= 2.0**-_BIAS] = 0  # the least scale is below float32's normal numbers
            blocks = np.clip(blocks, -form.largest_input, form.largest_input)
            scaled = np.where(finite, np.ldexp(blocks, _BIAS - scales.astype(np.int32)), 0)
        else:
            wanted = np.minimum(needed / np.float32(tensor_scale), _largest_scale(form, tensor_scale))
            rounded = rounded_to(wanted, form.scale)
            scales, divisor = rounded.view(np.uint8), rounded.astype(np.float32) * np.float32(tensor_scale)
            scaled = np.where(finite & (divisor > 0), blocks / divisor, 0)
    codes = rounded_to(scaled, form.element).view(np.uint8).reshape(*outer, count * form.block)
    return codes, np.where(finite, scales, NAN_SCALES[form.scale])[..., 0].astype(np.uint8)


def _dequantize_rows(packed: np.ndarray, scales: np.ndarray, form: Format, tensor_scale: float) -> np.ndarray:
    bits = np.unpackbits(packed, axis=-1, bitorder="little").reshape(*scales.shape, form.block, form.bits)
    elements = np.packbits(bits, axis=-1, bitorder="little")[..., 0].view(element_type(form.element).numpy)
    with np.errstate(all="ignore"):
        factors = scales.view(element_type(form.scale).numpy).astype(np.float64) * tensor_scale
        values = (elements.astype(np.float64) * factors[..., None]).astype(np.float32)
    return values.reshape(*scales.shape[:-1], scales.shape[-1] * form.block)


def _largest_scale(form: Format, tensor_scale: float) -> np.float32:
    """The largest scale under which every element still stands for a finite float32."""
    fraction, exponent = np.frexp(_FLOAT32_MAX / float(largest_of(form.element)) / float(np.float32(tensor_scale)))
    digits = 1 + ml_dtypes.finfo(element_type(form.scale).numpy).nmant
    return np.float32(np.ldexp(np.floor(np.ldexp(fraction, digits)), exponent - digits))


def as_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32, copy=False)
    if values.dtype == np.float64 and (lost := np.isinf(narrow) & np.isfinite(values)).any():
        raise GemmError(f"x holds {values[lost][0]}, but quantising works in float32: clip x to that type's range")
    return narrow


def pieces(batches: int, rows: int, blocks: int) -> Iterator[Piece]:
    """Cover a stack with pieces of at most `_BLOCKS_AT_ONCE` blocks, whichever of its axes is the long one."""
    room, runs = _BLOCKS_AT_ONCE, []
    for extent in (blocks, rows, batches):
        step = max(1, min(extent, room))
        runs.append([slice(start, min(start + step, extent)) for start in range(0, extent, step)])
        room //= step
    return itertools.product(runs[2], runs[1], runs[0])


def part_of(stack: np.ndarray, piece: Piece, block: int) -> np.ndarray:
    """The piece of a stack in which a block is `block` entries long."""
    batches, rows, blocks = piece
    return stack[batches, rows, blocks.start * block : blocks.stop * block]


def _pieces_and_scales(shape: tuple[int, ...], scales: np.ndarray, form: Format) -> Iterator[tuple[Piece, Any]]:
    """Each piece of a stack, and its index in `scales`: row-major if they have three axes, and otherwise blocked."""
    layout = ScaleLayout(shape[1], ceil_div(shape[2], form.block))
    for piece in pieces(shape[0], layout.rows, layout.columns):
        if scales.ndim == 3:
            yield piece, piece
        else:
            yield piece, (piece[0], *np.unravel_index(layout.byte_of(*np.ogrid[piece[1:]]), scales.shape[1:]))


def rounded_to(values: np.ndarray, dtype: str) -> np.ndarray:
    return np.clip(values, -largest_of(dtype), largest_of(dtype)).astype(element_type(dtype).numpy)


def largest_of(dtype: str) -> np.float32:
    return np.float32(ml_dtypes.finfo(element_type(dtype).numpy).max)
