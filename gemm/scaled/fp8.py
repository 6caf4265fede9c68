"""FP8 with float32 scales on the host, in NumPy. This is the definition that the GPU kernel is held to."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from descriptors import element_type
from descriptors.integers import ceil_div
from gemm.problem.formats import FP8_BLOCK, NAN_FP8, SMALL_SCALE, Fp8Format
from gemm.scaled.rounding import as_float32, largest_of, part_of, pieces, rounded_to


def quantize_into(data: np.ndarray, scales: np.ndarray, values: np.ndarray, form: Fp8Format) -> None:
    """Fill the bytes of a stack's elements, and its (batches, blocks down, blocks along K) scales.

    With one batch of scales for several of elements, they all share it.
    """
    scales[...] = 0
    for piece, blocks in _pieces_and_blocks(values.shape, scales.shape, form):
        magnitudes = np.nan_to_num(abs(as_float32(part_of(values, piece, FP8_BLOCK))), nan=0, posinf=0)
        np.maximum.at(scales, blocks, np.maximum.reduceat(magnitudes, range(0, magnitudes.shape[-1], FP8_BLOCK), -1))
    scales[...] = _scales_for(scales, form)
    for piece, blocks in _pieces_and_blocks(values.shape, scales.shape, form):
        part = as_float32(part_of(values, piece, FP8_BLOCK))
        with np.errstate(all="ignore"):
            codes = rounded_to(part / _spread(scales[blocks], part), form.element).view(np.uint8)
        part_of(data, piece, FP8_BLOCK)[...] = np.where(np.isfinite(part), codes, NAN_FP8)


def dequantize_into(values: np.ndarray, data: np.ndarray, scales: np.ndarray, form: Fp8Format, factor: float) -> None:
    """Fill a float32 stack. `factor` is the tensor's scale."""
    for piece, blocks in _pieces_and_blocks(values.shape, scales.shape, form):
        elements = part_of(data, piece, FP8_BLOCK).view(element_type(form.element).numpy).astype(np.float64)
        with np.errstate(all="ignore"):
            part_of(values, piece, FP8_BLOCK)[...] = elements * factor * _spread(scales[blocks], elements)


def _scales_for(largest: np.ndarray, form: Fp8Format) -> np.ndarray:
    needed = np.maximum(largest / largest_of(form.element), np.finfo(np.float32).tiny)
    fraction, exponent = np.frexp(needed)
    power_of_two = np.ldexp(np.float32(1), exponent - (fraction == 0.5))
    return np.where(largest == 0, 1, np.where(needed < SMALL_SCALE, power_of_two, needed))


def _pieces_and_blocks(shape: tuple[int, ...], scales: tuple[int, ...], form: Fp8Format) -> Iterator[tuple[Any, Any]]:
    """Each piece of the stack, and the index of the scale for each run of 128 elements in it."""
    for piece in pieces(shape[0], shape[1], ceil_div(shape[2], FP8_BLOCK)):
        batches, rows, runs = np.ogrid[piece]
        yield piece, (batches % scales[0], rows // form.scale_rows % scales[1], runs % scales[2])


def _spread(scales: np.ndarray, like: np.ndarray) -> np.ndarray:
    return scales.astype(np.float32).repeat(FP8_BLOCK, axis=-1)[..., : like.shape[-1]]
