"""Byte-addressed memory, with the poison of what nothing has written and the shadow of what has been accessed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from descriptors.integers import round_up
from tcgen05.sim.findings import Site
from tcgen05.sim.lanes import OPAQUE, Array, differs
from tcgen05.sim.races.accesses import Access, Actor
from tcgen05.sim.races.cells import CELL, CELL_BYTES, WHOLE_CELL, Cells
from tcgen05.sim.races.clocks import Clock
from tcgen05.sim.races.history import Entries
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.partition import Partition
from tcgen05.sim.races.shadow import PartitionedShadow, Shadow, Unchanged
from tcgen05.sim.state.launch import Launch
from tcgen05.sim.state.poison import Fetched, Twin

# Generic addresses. Global, constant and parameter addresses are the host's own, which lie below both windows.
SHARED_WINDOW = 0x7E << 56
LOCAL_WINDOW = 0x7F << 56
RANK_SHIFT = 24  # a shared address carries its CTA's rank in the cluster above this bit, as on hardware
OFFSET_MASK = (1 << RANK_SHIFT) - 1

WIDEST_ACCESS = 32


class Signal(NamedTuple):
    """What an acquire learns from a flag: the clock of the releases that wrote it."""

    clock: Clock
    actor: Actor
    scope: str


class Memory:
    shadow: Shadow | None = None

    def __init__(self, data: Array, twin: Array | None) -> None:
        self.data = data
        self.twin = twin
        self.poison_origin: Site | str | None = None  # the read behind the poison that was last stored here
        self.version = 0  # counts writes, to wake the warps that poll
        self.signals: dict[int, Signal] = {}
        self._views: dict[int, tuple[Array, Array | None]] = {}

    def units(self, size: int) -> tuple[Array, Array | None]:
        """`data` and `twin` as arrays of `size`-byte elements."""
        if size not in self._views:
            dtype = OPAQUE[size]
            self._views[size] = (self.data.view(dtype), None if self.twin is None else self.twin.view(dtype))
        return self._views[size]

    def record(self, access: Access, warp: Observer, touched: Cells, unchanged: Unchanged | None = None) -> None:
        self.version += access.writes
        if self.shadow:
            self.shadow.record(access, warp, touched, unchanged)

    def describe(self, offset: int) -> str:
        return self.shadow.describe(*divmod(offset, CELL_BYTES)) if self.shadow else "local memory"

    def origin_of_poison(self, warp: Observer, touched: Cells) -> Site | str:
        if self.poison_origin and (self.shadow is None or self.shadow.writers(touched)):
            return self.poison_origin
        return warp.site(f"reads {self.shadow.space if self.shadow else 'local'} memory that nothing has written")


def poisoned(size: int) -> tuple[Array, Array]:
    size = round_up(size, WIDEST_ACCESS)
    return np.full(size, 0xFF, np.uint8), np.zeros(size, np.uint8)


def shared_cells(end: int) -> int:
    return round_up(end, WIDEST_ACCESS) // CELL_BYTES


class SharedMemory(Memory):
    shadow: Shadow
    twin: Array

    def __init__(self, launch: Launch, cta: tuple[int, int, int], partition: Partition) -> None:
        super().__init__(*poisoned(launch.shared_end))
        self.start, self.end = launch.target.shared_start, launch.shared_end

        def describe(cell: int, byte: int) -> str:
            item = launch.names.item_at("shared", offset := int(cell) * CELL_BYTES + byte)
            return f"{item and f'{item} in '}shared memory at {offset:#x} of CTA {cta}"

        self.shadow = PartitionedShadow("shared", partition, describe)
        self.cells, self.twin_cells = self.data.view(CELL), self.twin.view(CELL)
        self.decoded: dict[object, tuple[object, Fetched]] = {}  # MMA operands, with the writes that they came from

    def check_range(self, warp: Observer, start: int, end: int) -> None:
        if start < self.start or end > self.end:
            held = f"{self.end - self.start} bytes from {self.start:#x}"
            message = f"shared bytes {start:#x} to {end - 1:#x} are outside the CTA's {held}: check shared_bytes"
            raise warp.error("out-of-bounds", message)

    def read_cells(self, warp: Observer, access: Access, cells: Array) -> Fetched:
        """Whole 16-byte cells."""
        if not len(cells):
            return Fetched(self.cells[:0])
        return self.fetch_cells(warp, cells, self.shadow.read(access, warp, WHOLE_CELL, cells))

    def put_cells(self, cells: Array, values: Array, others: Array) -> None:
        """For a write that has been recorded. `others` are the values' twins."""
        self.version += 1
        self.cells[cells], self.twin_cells[cells] = values, others

    def fetch_cells(self, warp: Observer, cells: Array, found: list[Entries]) -> Fetched:
        """The same, for a read that has been recorded, and found these writes."""
        for writes in found:
            if not (writes and writes[-1][1] == WHOLE_CELL and writes[-1][0].defined):
                break
        else:
            return Fetched(self.cells.take(cells))
        data, twin = self.cells.take(cells), self.twin_cells.take(cells)
        if not differs(data, twin):
            return Fetched(data)
        return Fetched(data, Twin(twin, self.origin_of_poison(warp, [(WHOLE_CELL, cells)])))
