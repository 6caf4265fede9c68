"""Element types, by their PTX names."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from descriptors.errors import DescriptorError, one_of


@dataclass(frozen=True)
class ElementType:
    """A PTX type, its width, and the NumPy type that holds one element of it."""

    name: str
    bits: int
    numpy_name: str

    @cached_property
    def numpy(self) -> np.dtype:
        """The NumPy type that holds one such element."""
        import ml_dtypes  # slow to load, and only needed once there are arrays

        return np.dtype(getattr(ml_dtypes, self.numpy_name, self.numpy_name))


ELEMENT_TYPES = {
    element.name: element
    for element in (
        ElementType("f64", 64, "float64"),
        ElementType("f32", 32, "float32"),
        ElementType("tf32", 32, "float32"),
        ElementType("f16", 16, "float16"),
        ElementType("bf16", 16, "bfloat16"),
        ElementType("e4m3", 8, "float8_e4m3fn"),
        ElementType("e5m2", 8, "float8_e5m2"),
        ElementType("e2m3", 6, "float6_e2m3fn"),
        ElementType("e3m2", 6, "float6_e3m2fn"),
        ElementType("e2m1", 4, "float4_e2m1fn"),
        ElementType("ue8m0", 8, "float8_e8m0fnu"),
        ElementType("ue4m3", 8, "float8_e4m3fn"),
        ElementType("s64", 64, "int64"),
        ElementType("u64", 64, "uint64"),
        ElementType("s32", 32, "int32"),
        ElementType("u32", 32, "uint32"),
        ElementType("s16", 16, "int16"),
        ElementType("u16", 16, "uint16"),
        ElementType("s8", 8, "int8"),
        ElementType("u8", 8, "uint8"),
    )
}

# Reversed, so that float32 means f32 rather than tf32.
_BY_NUMPY_NAME = {element.numpy_name: element for element in reversed(ELEMENT_TYPES.values())}


def element_type(dtype: Any) -> ElementType:
    """The row for a PTX name such as "bf16", or for a NumPy or ml_dtypes type."""
    found = None
    # Strings never go to NumPy, which reads "f16" as a 16-byte float and "u8" as an 8-byte integer.
    if isinstance(dtype, str):
        found = ELEMENT_TYPES.get(dtype)
    elif isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        dtype = np.dtype(dtype)
        found = _BY_NUMPY_NAME.get(dtype.name) if dtype.isnative else None
    if found is None:
        raise DescriptorError(f"unknown element type {dtype!r}; it must be {one_of(ELEMENT_TYPES)}")
    return found


def pack_bits(codes: np.ndarray, bits: int) -> np.ndarray:
    """Bytes that hold the low `bits` of each byte along the last axis, the first element in the lowest bits."""
    each_bit = np.unpackbits(codes.view(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(each_bit.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")
