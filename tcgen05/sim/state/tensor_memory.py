"""A CTA's tensor memory: 128 lanes of 512 columns, and who has allocated them."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from tcgen05.sim.findings import SimulationError, Site
from tcgen05.sim.lanes import ALL_LANES, WARP_SIZE, Array, Dim3
from tcgen05.sim.races.accesses import Access, Unit
from tcgen05.sim.races.clocks import Clock
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.shadow import Cells, Shadow
from tcgen05.sim.state.poison import Fetched, Twin

LANES = 128
COLUMNS = 512
QUADRANTS = LANES // WARP_SIZE

Lanes = range | tuple[int, ...]


class Block(NamedTuple):
    """`width` columns of some lanes."""

    lanes: Lanes
    first: int
    width: int

    def cells(self) -> Cells:
        return _cells(self)


class TensorMemory:
    def __init__(self, cta: Dim3) -> None:
        self.cta = cta
        self.data = np.full((LANES, COLUMNS), 0xFFFFFFFF, np.uint32)
        self.twin = np.zeros((LANES, COLUMNS), np.uint32)  # see poison.py
        self.poison_origin: Site | str | None = None
        self.shadow = Shadow("tensor", QUADRANTS * COLUMNS, partial(_describe_cell, cta))
        self.allocations: dict[int, tuple[int, Site]] = {}  # first column -> count, and the alloc
        self.relinquished: Site | None = None
        self.last_count = COLUMNS
        self.last_free: Site | None = None
        self.collectives: list[Clock] = []  # what was known at each paired allocation and deallocation
        self._allocated = 0  # a bit for each column

    def room_for(self, count: int) -> int | None:
        return next((first for first in range(0, COLUMNS, count) if not self._allocated & _span(first, count)), None)

    def allocate(self, warp: Observer, first: int, count: int) -> None:
        self.allocations[first] = (count, warp.site("allocates"))
        self._allocated |= _span(first, count)
        self.data[:, first : first + count], self.twin[:, first : first + count] = 0xFFFFFFFF, 0
        for _, cells in Block(range(LANES), first, count).cells():
            self.shadow.forget(cells)

    def still_in_use(self, warp: Observer, first: int, count: int) -> SimulationError | None:
        """The error, if some use of these columns may not be over when `warp` frees them."""
        free = warp.access_by(Unit.TMEM_FREE, warp.actor.agent, warp.tick, False)
        return self.shadow.unfinished(free, warp, Block(range(LANES), first, count).cells())

    def free(self, warp: Observer, first: int, count: int) -> None:
        del self.allocations[first]
        self._allocated &= ~_span(first, count)
        self.last_free = warp.site("deallocates")

    def holds(self, first: int, count: int) -> bool:
        return first in self.allocations and self.allocations[first][0] == count

    def describe(self) -> str:
        return (
            ", ".join(f"columns {first} to {first + count - 1}" for first, (count, _) in self.allocations.items())
            or "none"
        )

    def read(self, warp: Observer, access: Access | None, block: Block) -> Fetched:
        place = self._touch(warp, access, block)
        data, twin = self.data[place], self.twin[place]
        if np.array_equal(data, twin):
            return Fetched(data)
        if self.poison_origin and self.shadow.writers(block.cells()):
            return Fetched(data, Twin(twin, self.poison_origin))
        return Fetched(data, Twin(twin, warp.site("reads tensor memory that nothing has written")))

    def write(self, warp: Observer, access: Access, block: Block, words: Fetched) -> None:
        place = self._touch(warp, access, block)
        self.data[place], self.twin[place] = words.value, (words.twin or words).value
        if words.twin:
            self.poison_origin = words.twin.origin

    def _touch(self, warp: Observer, access: Access | None, block: Block) -> tuple[slice | list[int], slice]:
        if _span(block.first, block.width) & ~self._allocated:
            raise self._unallocated(warp, block.first, block.width)
        if access:
            self.shadow.record(access, warp, block.cells())
        lanes = block.lanes
        rows = slice(lanes.start, lanes.stop, lanes.step) if isinstance(lanes, range) else list(lanes)
        return rows, slice(block.first, block.first + block.width)

    def check_all_freed(self, warp: Observer) -> None:
        for first, (count, site) in self.allocations.items():
            message = f"the CTA ends with columns {first} to {first + count - 1} allocated: execute tcgen05.dealloc"
            warp.log.fail(warp.error("tmem", message, site))

    def _unallocated(self, warp: Observer, first: int, count: int) -> SimulationError:
        used = f"columns {first} to {first + count - 1} of CTA {self.cta} are used"
        if self.allocations:
            return warp.error(
                "tmem",
                f"{used}, but it has allocated only {self.describe()}",
                *(s for _, s in self.allocations.values()),
            )
        if self.last_free:
            message = f"{used} after they were deallocated: synchronise with every user before tcgen05.dealloc"
            return warp.error("tmem", message, self.last_free)
        return warp.error("tmem", f"{used}, but it has allocated no tensor memory: execute tcgen05.alloc first")


def _describe_cell(cta: Dim3, cell: int, lane: int) -> str:
    quadrant, column = divmod(cell, COLUMNS)
    return f"tensor memory at lane {quadrant * WARP_SIZE + lane}, column {column} of CTA {cta}"


def _span(first: int, count: int) -> int:
    return ((1 << count) - 1) << first


@lru_cache(maxsize=1024)
def _cells(block: Block) -> Cells:
    lanes = sum(1 << lane for lane in block.lanes)
    groups: dict[int, list[Array]] = {}
    for quadrant in range(QUADRANTS):
        if mask := lanes >> quadrant * WARP_SIZE & ALL_LANES:
            groups.setdefault(mask, []).append(quadrant * COLUMNS + block.first + np.arange(block.width))
    return [(mask, np.concatenate(parts)) for mask, parts in groups.items()]


def split_address(address: int) -> tuple[int, int]:
    """The lane and the column."""
    return address >> 16, address & 0xFFFF
