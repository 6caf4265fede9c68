"""Working with a caller's array library: how to recognise its arrays quickly, make new ones and find its stream."""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from descriptors.arrays import check_plain
from tcgen05.runtime import dlpack, memory, streams
from tcgen05.runtime.arrays import ALIGNMENT, Array, DeviceArray, address_of, is_on_gpu, view
from tcgen05.runtime.gpu import Gpu

Description = tuple[int, Any]
"""An array's address, and a hashable value that holds all else that a plan depends on."""


class Library:
    """NumPy, and the defaults for the others. `like` is one of the library's arrays, and fixes the device."""

    tracks_streams = False
    """Whether its allocator knows the current stream, so that work there needs no further care."""
    error: type[Exception]
    """What its caller raises for an array that cannot be used."""

    def __init__(self, like: Any) -> None:
        self.device: int | None = None
        """The GPU's index, or None for the host."""

    @staticmethod
    def describe(array: Any) -> Description:
        address = address_of(array)
        return address, (
            type(array),
            array.shape,
            array.strides,
            array.dtype,
            address % ALIGNMENT,
            array.flags.writeable,
        )

    def view(self, array: Any) -> Array:
        return view(array, self.error)

    def address(self, made: Any) -> int:
        """The address of an array from `empty`."""
        return address_of(made)

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], Any]:
        return functools.partial(np.empty, shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self.allocator(shape, dtype)()

    def result(self, made: Any) -> Any:
        """An array from `empty`, as the caller's kind. Call it after leaving `working_on`."""
        return made

    def note_written(self, out: Any) -> None:
        """Tell the library that we changed one of its arrays."""

    def current_stream(self) -> int:
        return 0

    def allocating_on(self, stream: int) -> contextlib.AbstractContextManager[Any]:
        """Within this, `empty` gives memory that is not reused until `stream` has finished with it."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def working_on(self, stream: int, arrays: Iterable[Any]) -> Iterator[None]:
        """Work queued on `stream` within this follows whatever produced `arrays`, and their memory outlasts it."""
        if self.device is None or (self.tracks_streams and stream == self.current_stream()):
            yield
            return
        with Gpu.get(self.device).current():
            streams.order(self.current_stream(), stream)
            with self.allocating_on(stream):
                yield
            self._keep_alive([array for array in arrays if array is not None], stream)

    def _keep_alive(self, arrays: list[Any], stream: int) -> None:
        streams.keep_until_done(stream, arrays)


class Torch(Library):
    tracks_streams = True

    def __init__(self, like: Any) -> None:
        self._torch = torch = sys.modules["torch"]
        self._place, self.device = like.device, like.get_device() if like.is_cuda else None
        # These run on every call, so they are bound straight to torch's own functions.
        self.address = torch.Tensor.data_ptr  # type: ignore[method-assign]
        self.note_written = torch.autograd.graph.increment_version  # type: ignore[method-assign]
        if like.is_cuda:
            self.current_stream = functools.partial(torch._C._cuda_getCurrentRawStream, self.device)  # type: ignore[method-assign]

    @staticmethod
    def describe(array: Any) -> Description:
        address = array.data_ptr()
        alignment = address % ALIGNMENT if address else None  # a tensor with no memory must not pass for one with some
        return address, (array.shape, array.stride(), array.dtype, array.device, alignment, array.is_neg())

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], Any]:
        like = self._torch.empty(0, dtype=getattr(self._torch, dtype.name), device=self._place)
        return functools.partial(like.new_empty, *shape or [()])  # torch parses loose sizes faster than a tuple

    def allocating_on(self, stream: int) -> contextlib.AbstractContextManager[Any]:
        if self.device is None or stream == self.current_stream():
            return contextlib.nullcontext()
        return self._torch.cuda.stream(self._stream(stream))

    def _keep_alive(self, arrays: list[Any], stream: int) -> None:
        for array in arrays:
            array.record_stream(self._stream(stream))

    def _stream(self, handle: int) -> Any:
        cuda = self._torch.cuda
        return cuda.ExternalStream(handle, self._place) if handle else cuda.default_stream(self._place)


class CuPy(Library):
    tracks_streams = True

    def __init__(self, like: Any) -> None:
        self._cupy, self.device = sys.modules["cupy"], like.device.id

    @staticmethod
    def describe(array: Any) -> Description:
        data = array.data
        return data.ptr, (array.shape, array.strides, array.dtype, data.device_id, data.ptr % ALIGNMENT)

    def address(self, made: Any) -> int:
        return made.data.ptr

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], Any]:
        def allocate() -> Any:
            with self._cupy.cuda.Device(self.device):
                return self._cupy.empty(shape, dtype)

        return allocate

    def current_stream(self) -> int:
        return self._cupy.cuda.get_current_stream(self.device).ptr

    def allocating_on(self, stream: int) -> contextlib.AbstractContextManager[Any]:
        cuda = self._cupy.cuda
        if stream == self.current_stream():
            return contextlib.nullcontext()
        if stream and hasattr(cuda.Stream, "from_external"):
            return cuda.Stream.from_external(_StreamHandle(stream))
        return cuda.ExternalStream(stream) if stream else cuda.Stream.null


class _StreamHandle(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


class DLPack(Library):
    """Any other library. Its arrays may be immutable, so we allocate results ourselves and it imports them."""

    _call: contextvars.ContextVar[tuple[int, list[memory.Memory]]] = contextvars.ContextVar("call")

    def __init__(self, like: Any) -> None:
        self.device = like.__dlpack_device__()[1] if is_on_gpu(like) else None
        has_namespace = hasattr(like, "__array_namespace__")
        namespace = (
            like.__array_namespace__() if has_namespace else sys.modules.get(type(like).__module__.split(".")[0])
        )
        self._import = getattr(namespace, "from_dlpack", None)

    @staticmethod
    def describe(array: Any) -> Description:
        if isinstance(array, DeviceArray):
            array.wait_on(0)
        seen = view(array)
        address, place = address_of(seen), seen.flags.writeable if isinstance(seen, np.ndarray) else str(seen.device)
        return address, (type(array), seen.shape, seen.strides, seen.dtype, address % ALIGNMENT, place)

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], Any]:
        def allocate() -> DeviceArray:
            stream, made = self._call.get()
            if streams.is_capturing(stream):
                raise self.error("a graph is being captured, and it cannot own a result of this library's: pass `out`")
            array = memory.empty(shape, dtype, stream)
            made.append(array.owner)
            return array

        return super().allocator(shape, dtype) if self.device is None else allocate

    def result(self, made: Any) -> Any:
        if self._import is None:
            return made
        return self._import(made if isinstance(made, DeviceArray) else _HostArray(made))

    @contextlib.contextmanager
    def allocating_on(self, stream: int) -> Iterator[None]:
        made: list[memory.Memory] = []
        token = self._call.set((stream, made))
        try:
            yield
        finally:
            self._call.reset(token)
        if made:
            streams.keep_until_done(stream, made)
        for allocation in made:
            allocation.written = streams.Event(stream)


class _HostArray:
    """Exports a NumPy array, even one of bfloat16."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU, 0

    def __dlpack__(self, **_: Any) -> Any:
        return dlpack.export(self._array, self.__dlpack_device__())


_KNOWN = (("torch", "Tensor", Torch), ("numpy", "ndarray", Library), ("cupy", "ndarray", CuPy))


def library_of(arrays: Mapping[str, Any], error: type[Exception]) -> Library:
    """The one library that all of these named arrays come from."""
    for name, array in arrays.items():
        if kind_of(array) is None:
            raise error(f"{name} is a {type(array).__name__}, not an array: pass one from NumPy, torch, CuPy or DLPack")
    kinds = {name: (kind_of(array) or Library, _place(array)) for name, array in arrays.items()}
    first, *others = arrays
    for name in others:
        if kinds[name] != kinds[first]:
            described = [f"{key} is a {type(arrays[key]).__name__} on {kinds[key][1]}" for key in (first, name)]
            raise error(f"{' and '.join(described)}, but all arrays must be of one kind in one place: convert one")
    for name, array in arrays.items():
        check_plain(name, array, error)
    library = kinds[first][0](arrays[first])
    library.error = error
    return library


_ABSENT = 0, None


def describe_all(arrays: Sequence[Any], describe: Any = None) -> tuple[tuple[int, ...], tuple[Any, ...] | None]:
    """The arrays' addresses, and all else about them as one hashable value. An absent array has address 0.

    That value is None unless they are all of `describe`'s library, which by default is the first one's.
    """
    describe = describe or (_kind_of_type(arrays[0].__class__) or Library).describe
    try:
        if len(arrays) == 4:  # the usual call, which this spares a loop
            w, x, y, z = arrays
            first, second = _ABSENT if w is None else describe(w), _ABSENT if x is None else describe(x)
            third, fourth = _ABSENT if y is None else describe(y), _ABSENT if z is None else describe(z)
            return (first[0], second[0], third[0], fourth[0]), (first[1], second[1], third[1], fourth[1])
        addresses, layouts = zip(*[_ABSENT if array is None else describe(array) for array in arrays], strict=True)
    except (AttributeError, TypeError, RuntimeError):
        return (), None
    return addresses, layouts


def kind_of(array: Any) -> type[Library] | None:
    return _kind_of_type(array.__class__)


@functools.lru_cache(maxsize=64)
def _kind_of_type(array_type: type) -> type[Library] | None:
    for module, name, kind in _KNOWN:
        if module in sys.modules and issubclass(array_type, getattr(sys.modules[module], name, ())):
            return kind
    return DLPack if hasattr(array_type, "__dlpack__") else None


def _place(array: Any) -> str:
    if kind_of(array) is Torch:
        return str(array.device)
    return f"GPU {array.__dlpack_device__()[1]}" if is_on_gpu(array) else "the host"
