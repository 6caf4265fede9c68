"""Moves the arrays behind a `ScaledTensor` between the host and a GPU."""

import numpy as np

from tcgen05.runtime import DeviceArray, Gpu, driver
from tcgen05.runtime.arrays import Array, byte_bounds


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
