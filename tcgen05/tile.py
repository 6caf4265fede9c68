"""An operand tile at a run-time shared address, from which descriptors and TMA copies follow."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cutlass import Int32, Uint32, Uint64

from descriptors import DescriptorError, TileLayout
from descriptors.errors import positive
from descriptors.integers import ceil_div
from tmem.handle import Handle
from tmem.tracing import START, start_field
from tmem.values import known, shared_address, whole


class SharedTile(Handle):
    """A `TileLayout` at `place`, a shared address or pointer that is a multiple of `layout.alignment`.

    All of a descriptor but its start address is known while tracing, so each one costs a single addition.
    """

    def __init__(self, layout: TileLayout, place: Any, origin: tuple[int, int] = (0, 0)) -> None:
        if known(place) is not None and known(place) % layout.alignment:
            raise DescriptorError(
                f"the address is {known(place):#x}, but a tile with {layout.swizzle} starts at a multiple of "
                f"{layout.alignment}: place it with a SharedMemoryPlan"
            )
        if isinstance(place, SharedTile) and place.layout.offset(*place.origin) % layout.alignment:
            raise DescriptorError(
                f"the slice from {place.origin} is not at a multiple of {layout.alignment} bytes: move it"
            )
        self.layout: TileLayout = layout
        self.address = shared_address(place)
        self.origin: tuple[int, int] = origin
        self._first, self._distance = self.address, 0  # where it was made, and how far `moved` took it, in 16 bytes
        self._end = layout.rows, layout.k
        self._watcher: Callable[[str | None], None] = lambda way: None

    @property
    def start(self) -> Uint32:
        """The shared address of the first element. For a slice, `address` is still that of the whole tile."""
        self._watcher(None)
        return self.address + self.layout.offset(*self.origin) if any(self.origin) else self.address

    @property
    def part(self) -> TileLayout:
        """The layout of a tile as large as this slice or band, which gives the map and the bytes of its copies."""
        rows, k = (end - first for end, first in zip(self._end, self.origin, strict=True))
        return replace(self.layout, rows=rows, k=k)

    def watched(self, watcher: Callable[[str | None], None]) -> "SharedTile":
        """The same tile, which calls `watcher` at each use, so that a ring can refuse one that it does not cover.

        The argument says who reads or writes: "tcgen05", "wgmma", "threads", or None if only an address is taken.
        """
        tile = copy.copy(self)
        tile._watcher = watcher
        return tile

    def moved(self, count: Any, stride: int) -> "SharedTile":
        """The tile `count * stride` bytes further on, such as another stage of a ring. `count` may be run-time."""
        if stride % self.layout.alignment:
            raise DescriptorError(
                f"stride is {stride}, but tiles start on multiples of {self.layout.alignment}: pad it"
            )
        count = whole("count", count) if known(count) is None else known(whole("count", count, Int32))
        tile = copy.copy(self)
        tile.address = Uint32(self.address + count * stride)
        tile._distance = self._distance + count * (stride // START.unit)
        return tile

    def slice(self, row: int = 0, k: int = 0, *, shape: tuple[int, int] | None = None) -> "SharedTile":
        """The part from (`row`, `k`) on, where an MMA starts to read. Copies take `shape` = (rows, k), or the rest."""
        origin = self.origin[0] + row, self.origin[1] + k
        self.layout.offset(*origin)  # refuses a corner at which no descriptor can start
        tile = copy.copy(self)
        tile.origin = origin
        if shape is not None:
            tile._end = origin[0] + positive("rows", shape[0]), origin[1] + positive("k", shape[1])
            if tile._end[0] > self._end[0] or tile._end[1] > self._end[1]:
                raise DescriptorError(
                    f"the slice ends at {tile._end}, but the tile at {self._end}: use a smaller shape"
                )
        return tile

    def band(self, index: Any, rows: int) -> "SharedTile":
        """The part from row `index * rows` on, where `index` may be known only at run time. Copies take `rows` rows."""
        index = whole("index", index, legal=range(ceil_div(self.layout.rows - self.origin[0], positive("rows", rows))))
        if rows == self.layout.rows:
            return self
        step = self.layout.offset(row=rows)
        if step % self.layout.alignment:
            raise DescriptorError(
                f"bands of {rows} rows are {step} bytes apart, but each must start at a multiple of "
                f"{self.layout.alignment}: use taller bands, or `slice` with a constant row"
            )
        tile = SharedTile(self.layout, self.address + index * step, self.origin).watched(self._watcher)
        tile._end = min(self.origin[0] + rows, self._end[0] - (known(index) or 0) * rows), self._end[1]
        return tile

    def descriptor(self, row: int = 0, k: int = 0) -> Uint64:
        """The tcgen05 descriptor of the part from (`row`, `k`) on."""
        self._watcher("tcgen05")
        word = self.layout.descriptor(0, self.origin[0] + row, self.origin[1] + k).pack()
        # In this order, the first term is the same for every stage and slice, and stays outside a loop of MMAs.
        low = (start_field(self._first) | word & 0xFFFFFFFF & ~START.mask) + self._distance + (word & START.mask)
        return Uint64(low) | Uint64(word >> 32 << 32)

    def wgmma_descriptor(self, row: int = 0, k: int = 0) -> Uint64:
        """The wgmma descriptor of the part from (`row`, `k`) on."""
        self._watcher("wgmma")
        word = self.layout.wgmma_descriptor(0, self.origin[0] + row, self.origin[1] + k).pack()
        return Uint64(start_field(self.address) + (word & 0xFFFFFFFF)) | Uint64(word >> 32 << 32)

    def address_of(self, row: Any, k: Any) -> Uint32:
        """The shared address of element (`row`, `k`), swizzle included."""
        self._watcher("threads")
        return self.address + self.layout.byte_of(self.origin[0] + row, self.origin[1] + k)
