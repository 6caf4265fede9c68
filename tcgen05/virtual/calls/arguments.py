"""Reading a C call's arguments. The shim passes them on as 64-bit words: one for each, and two for a `dim3`."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

from tcgen05.virtual.calls import registered
from tcgen05.virtual.device.errors import require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.handles import Handled
from tcgen05.virtual.device.launches import Dim3
from tcgen05.virtual.device.modules import Kernel
from tcgen05.virtual.device.streams import Stream

Word = Annotated[int, "a pointer, a size or a handle"]
Int = Annotated[int, "int"]
Unsigned = Annotated[int, "unsigned int"]
Device = Annotated[int, "a device's ordinal"]


class Out:
    """Where the caller wants a result."""

    c_type: Any

    def __init__(self, address: int) -> None:
        self.address = address

    def get(self) -> int:
        return self.c_type.from_address(given(self.address)).value

    def set(self, value: float) -> None:
        self.c_type.from_address(given(self.address)).value = value

    def set_if_wanted(self, value: float) -> None:
        if self.address:
            self.set(value)


class OutInt(Out):
    c_type = ctypes.c_int32


class OutWord(Out):
    c_type = ctypes.c_uint64


class OutFloat(Out):
    c_type = ctypes.c_float


def given(address: int) -> int:
    require(address, "a pointer argument is null")
    return address


def array_at(address: int, c_type: Any, count: int) -> list[Any]:
    return list((c_type * count).from_address(given(address))) if count else []


def write_bytes(address: int, data: bytes) -> None:
    ctypes.memmove(given(address), data, len(data))


def write_words(address: int, words: Sequence[int]) -> None:
    write_bytes(address, bytes((ctypes.c_uint64 * len(words))(*words)))


def find_kernel(gpu: Gpu, word: int) -> Kernel:
    """The runtime takes a kernel's handle, or the address of its host function."""
    return Kernel.find(word) or registered.kernel(gpu, word)


def _device(gpu: Gpu, word: int) -> int:
    ordinal = ctypes.c_int32(word).value
    require(ordinal == 0, f"there is no device {ordinal}: the virtual GPU is device 0", "INVALID_DEVICE")
    return ordinal


_READERS: dict[Any, Callable[[Gpu, int], Any]] = {
    Word: lambda gpu, word: word,
    Int: lambda gpu, word: ctypes.c_int32(word).value,
    Unsigned: lambda gpu, word: ctypes.c_uint32(word).value,
    Device: _device,
    str: lambda gpu, word: ctypes.string_at(given(word)).decode(errors="surrogateescape"),
    Stream: Gpu.stream,
    Kernel: find_kernel,
}


def read(gpu: Gpu, annotation: Any, words: Iterator[int]) -> Any:
    word = next(words)
    if annotation in _READERS:
        return _READERS[annotation](gpu, word)
    if annotation is Dim3:
        return Dim3(word & 0xFFFFFFFF, word >> 32, next(words) & 0xFFFFFFFF)
    if issubclass(annotation, Out):
        return annotation(word)
    if issubclass(annotation, Handled):
        return annotation.named(word)
    if issubclass(annotation, ctypes.Structure):
        return annotation.from_address(given(word))
    return annotation(_ptr=given(word))  # one of cuda.bindings' views of a struct
