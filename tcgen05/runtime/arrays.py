"""Arrays in GPU memory, whichever library made them."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import ml_dtypes
import numpy as np

from tcgen05.runtime.errors import LaunchError

_DLPACK_CUDA_KINDS = (2, 13)  # device memory and managed memory


@dataclass(frozen=True, slots=True)
class DeviceArray:
    """A view of GPU memory, with NumPy's names: strides are in bytes. `owner` keeps the memory alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    device: int = 0
    owner: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, array: Any) -> "DeviceArray":
        """View a torch tensor, a CuPy array or any DLPack array that is on a GPU. Nothing is copied or synchronised."""
        if isinstance(array, DeviceArray):
            return array
        if getattr(array, "is_cuda", False):
            dtype = numpy_dtype(array.dtype)
            strides = tuple(step * dtype.itemsize for step in array.stride())
            return cls(array.data_ptr(), tuple(array.shape), strides, dtype, array.get_device(), array)
        if not is_on_gpu(array):
            raise LaunchError(
                f"got a {type(array).__name__} that is not on a GPU, where an array is needed: "
                "pass a NumPy array, or a CUDA array from torch, CuPy or another DLPack library"
            )
        if type(array).__module__ == "cupy":
            return cls(array.data.ptr, array.shape, array.strides, array.dtype, array.device.id, array)
        from cuda.core.utils import StridedMemoryView

        view = StridedMemoryView.from_dlpack(array, stream_ptr=-1)
        dtype = np.dtype(view.dtype)
        strides = tuple(step * dtype.itemsize for step in view.strides or ()) or dense_strides(view.shape, dtype)
        return cls(view.ptr, tuple(view.shape), strides, dtype, view.device_id, view)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def mT(self) -> "DeviceArray":
        """The same memory with the last two axes exchanged."""
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


def is_on_gpu(array: Any) -> bool:
    if isinstance(array, DeviceArray):
        return True
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA_KINDS


def address_of(array: np.ndarray | DeviceArray) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data


def byte_bounds(array: np.ndarray | DeviceArray) -> tuple[int, int]:
    """The address of the array's lowest byte, and the one after its highest."""
    start = address_of(array)
    if 0 in array.shape:
        return start, start
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return start + low, start + high + array.dtype.itemsize


def dense_strides(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    return tuple(int(np.prod(shape[axis + 1 :])) * dtype.itemsize for axis in range(len(shape)))


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype:
    """The NumPy type for a NumPy or torch type, or for the name of one."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
        return np.dtype(getattr(ml_dtypes, name, name))
    return np.dtype(dtype)
