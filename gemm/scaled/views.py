"""Reshapes and reads the arrays behind a `ScaledTensor`, on the host and on a GPU alike."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gemm.errors import GemmError
from gemm.problem import Array
from tcgen05.runtime import DeviceArray, Gpu, driver
from tcgen05.runtime.arrays import byte_bounds, dense_strides

Axes = tuple[int, ...]


def restrided(array: Array, shape: Axes, strides: Axes) -> Array:
    if isinstance(array, np.ndarray):
        return np.lib.stride_tricks.as_strided(array, shape, strides)
    return replace(array, shape=shape, strides=strides)


def as_bytes(array: Array) -> Array:
    """An array of one-byte elements as uint8."""
    return array.view(np.uint8) if isinstance(array, np.ndarray) else replace(array, dtype=np.dtype(np.uint8))


def dense_bytes(array: Array, shape: Axes, offset: int = 0) -> Array:
    """The bytes of a dense array from `offset` on, under another shape."""
    start = (
        array.reshape(-1)[offset:] if isinstance(array, np.ndarray) else replace(array, address=array.address + offset)
    )
    return restrided(as_bytes(start), shape, dense_strides(shape, np.dtype(np.uint8)))


def dense_floats(room: Array, shape: Axes) -> Array:
    """A run of bytes as a float32 array."""
    dtype = np.dtype(np.float32)
    floats = room.view(dtype) if isinstance(room, np.ndarray) else replace(room, dtype=dtype)
    return restrided(floats, shape, dense_strides(shape, dtype))


def merged(name: str, array: Array) -> Array:
    """The same elements as (batches, rows, columns). On the host that may take a copy."""
    shape = math.prod(array.shape[:-2]), *(1, *array.shape)[-2:]
    outer = [axis for axis in zip(array.shape[:-2], array.strides, strict=False) if axis[0] > 1]
    if 0 in shape or all(stride == extent * step for (_, stride), (extent, step) in pairwise(outer)):
        return restrided(array, shape, (outer[-1][1] if outer else 0, *(0, *array.strides)[-2:]))
    if isinstance(array, np.ndarray):
        return array.reshape(shape)
    raise GemmError(f"{name} has strides {array.strides}, so its leading axes are not one run: pass a contiguous copy")


def read_back(array: Array, stream: int) -> np.ndarray:
    """The contents on the host, once `stream` has done its present work."""
    if isinstance(array, np.ndarray):
        return array
    start, stop = byte_bounds(array)
    if start == stop:
        return np.empty(array.shape, array.dtype)
    span = np.empty(stop - start, np.uint8)
    _copy(array, "cuMemcpyDtoHAsync", span.ctypes.data, start, span.nbytes, stream)
    return np.ndarray(array.shape, array.dtype, span, array.address - start, array.strides)


def upload(target: DeviceArray, values: np.ndarray, stream: int) -> None:
    """Fill one dense array from another."""
    if values.size:
        _copy(target, "cuMemcpyHtoDAsync", target.address, values.ctypes.data, values.nbytes, stream)


def _copy(array: DeviceArray, function: str, target: int, source: int, nbytes: int, stream: int) -> None:
    with Gpu.get(array.device).current():
        driver.call(function, target, source, nbytes, stream)
        driver.call("cuStreamSynchronize", stream)
