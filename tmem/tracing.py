"""Checks and conversions that every tcgen05 intrinsic makes while a kernel is traced."""

from typing import Any, Protocol, runtime_checkable

from cutlass import Int32, Int64, Uint32, Uint64

from descriptors import DescriptorError, Feature, SmemDescriptor, TileLayout
from tmem import addresses
from tmem.inline import target

START = SmemDescriptor.LAYOUT["start_address"]  # the same in a wgmma descriptor

_GROUP_NOTE = "tcgen05.cta_group"


@runtime_checkable
class Tile(Protocol):
    """What this package uses of `tcgen05.SharedTile`, which lives above it."""

    layout: TileLayout
    origin: tuple[int, int]

    def descriptor(self) -> Uint64: ...


def require(*features: Feature) -> None:
    """Refuse a target that lacks tcgen05 or any of `features`."""
    target().require(Feature.TCGEN05, *features)


def group_qualifier(cta_group: int) -> str:
    """The `.cta_group` qualifier, which must be the same throughout a kernel. The assembler lets some mixtures by."""
    if type(cta_group) is not int or cta_group not in (1, 2):
        raise DescriptorError(f"cta_group must be the constant 1 or 2, not {cta_group!r}")
    # The first one is noted on the function being traced, so that the note lasts exactly as long as the kernel.
    constant = function = Uint32(cta_group).ir_value().owner.operation
    while not function.parent.name.endswith(".module"):
        function = function.parent
    if _GROUP_NOTE not in function.attributes:
        function.attributes[_GROUP_NOTE] = constant.attributes["value"]
    earlier = function.attributes[_GROUP_NOTE].value
    if earlier != cta_group:
        raise DescriptorError(
            f"cta_group is {cta_group} here and {earlier} earlier in the kernel, but all of its tcgen05 instructions "
            "must agree; pass the same cta_group (or use_2cta) to each"
        )
    return f".cta_group::{cta_group}"


def tensor_address(name: str, place: Any, columns: int = 1) -> Uint32:
    """A tensor-memory address as a register. A constant one is checked, along with the `columns` from it on."""
    if isinstance(place, int):
        addresses.address(addresses.lane_of(place), addresses.column_of(place) + columns - 1)
    elif hasattr(place, "iterator") or hasattr(place, "toint"):
        pointer = getattr(place, "iterator", place)
        if pointer.memspace.name != "tmem":
            raise DescriptorError(
                f"{name} points to {pointer.memspace.name}, but must be a tensor-memory address; "
                "if this is the slot that `alloc` filled, pass the value in it"
            )
        place = pointer.toint()
    elif not isinstance(place, Int32 | Uint32):
        raise DescriptorError(f"{name} must be a 32-bit tensor-memory address, not a {type(place).__name__}")
    return Uint32(place)


def start_field(address: Uint32) -> Uint32:
    """What a descriptor stores of a shared address. In a cluster, the bits above those hold the CTA's rank."""
    return address // START.unit % (1 << START.width)


def descriptor_word(name: str, source: Any) -> Uint64:
    """The word of a `SharedTile`, a `Tcgen05SmemDescriptor`, a constant `SmemDescriptor` or a 64-bit integer."""
    if isinstance(source, int):
        source = SmemDescriptor.unpack(source)
    if isinstance(source, SmemDescriptor):
        require(*source.features)
        return Uint64(source.pack())
    if isinstance(source, Tile):
        return source.descriptor()
    word = getattr(source, "word", source)
    if not isinstance(word, Int64 | Uint64):
        raise DescriptorError(
            f"{name} must be a SharedTile, a tcgen05 shared-memory descriptor or its 64-bit word, "
            f"not a {type(source).__name__}"
        )
    return Uint64(word)
