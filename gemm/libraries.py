"""The array libraries that `matmul` takes: how to view their arrays, make new ones and find their stream."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from gemm.errors import GemmError
from gemm.problem import Array
from tcgen05.runtime import DeviceArray
from tcgen05.runtime.arrays import is_on_gpu, numpy_dtype


class Library:
    """NumPy, and the defaults for the others. `like` is one of the library's arrays, and fixes the device."""

    def __init__(self, like: Any) -> None:
        self.like = like

    def view(self, array: Any) -> Array:
        return np.asarray(array)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return np.empty(shape, dtype)

    def current_stream(self) -> int:
        return 0

    def allocating_on(self, stream: int) -> contextlib.AbstractContextManager[Any]:
        """Within this, `empty` gives memory that is not reused until `stream` has finished with it."""
        return contextlib.nullcontext()


class Torch(Library):
    def view(self, array: Any) -> Array:
        if array.is_cuda:
            return DeviceArray.of(array)
        if array.dtype == sys.modules["torch"].bfloat16:  # torch cannot hand this type to NumPy
            return array.detach().view(sys.modules["torch"].int16).numpy().view(numpy_dtype(array.dtype))
        return array.detach().numpy()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self.like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))

    def current_stream(self) -> int:
        return sys.modules["torch"].cuda.current_stream(self.like.device).cuda_stream if self.like.is_cuda else 0

    def allocating_on(self, stream: int) -> contextlib.AbstractContextManager[Any]:
        cuda = sys.modules["torch"].cuda
        if not self.like.is_cuda or stream == self.current_stream():
            return contextlib.nullcontext()
        device = self.like.device
        return cuda.stream(cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device))


class CuPy(Library):
    def view(self, array: Any) -> Array:
        return DeviceArray.of(array)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        with self.like.device:
            return sys.modules["cupy"].empty(shape, dtype)

    def current_stream(self) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(self.like.device.id).ptr

    def allocating_on(self, stream: int) -> contextlib.AbstractContextManager[Any]:
        if stream == self.current_stream():
            return contextlib.nullcontext()
        return sys.modules["cupy"].cuda.ExternalStream(stream)


class DLPack(Library):
    """Any other library, through DLPack and the array API standard."""

    def view(self, array: Any) -> Array:
        return DeviceArray.of(array) if is_on_gpu(array) else np.from_dlpack(array)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        if hasattr(self.like, "__array_namespace__"):
            namespace = self.like.__array_namespace__()
            return namespace.empty(shape, dtype=getattr(namespace, dtype.name), device=self.like.device)
        if is_on_gpu(self.like):
            raise GemmError(
                f"{type(self.like).__name__} has no __array_namespace__ to allocate with: pass `out`, and aligned rows"
            )
        return np.empty(shape, dtype)


def library_of(arrays: Mapping[str, Any]) -> Library:
    """The one library that all of these named arrays come from."""
    kinds = {name: _kind(name, array) for name, array in arrays.items()}
    places = {name: "the host" if not is_on_gpu(array) else "a GPU" for name, array in arrays.items()}
    first, *others = arrays
    for name in others:
        if (kinds[name], places[name]) != (kinds[first], places[first]):
            described = [f"{key} is a {type(arrays[key]).__name__} on {places[key]}" for key in (first, name)]
            raise GemmError(f"{' and '.join(described)}, but all arrays must be of one kind in one place: convert one")
    return kinds[first](arrays[first])


def _kind(name: str, array: Any) -> type[Library]:
    if isinstance(array, np.ndarray):
        return Library
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        return Torch
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        return CuPy
    if hasattr(array, "__dlpack__"):
        return DLPack
    raise GemmError(f"{name} is a {type(array).__name__}, not an array: pass one from NumPy, torch, CuPy or DLPack")
