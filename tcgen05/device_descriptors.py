"""Descriptors whose fields are known only at run time, packed from the same tables as on the host."""

from collections.abc import Mapping
from typing import Any

import cutlass
import numpy as np
from cutlass import Int32, Int64, Uint32, Uint64, cute

from descriptors import BitLayout, DescriptorError, Field, InstructionDescriptor, SmemDescriptor
from descriptors.errors import one_of
from tmem.handle import Handle
from tmem.tracing import START
from tmem.values import known, shared_address, whole


def pack_on_device(descriptor: Any, **fields: Any) -> Uint32 | Uint64:
    """Each thread calls: the word of a host `descriptor`, with the named `fields` replaced.

    Values are in the host's units, and an address may be a pointer or a tensor. Constants are checked and folded.
    A run-time value cannot be checked, so it is cut to its field and never disturbs another.
    """
    layout = descriptor.layout if isinstance(descriptor, InstructionDescriptor) else descriptor.LAYOUT
    stored = {}
    for name, value in fields.items():
        if name not in layout or layout[name].constant is not None:
            names = one_of(field.name for field in layout.fields if field.constant is None)
            raise DescriptorError(f"the {layout.name} has no field {name!r}; it must be {names}")
        stored[name] = _stored(layout[name], value)
    return insert_fields(layout, descriptor.pack(), stored)


def insert_fields(layout: BitLayout, word: int, stored: Mapping[str, Any]) -> Uint32 | Uint64:
    """`word` with fields replaced by `stored` values, which are already divided and coded."""
    for name in stored:
        word &= ~layout[name].mask
    # Built in 32-bit halves, which is how the hardware holds them: no field lies across the middle.
    halves = [Uint32(word >> low & 0xFFFFFFFF) for low in range(0, layout.bits, 32)]
    for name, value in stored.items():
        field = layout[name]
        largest = (1 << field.width) - 1
        if isinstance(value, int | np.integer) and not 0 <= value <= largest:
            raise DescriptorError(f"{name} = {value} does not fit in {field.position}: it must be from 0 to {largest}")
        half, low = divmod(field.low, 32)
        halves[half] |= (Uint32(value) & Uint32(largest)) << Uint32(low)
    return halves[0] if layout.bits == 32 else Uint64(halves[0]) | Uint64(halves[1]) << Uint64(32)


def stored_start(place: Any) -> Any:
    """What the start-address field holds for a pointer, a tensor or an address in bytes."""
    return _stored(START, place)


def _stored(field: Field, value: Any) -> Any:
    if hasattr(value, "iterator") or hasattr(value, "toint") or hasattr(value, "address"):
        value = shared_address(value)
    if not isinstance(value, cutlass.Numeric):
        return field.encode(value) >> field.low
    if field.codes is None:
        return (whole(field.name, value) - Uint32(field.bias)) // Uint32(field.unit)
    if set(field.codes) != {False, True}:
        raise DescriptorError(f"{field.name} must be a constant: {one_of(field.codes)}")
    return Uint32(value != 0)


class Tcgen05SmemDescriptor(Handle):
    """A shared-memory descriptor in each thread's registers, which can be changed in place.

    `desc` is its two 32-bit words, and `desc_i64[0]` is the same bits as one.
    """

    def __init__(self, desc_64: Any = None) -> None:
        self.desc_i64 = cute.make_rmem_tensor(1, Int64)
        self.desc = cute.make_tensor(cute.recast_ptr(self.desc_i64.iterator, dtype=Int32), 2)
        self.word = desc_64.pack() if isinstance(desc_64, SmemDescriptor) else 0 if desc_64 is None else desc_64

    @property
    def word(self) -> Uint64:
        """The 64 bits that an MMA takes."""
        return Uint64(self.desc_i64[0])

    @word.setter
    def word(self, word: Any) -> None:
        if isinstance(word, cutlass.Numeric) and known(word) is None and (type(word).is_float or word.width != 64):
            raise DescriptorError(f"a descriptor is a 64-bit word, not a {type(word).__name__}: see pack_on_device")
        self.desc_i64[0] = Int64(Uint64(word % (1 << 64) if isinstance(word, int) else word))

    def __add__(self, nbytes: Any) -> "Tcgen05SmemDescriptor":
        """A new descriptor that starts `nbytes` further on, which may be negative."""
        if known(nbytes) is not None and (known(nbytes) % START.unit or abs(known(nbytes)) > START.maximum):
            raise DescriptorError(
                f"a descriptor cannot move by {nbytes} bytes: it must be a multiple of {START.unit}, "
                f"up to {START.maximum}"
            )
        moved = Tcgen05SmemDescriptor(self.word)
        moved.desc[0] = self.desc[0] + (whole("nbytes", nbytes, Int32) >> 4)
        return moved

    # So that `descriptor = descriptor + n` works in a run-time loop or branch, the word is threaded through it.
    def __extract_mlir_values__(self) -> list[Any]:
        return [self.desc_i64[0].ir_value()]

    def __new_from_mlir_values__(self, values: list[Any]) -> "Tcgen05SmemDescriptor":
        return Tcgen05SmemDescriptor(Int64(values[0]))
