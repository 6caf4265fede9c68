"""Element types, by their PTX names."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from descriptors.errors import DescriptorError, one_of


@dataclass(frozen=True)
class ElementType:
    """A PTX type, its width, and the NumPy type that holds one element of it."""

    name: str
    bits: int
    numpy: np.dtype


ELEMENT_TYPES = {
    name: ElementType(name, bits, np.dtype(numpy))
    for name, bits, numpy in (
        ("f64", 64, np.float64),
        ("f32", 32, np.float32),
        ("tf32", 32, np.float32),
        ("f16", 16, np.float16),
        ("bf16", 16, ml_dtypes.bfloat16),
        ("e4m3", 8, ml_dtypes.float8_e4m3fn),
        ("e5m2", 8, ml_dtypes.float8_e5m2),
        ("e2m3", 6, ml_dtypes.float6_e2m3fn),
        ("e3m2", 6, ml_dtypes.float6_e3m2fn),
        ("e2m1", 4, ml_dtypes.float4_e2m1fn),
        ("ue8m0", 8, ml_dtypes.float8_e8m0fnu),
        ("ue4m3", 8, ml_dtypes.float8_e4m3fn),
        ("s64", 64, np.int64),
        ("u64", 64, np.uint64),
        ("s32", 32, np.int32),
        ("u32", 32, np.uint32),
        ("s16", 16, np.int16),
        ("u16", 16, np.uint16),
        ("s8", 8, np.int8),
        ("u8", 8, np.uint8),
    )
}

# Reversed, so that float32 means f32 rather than tf32.
_BY_NUMPY = {element.numpy: element for element in reversed(ELEMENT_TYPES.values())}


def element_type(dtype: Any) -> ElementType:
    """The row for a PTX name such as "bf16", or for a NumPy or ml_dtypes type."""
    # Strings never go to NumPy, which reads "f16" as a 16-byte float and "u8" as an 8-byte integer.
    if isinstance(dtype, str):
        found = ELEMENT_TYPES.get(dtype)
    elif isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        found = _BY_NUMPY.get(np.dtype(dtype))
    else:
        found = None
    if found is None:
        raise DescriptorError(f"unknown element type {dtype!r}; it must be {one_of(ELEMENT_TYPES)}")
    return found


def pack_bits(codes: np.ndarray, bits: int) -> np.ndarray:
    """Bytes that hold the low `bits` of each byte along the last axis, the first element in the lowest bits."""
    each_bit = np.unpackbits(codes.view(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(each_bit.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")
