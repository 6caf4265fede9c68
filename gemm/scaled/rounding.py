"""Block-scaled quantisation on the host, in NumPy. This is the definition that the GPU kernel is held to."""

import ml_dtypes
import numpy as np

from descriptors import ScaleLayout, element_type
from descriptors.elements import pack_bits
from descriptors.integers import ceil_div
from gemm.kernels.configs.formats import NAN_SCALES, Format

_MANTISSA_BITS, _BIAS = 23, 127  # of fp32


def tensor_scale_for(largest: float, form: Format) -> float:
    """The factor with which the largest finite magnitude of a tensor needs the largest scale."""
    if largest == 0:
        return 1.0
    return float(max(np.float32(largest) / (_largest(form.element) * _largest(form.scale)), np.finfo(np.float32).tiny))


def quantize_rows(values: np.ndarray, form: Format, tensor_scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The packed elements and the row-major scales, both as bytes, of a stack of matrices."""
    *outer, k = values.shape
    count = ceil_div(k, form.block)
    blocks = np.zeros((*outer, count * form.block), np.float32)
    with np.errstate(all="ignore"):
        blocks[..., :k] = values
        blocks = blocks.reshape(*outer, count, form.block)
        largest = abs(blocks).max(axis=-1, keepdims=True)
        needed, finite = largest / _largest(form.element), np.isfinite(largest)
        if form.scale == "ue8m0":
            scales = (needed.view(np.uint32) + (2**_MANTISSA_BITS - 1)) >> _MANTISSA_BITS  # rounds up, so nothing clips
            scaled = np.where(finite, np.ldexp(blocks, _BIAS - scales.astype(np.int32)), 0)
        else:
            rounded = _round(needed / np.float32(tensor_scale), form.scale)
            scales, divisor = rounded.view(np.uint8), rounded.astype(np.float32) * np.float32(tensor_scale)
            scaled = np.where(finite & (divisor > 0), blocks / divisor, 0)
    codes = _round(scaled, form.element).view(np.uint8).reshape(*outer, count * form.block)
    return pack_bits(codes, form.bits), np.where(finite, scales, NAN_SCALES[form.scale])[..., 0].astype(np.uint8)


def dequantize_rows(packed: np.ndarray, scales: np.ndarray, form: Format, tensor_scale: float) -> np.ndarray:
    """The float32 values of what `quantize_rows` gives."""
    bits = np.unpackbits(packed, axis=-1, bitorder="little").reshape(*scales.shape, form.block, form.bits)
    elements = np.packbits(bits, axis=-1, bitorder="little")[..., 0].view(element_type(form.element).numpy)
    factors = scales.view(element_type(form.scale).numpy).astype(np.float64) * tensor_scale
    with np.errstate(all="ignore"):
        values = (elements.astype(np.float64) * factors[..., None]).astype(np.float32)
    return values.reshape(*scales.shape[:-1], scales.shape[-1] * form.block)


def to_blocked(scales: np.ndarray) -> np.ndarray:
    """A stack of row-major scales in blocked order."""
    layout = ScaleLayout(*scales.shape[1:])
    return np.array([layout.to_blocked(matrix) for matrix in scales])


def from_blocked(scales: np.ndarray, layout: ScaleLayout) -> np.ndarray:
    matrices = [layout.from_blocked(matrix.reshape(-1)) for matrix in scales]
    return np.array(matrices, np.uint8).reshape(len(scales), layout.rows, layout.columns)


def _round(values: np.ndarray, dtype: str) -> np.ndarray:
    return np.clip(values, -_largest(dtype), _largest(dtype)).astype(element_type(dtype).numpy)


def _largest(dtype: str) -> np.float32:
    return np.float32(ml_dtypes.finfo(element_type(dtype).numpy).max)
