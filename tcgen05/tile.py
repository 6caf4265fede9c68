"""An operand tile at a run-time shared address, from which descriptors and TMA copies follow."""

import copy
from typing import Any

from cutlass import Uint32, Uint64

from descriptors import DescriptorError, SmemDescriptor, TileLayout
from tmem.inline import Handle, shared_address

_START = SmemDescriptor.LAYOUT["start_address"]  # the same in a wgmma descriptor


class SharedTile(Handle):
    """A `TileLayout` at `place`, a shared address or pointer that is a multiple of `layout.alignment`.

    All of a descriptor but its start address is known while tracing, so each one costs a single addition.
    """

    def __init__(self, layout: TileLayout, place: Any, origin: tuple[int, int] = (0, 0)) -> None:
        if isinstance(place, int) and place % layout.alignment:
            raise DescriptorError(
                f"the address is {place:#x}, but a tile with {layout.swizzle} starts at a multiple of "
                f"{layout.alignment}: place it with a SharedMemoryPlan"
            )
        self.layout = layout
        self.address = shared_address(place)
        self.origin = origin
        self._first, self._distance = self.address, 0

    def moved(self, count: Any, stride: int) -> "SharedTile":
        """The tile `count * stride` bytes further on, such as another stage of a ring. `count` may be run-time."""
        if stride % self.layout.alignment:
            raise DescriptorError(
                f"stride is {stride}, but tiles start on multiples of {self.layout.alignment}: pad it"
            )
        tile = copy.copy(self)
        tile.address = self.address + count * stride
        tile._distance = self._distance + count * (stride // _START.unit)
        return tile

    def slice(self, row: int = 0, k: int = 0) -> "SharedTile":
        """The part from (`row`, `k`) on, which is what an MMA reads when it is given the result."""
        origin = self.origin[0] + row, self.origin[1] + k
        self.layout.offset(*origin)  # refuses a corner at which no descriptor can start
        tile = copy.copy(self)
        tile.origin = origin
        return tile

    def band(self, index: Any, rows: int) -> "SharedTile":
        """The part from row `index * rows` on, where `index` may be known only at run time."""
        if rows == self.layout.rows:
            return self
        step = self.layout.offset(row=rows)
        if step % self.layout.alignment:
            raise DescriptorError(
                f"bands of {rows} rows are {step} bytes apart, but each must start at a multiple of "
                f"{self.layout.alignment}: use taller bands, or `slice` with a constant row"
            )
        return SharedTile(self.layout, self.address + Uint32(index) * step, self.origin)

    def descriptor(self, row: int = 0, k: int = 0) -> Uint64:
        """The tcgen05 descriptor of the part from (`row`, `k`) on."""
        word = self.layout.descriptor(0, self.origin[0] + row, self.origin[1] + k).pack()
        # In this order, the first term is the same for every stage and slice, and stays outside a loop of MMAs.
        low = (_start_field(self._first) | word & 0xFFFFFFFF & ~_START.mask) + self._distance + (word & _START.mask)
        return Uint64(low) | Uint64(word >> 32 << 32)

    def wgmma_descriptor(self, row: int = 0, k: int = 0) -> Uint64:
        """The wgmma descriptor of the part from (`row`, `k`) on."""
        word = self.layout.wgmma_descriptor(0, self.origin[0] + row, self.origin[1] + k).pack()
        return Uint64(_start_field(self.address) + (word & 0xFFFFFFFF)) | Uint64(word >> 32 << 32)

    def address_of(self, row: Any, k: Any) -> Uint32:
        """The shared address of element (`row`, `k`), swizzle included."""
        return self.address + self.layout.byte_of(self.origin[0] + row, self.origin[1] + k)


def _start_field(address: Uint32) -> Uint32:
    """In a cluster, an address also holds the CTA's rank, above the bits that a descriptor has room for."""
    return address // _START.unit % (1 << _START.width)
