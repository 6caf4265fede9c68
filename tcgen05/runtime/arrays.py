"""The one reader of arrays: NumPy's, torch's, CuPy's and any other library's that exports DLPack."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import ml_dtypes
import numpy as np

from descriptors.arrays import check_plain
from tcgen05.runtime import dlpack
from tcgen05.runtime.errors import LaunchError

ALIGNMENT = 16  # bytes, of every row that TMA or a vector load reads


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
        """View a torch tensor, a CuPy array or any DLPack array that is on a GPU. Nothing is copied.

        A library that is known only through DLPack makes the default stream wait until the contents are ready.
        """
        if isinstance(array, DeviceArray):
            return array
        check_plain("the array", array, LaunchError)
        if not is_on_gpu(array):
            raise LaunchError(
                f"got a {type(array).__name__} that is not on a GPU, where an array is needed: "
                "pass a NumPy array, or a CUDA array from torch, CuPy or another DLPack library"
            )
        return cast(DeviceArray, view(array))

    @classmethod
    def _imported(cls, found: dlpack.Imported) -> "DeviceArray":
        strides = found.strides or dense_strides(found.shape, found.dtype)
        return cls(found.address, found.shape, strides, found.dtype, found.device, found)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device

    def __dlpack__(self, *, stream: int | None = None, copy: bool | None = None, **_: Any) -> Any:
        if copy:
            raise BufferError("a DeviceArray is exported in place: copy it afterwards")
        if stream != -1:
            self.wait_on(stream or 0)
        return dlpack.export(numpy_view(self), self.__dlpack_device__())

    def wait_on(self, stream: int) -> None:
        """If this is a result that we allocated, make later work on `stream` wait until it is written."""
        if written := getattr(self.owner, "written", None):
            written.hold_back(stream)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def mT(self) -> "DeviceArray":
        """The same memory with the last two axes exchanged."""
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


Array = np.ndarray | DeviceArray


def view(array: Any, error: type[Exception] = LaunchError) -> Array:
    """The array's memory, with nothing copied: as a NumPy array if it is the host's, and otherwise a `DeviceArray`."""
    if isinstance(array, DeviceArray):
        return array
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if hasattr(array, "is_cuda"):
        return _torch_view(array, error)
    if type(array).__module__.partition(".")[0] == "cupy":
        return DeviceArray(array.data.ptr, array.shape, array.strides, array.dtype, array.device.id, array)
    return DeviceArray._imported(dlpack.read(array, dlpack.LEGACY_STREAM)) if is_on_gpu(array) else host_view(array)


def _torch_view(tensor: Any, error: type[Exception]) -> Array:
    if not (tensor.is_cuda or tensor.is_cpu):
        raise error(f"a tensor is on {tensor.device}, but it must be on the CPU or CUDA: move it")
    try:
        dtype = numpy_dtype(tensor.dtype)
    except TypeError:
        raise error(
            f"a tensor is {tensor.dtype}, which NumPy has no type for: convert it, or view it as uint8"
        ) from None
    strides = tuple(step * dtype.itemsize for step in tensor.stride())
    found = DeviceArray(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, tensor.get_device(), tensor)
    return found if tensor.is_cuda else numpy_view(found)


class _Addresses:
    def __init__(self, array: DeviceArray, writeable: bool) -> None:
        self.array = array
        self.__array_interface__ = {
            "version": 3,
            "data": (array.address or 1, not writeable),  # an empty array may have no address, and NumPy wants one
            "shape": array.shape,
            "strides": array.strides,
            "typestr": f"|u{array.dtype.itemsize}" if array.dtype.itemsize <= 8 else array.dtype.str,
        }


def numpy_view(array: DeviceArray, writeable: bool = True) -> np.ndarray:
    """A NumPy array over the same addresses. Unless they are the host's, its elements must never be touched."""
    return np.asarray(_Addresses(array, writeable)).view(array.dtype)


def host_view(array: Any) -> np.ndarray:
    """View a DLPack array that is on the host."""
    if (kind := int(array.__dlpack_device__()[0])) not in (dlpack.CPU, dlpack.CUDA_HOST):
        raise LaunchError(f"an array is on DLPack device type {kind}, which is neither the CPU nor CUDA: copy it there")
    found = dlpack.read(array)
    return numpy_view(DeviceArray._imported(found), found.writeable)


def is_on_gpu(array: Any) -> bool:
    if isinstance(array, DeviceArray):
        return True
    if hasattr(array, "is_cuda"):
        return array.is_cuda
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)


def producing_stream(array: Any) -> int | None:
    """The stream on which a GPU array says that its contents may still be under way, if it names one."""
    owner = array.owner if isinstance(array, DeviceArray) else array
    if isinstance(owner, dlpack.Imported):
        return 0
    if getattr(owner, "is_cuda", False):  # torch names none, and has no interface at all for some tensors
        return None
    stream = getattr(owner, "__cuda_array_interface__", {}).get("stream")
    return 0 if stream == dlpack.LEGACY_STREAM else stream


def address_of(array: Array) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data


def byte_bounds(array: Array) -> tuple[int, int]:
    """The address of the array's lowest byte, and the one after its highest."""
    start = address_of(array)
    if 0 in array.shape:
        return start, start
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return start + low, start + high + array.dtype.itemsize


def find_home(address: int, arrays: Sequence[DeviceArray | None]) -> tuple[int, int] | None:
    """Which of `arrays` spans this address, and how far from that array's own address it is."""
    for index, array in enumerate(arrays):
        if array is not None and address in range(*byte_bounds(array)):
            return index, address - array.address
    return None


def dense_strides(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype:
    """The NumPy type for a NumPy or torch type, or for the name of one."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
        return np.dtype(getattr(ml_dtypes, name, name))
    return np.dtype(dtype)
