"""Reads the address, type, shape and strides that a tensor map needs from the kinds of array that users have."""

from functools import cache
from math import prod
from typing import Any

import numpy as np

from descriptors.elements import element_type
from descriptors.errors import DescriptorError, one_of
from descriptors.tensor_map_bits import TMA_TYPES


def describe_array(array: Any, dtype: str | None) -> tuple[int, str, tuple[int, ...], tuple[int, ...]]:
    """(address, TMA type, shape, byte strides) of `array`, with its bytes read as `dtype` if that is given."""
    address, stored, shape, strides = _interface(array)
    if not shape:
        raise DescriptorError("shape = () has rank 0; a tensor map needs at least one axis")
    size = stored.itemsize
    if shape[-1] > 1 and strides[-1] != size:
        raise DescriptorError(
            f"strides[-1] = {strides[-1]} bytes must be the element size, {size}: TMA needs the last axis to be "
            "contiguous. Pass a transposed view, or a contiguous copy"
        )
    if dtype is None:
        dtype = _tma_type(stored)
    elif dtype not in TMA_TYPES:
        raise DescriptorError(f"dtype must be {one_of(TMA_TYPES)}, not {dtype!r}")
    bits = TMA_TYPES[dtype].bits
    inner, rest = divmod(shape[-1] * size * 8, bits)
    if rest:
        raise DescriptorError(f"the last axis has {shape[-1] * size} bytes, which is not a whole number of {dtype}")
    # Nothing steps along an axis of one element, so libraries give it any stride. TMA still checks it.
    outer = [0 if n == 1 and (step % 16 or step < 0) else step for n, step in zip(shape[:-1], strides, strict=False)]
    return address, dtype, (*shape[:-1], inner), (*outer, bits // 8)


def _interface(array: Any) -> tuple[int, np.dtype, tuple[int, ...], tuple[int, ...]]:
    if isinstance(array, np.ndarray):
        return array.ctypes.data, array.dtype, array.shape, array.strides
    if hasattr(array, "address"):
        return array.address, np.dtype(array.dtype), tuple(array.shape), tuple(array.strides)
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        raise DescriptorError(
            f"cannot map a {type(array).__name__}: pass a NumPy array, an object with __cuda_array_interface__, "
            "or one with address, dtype, shape and strides"
        )
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    if dtype.kind == "V" and "bfloat16" in str(getattr(array, "dtype", "")):  # the interface has no code for it
        dtype = element_type("bf16").numpy
    dense = [prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    return interface["data"][0], dtype, shape, tuple(interface.get("strides") or dense)


@cache
def _tma_type(dtype: np.dtype) -> str:
    element = element_type(dtype)
    if element.bits < 8:
        raise DescriptorError(
            f"an array of {dtype} has one element in each byte, but TMA reads them packed; "
            "pack them into uint8 and pass dtype='b4x16', 'b4x16_p64' or 'b6x16_p32'"
        )
    return element.name if element.name in TMA_TYPES else f"u{element.bits}"
