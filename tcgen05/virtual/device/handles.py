"""The numbers by which a program names streams, events, modules and the rest."""

import itertools
from typing import TypeVar

from tcgen05.virtual.device.errors import CudaError

T = TypeVar("T", bound="Handled")

# No number is used twice, so a stale handle is always caught. None is an address that the program could have.
_numbers = itertools.count(0x7C05 << 48, 16)
_living: dict[int, "Handled"] = {}


class Handled:
    """An object that the program holds by a handle, until it destroys it."""

    def __init__(self) -> None:
        self.handle = next(_numbers)
        _living[self.handle] = self

    def destroy(self) -> None:
        _living.pop(self.handle, None)

    @classmethod
    def find(cls: type[T], handle: int) -> T | None:
        found = _living.get(handle)
        return found if isinstance(found, cls) else None

    @classmethod
    def named(cls: type[T], handle: int) -> T:
        if (found := cls.find(handle)) is None:
            raise CudaError("INVALID_HANDLE", f"{handle:#x} is no {cls.__name__.lower()}, or one that was destroyed")
        return found
