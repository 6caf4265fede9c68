"""Reads and makes DLPack capsules, bfloat16 and GPU memory included. NumPy's own functions take neither."""

import ctypes
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tcgen05.runtime.errors import LaunchError

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
LEGACY_STREAM = 1  # the protocol's name for the default stream

_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NARROW_TYPES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2", 14: "float8_e8m0fnu"}
_FLAGS_OFFSET, _TENSOR_OFFSET = 24, 32  # in a versioned capsule; an older one starts with its tensor
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Imported(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In bytes. None means dense."""
    dtype: np.dtype
    device: int
    writeable: bool
    capsule: Any
    """Keeps the memory alive."""


def read(array: Any, stream: int | None = None) -> Imported:
    """What an array exports. Its library makes `stream` wait until the contents are ready."""
    options = {} if stream is None else {"stream": stream}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), copy=False, **options)
    except TypeError:  # a library from before DLPack 1.0
        capsule = array.__dlpack__(**options)
    name = _capsule_name(capsule)
    start, versioned = _capsule_pointer(capsule, name), name == b"dltensor_versioned"
    tensor = _Tensor.from_address(start + _TENSOR_OFFSET * versioned)
    writeable = not (versioned and ctypes.c_uint64.from_address(start + _FLAGS_OFFSET).value & _READ_ONLY)
    type_name = _NARROW_TYPES.get(tensor.code) or f"{_TYPE_CODES.get(tensor.code)}{tensor.bits}"
    if tensor.lanes != 1 or not (hasattr(ml_dtypes, type_name) or hasattr(np, type_name)):
        raise LaunchError(f"an array has DLPack type {tensor.code} of {tensor.bits} bits, which is unknown: convert it")
    dtype = np.dtype(getattr(ml_dtypes, type_name, type_name))
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim]) if tensor.strides else None
    return Imported(tensor.data + tensor.byte_offset, shape, strides, dtype, tensor.device, writeable, capsule)


def export(array: np.ndarray, device: tuple[int, int]) -> Any:
    """A capsule for `array`'s addresses, which may be a GPU's. NumPy makes it and frees it; we correct its labels."""
    capsule = array.view(f"u{array.itemsize}").__dlpack__()
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    codes = {name: code for code, name in (_TYPE_CODES | _NARROW_TYPES).items()}
    tensor.code = codes.get(array.dtype.name) or codes[array.dtype.name.rstrip("0123456789")]
    tensor.device_type, tensor.device = device
    return capsule
