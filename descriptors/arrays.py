"""Reads the kinds of array that users have, and refuses those whose memory is not the whole story."""

import sys
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from descriptors.elements import ELEMENT_TYPES, element_type
from descriptors.errors import DescriptorError, one_of
from descriptors.tensor_map_bits import TMA_TYPES

_FLOATS = {element.numpy_name: element for element in ELEMENT_TYPES.values() if "float" in element.numpy_name}


class Interface(NamedTuple):
    address: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def check_plain(name: str, array: Any, error: Callable[[str], Exception] = DescriptorError) -> None:
    """Raise `error` unless a kernel that reads the array's memory would see the values that its library shows."""
    torch = sys.modules.get("torch")
    if isinstance(array, np.ndarray):
        trouble = _numpy_trouble(array)
    elif torch and isinstance(array, torch.Tensor):
        trouble = _torch_trouble(torch, array)
    elif getattr(array, "__cuda_array_interface__", {}).get("mask") is not None:
        trouble = "has a mask, which a kernel cannot see: fill the masked elements, and pass the plain array"
    else:
        trouble = _type_trouble(array.dtype) if isinstance(getattr(array, "dtype", None), np.dtype) else None
    if trouble:
        raise error(f"{name} {trouble}")


def _numpy_trouble(array: np.ndarray) -> str | None:
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        return "is a masked array, whose mask a kernel cannot see: pass its filled(0)"
    return _type_trouble(array.dtype)


def _type_trouble(dtype: np.dtype) -> str | None:
    if dtype.hasobject:
        return "holds Python objects, which a kernel cannot read: convert it to a type of numbers"
    if not dtype.isnative:
        return "is big-endian, but a GPU is little-endian: convert it with x.astype(x.dtype.newbyteorder('='))"
    return None


def _torch_trouble(torch: Any, tensor: Any) -> str | None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else tensor.dtype if tensor.is_quantized else tensor.layout
        return f"is {kind}, but a kernel reads plain, dense tensors: convert it"
    if tensor.is_neg():
        return "is a lazily negated view, which its memory does not show: call resolve_neg()"
    if tensor.is_conj():
        return "is a lazily conjugated view, which its memory does not show: call resolve_conj()"
    try:
        has_memory = tensor.untyped_storage().data_ptr() or not tensor.numel()
    except RuntimeError:
        has_memory = False
    if not has_memory:
        return (
            f"is a {type(tensor).__name__} with no memory of its own, as are meta tensors, wrappers and those "
            "within a torch.func transform: pass a plain tensor that holds its values"
        )
    return None


def describe_array(array: Any, dtype: str | None) -> tuple[int, str, tuple[int, ...], tuple[int, ...]]:
    """(address, TMA type, shape, byte strides) of `array`, with its bytes read as `dtype` if that is given."""
    address, stored, shape, strides = interface_of(array)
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
    else:
        _check_reading(stored, dtype)
    bits = TMA_TYPES[dtype].bits
    inner, rest = divmod(shape[-1] * size * 8, bits)
    if rest:
        raise DescriptorError(f"the last axis has {shape[-1] * size} bytes, which is not a whole number of {dtype}")
    # Nothing steps along an axis of one element, so libraries give it any stride. TMA still checks it.
    outer = [0 if n == 1 and (step % 16 or step < 0) else step for n, step in zip(shape[:-1], strides, strict=False)]
    return address, dtype, (*shape[:-1], inner), (*outer, bits // 8)


def interface_of(array: Any) -> Interface:
    check_plain("the array", array)
    if isinstance(array, np.ndarray):
        return Interface(array.ctypes.data, array.dtype, array.shape, array.strides)
    if hasattr(array, "address"):
        return Interface(array.address, np.dtype(array.dtype), tuple(array.shape), tuple(array.strides))
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        raise DescriptorError(
            f"cannot map a {type(array).__name__}: pass a NumPy array, an object with __cuda_array_interface__, "
            "or one with address, dtype, shape and strides"
        )
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    if trouble := _type_trouble(dtype):
        raise DescriptorError(f"the array {trouble}")
    if dtype.kind == "V" and "bfloat16" in str(getattr(array, "dtype", "")):  # the interface has no code for it
        dtype = element_type("bf16").numpy
    dense = [prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    return Interface(interface["data"][0], dtype, shape, tuple(interface.get("strides") or dense))


@cache
def _check_reading(stored: np.dtype, dtype: str) -> None:
    """Integers may stand for any bits, and any type may be moved as integers. But TMA converts nothing."""
    if stored.name not in _FLOATS:
        return
    _tma_type(stored)  # refuses elements that have yet to be packed
    element = TMA_TYPES[dtype]
    if element.bits < 8 or (element.is_float and element_type(dtype.removesuffix(".ftz")).numpy != stored):
        raise DescriptorError(
            f"the array holds {stored}, but dtype = {dtype!r} would read its bits with no conversion: "
            "convert the array, or view it as unsigned integers if the bits are what you mean"
        )


@cache
def _tma_type(dtype: np.dtype) -> str:
    element = element_type(dtype)
    if element.bits < 8:
        raise DescriptorError(
            f"an array of {dtype} has one element in each byte, but TMA reads them packed; "
            "pack them into uint8 and pass dtype='b4x16', 'b4x16_p64' or 'b6x16_p32'"
        )
    return element.name if element.name in TMA_TYPES else f"u{element.bits}"
