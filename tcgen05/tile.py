"""An operand tile at a run-time shared address, from which descriptors and TMA copies follow."""

from typing import Any

from cutlass import Uint32, Uint64

from descriptors import DescriptorError, SmemDescriptor, TileLayout, WgmmaDescriptor
from tmem.inline import Handle, shared_address

__all__ = ["SharedTile"]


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

    def slice(self, row: int = 0, k: int = 0) -> "SharedTile":
        """The part from (`row`, `k`) on, which is what an MMA reads when it is given the result."""
        origin = self.origin[0] + row, self.origin[1] + k
        self.layout.offset(*origin)  # refuses a corner at which no descriptor can start
        return SharedTile(self.layout, self.address, origin)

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
        return self._placed(self.layout.descriptor(0, self.origin[0] + row, self.origin[1] + k))

    def wgmma_descriptor(self, row: int = 0, k: int = 0) -> Uint64:
        """The wgmma descriptor of the part from (`row`, `k`) on."""
        return self._placed(self.layout.wgmma_descriptor(0, self.origin[0] + row, self.origin[1] + k))

    def address_of(self, row: Any, k: Any) -> Uint32:
        """The shared address of element (`row`, `k`), swizzle included."""
        return self.address + self.layout.byte_of(self.origin[0] + row, self.origin[1] + k)

    def _placed(self, at_zero: SmemDescriptor | WgmmaDescriptor) -> Uint64:
        word, start = at_zero.pack(), at_zero.LAYOUT["start_address"]
        # In a cluster, an address also holds the CTA's rank, above the bits that a descriptor has room for.
        low = self.address // start.unit % (1 << start.width) + (word & 0xFFFFFFFF)
        return Uint64(low) | Uint64(word >> 32 << 32)
