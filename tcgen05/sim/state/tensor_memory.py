"""A CTA's tensor memory: 128 lanes of 512 columns, and who has allocated them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tcgen05.sim.findings import SimulationError, Site
from tcgen05.sim.lanes import ALL_LANES, WARP_SIZE, Array, Dim3
from tcgen05.sim.numerics.tensor_core import Sums
from tcgen05.sim.ptx.names import Names
from tcgen05.sim.races.accesses import Access, Unit
from tcgen05.sim.races.cells import Cells
from tcgen05.sim.races.clocks import Clock
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.partition import Partition
from tcgen05.sim.races.shadow import PartitionedShadow
from tcgen05.sim.state.multiprocessors import Multiprocessor
from tcgen05.sim.state.poison import Fetched, Twin

LANES = 128
COLUMNS = 512
QUADRANTS = LANES // WARP_SIZE
CELLS = QUADRANTS * COLUMNS

Lanes = range | tuple[int, ...]


class Block:
    """`width` columns of some lanes."""

    __slots__ = ("first", "lanes", "place", "width")

    def __init__(self, lanes: Lanes, first: int, width: int) -> None:
        self.lanes, self.first, self.width = lanes, first, width
        self.place = _place(lanes, first, width)


@dataclass(slots=True, eq=False)
class _Place:
    """Where a block lies. A set of columns or of cells is an integer, with a bit for each."""

    index: tuple[slice | list[int], slice]
    cells: Cells
    columns: int
    touched: int  # cells
    covered: int  # cells, in all their lanes


class Collective(NamedTuple):
    """One CTA's half of a paired allocation or deallocation."""

    verb: str
    columns: int
    site: Site
    clock: Clock  # what its warp knew


class Collected(NamedTuple):
    """What an MMA left in a collector buffer."""

    operand: object
    values: bytes
    site: Site


class TensorMemory:
    def __init__(self, cta: Dim3, partition: Partition, names: Names, home: Multiprocessor, neighbours: int) -> None:
        self.cta = cta
        self._names, self._home, self._neighbours = names, home, neighbours
        self.data = np.full((LANES, COLUMNS), 0xFFFFFFFF, np.uint32)
        self.twin = np.zeros_like(self.data)  # see poison.py
        self._suspect = (1 << CELLS) - 1  # the cells that may hold poison; `twin` is kept only for these
        self.poison_origin: Site | str | None = None
        self.shadow = PartitionedShadow("tensor", partition, self._describe_cell)
        self.allocations: dict[int, tuple[int, Site]] = {}  # first column -> count, and the alloc
        self.relinquished: Access | None = None
        self.last_count = COLUMNS
        self.last_free: Site | None = None
        self.last_allocation: Access | None = None
        self.collectives: list[Collective] = []
        self.collectors: dict[str, Collected] = {}
        self._sums: dict[_Place, Sums] = {}  # accumulators to which some products have yet to be added
        self._allocated = 0  # a bit for each column

    @property
    def held(self) -> int:
        return self._allocated.bit_count()

    @property
    def held_by_others(self) -> int:
        """By the other CTAs on this multiprocessor."""
        return self._home.columns.bit_count() - self.held

    def room_for(self, count: int) -> int | None:
        """CTAs that a GPU would have started earlier on this multiprocessor are left the first columns."""
        firsts = ((first + self._neighbours * count) % COLUMNS for first in range(0, COLUMNS, count))
        return next((first for first in firsts if not self._home.columns & _span(first, count)), None)

    def allocate(self, warp: Observer, first: int, count: int) -> None:
        self.allocations[first] = (count, warp.site("allocates"))
        self._allocated |= _span(first, count)
        self._home.columns |= _span(first, count)
        place = Block(range(LANES), first, count).place
        self._settle(place)
        self.data[place.index], self.twin[place.index] = 0xFFFFFFFF, 0
        self._suspect |= place.touched
        for _, cells in place.cells:
            self.shadow.forget(cells)

    def still_in_use(self, warp: Observer, first: int, count: int) -> SimulationError | None:
        """The error, if some use of these columns may not be over when `warp` frees them."""
        free = warp.access_by(Unit.TMEM_FREE, warp.actor.agent, warp.tick, False)
        return self.shadow.unfinished(free, warp, Block(range(LANES), first, count).place.cells)

    def free(self, warp: Observer, first: int, count: int) -> None:
        del self.allocations[first]
        self._allocated &= ~_span(first, count)
        self._home.columns &= ~_span(first, count)
        self.last_free = warp.site("deallocates")

    def holds(self, first: int, count: int) -> bool:
        return first in self.allocations and self.allocations[first][0] == count

    def describe(self) -> str:
        return (
            ", ".join(f"columns {first} to {first + count - 1}" for first, (count, _) in self.allocations.items())
            or "none"
        )

    def read(self, warp: Observer, access: Access | None, block: Block) -> Fetched:
        words = self._peek(self._check(warp, access, block))
        if words.twin is None or (self.poison_origin and self.shadow.writers(block.place.cells)):
            return words
        return Fetched(words.value, Twin(words.twin.value, warp.site("reads tensor memory that nothing has written")))

    def contents(self) -> Array:
        """A copy of every word, with no check."""
        self._settle(Block(range(LANES), 0, COLUMNS).place)
        return self.data.copy()

    def _peek(self, place: _Place) -> Fetched:
        self._settle(place)
        data = self.data[place.index]
        if not place.touched & self._suspect:
            return Fetched(data)
        self._make_suspect(place)
        if np.array_equal(data, twin := self.twin[place.index]):
            self._suspect &= ~place.covered
            return Fetched(data)
        return Fetched(data, Twin(twin, self.poison_origin or ""))

    def write(self, warp: Observer, access: Access, block: Block, words: Fetched) -> None:
        place = self._check(warp, access, block)
        self._settle(place)
        if words.twin:
            self._make_suspect(place)
            self.poison_origin = words.twin.origin
        else:
            self._suspect &= ~place.covered
        if place.touched & self._suspect:
            self.twin[place.index] = (words.twin or words).value
        self.data[place.index] = words.value

    def sums_to_update(self, warp: Observer, access: Access, block: Block) -> Sums | None:
        """A block to add to in place, which counts as written; or None if it may hold poison or has gaps."""
        place = block.place
        if place.touched & self._suspect or not isinstance(block.lanes, range):
            return None
        self._check(warp, access, block)
        if (sums := self._sums.get(place)) is None:
            self._settle(place)
            sums = self._sums[place] = Sums(self.data[place.index])
        return sums

    def _settle(self, place: _Place) -> None:
        for other in [other for other in self._sums if other.touched & place.touched] if self._sums else ():
            self._sums.pop(other).settled()

    def _make_suspect(self, place: _Place) -> None:
        if clean := place.touched & ~self._suspect:
            cells = np.unpackbits(np.frombuffer(clean.to_bytes(CELLS // 8, "little"), np.uint8), bitorder="little")
            words = cells.view(bool).reshape(QUADRANTS, COLUMNS).repeat(WARP_SIZE, 0)
            np.copyto(self.twin, self.data, where=words)
            self._suspect |= clean

    def _check(self, warp: Observer, access: Access | None, block: Block) -> _Place:
        place = block.place
        if place.columns & ~self._allocated:
            raise self._unallocated(warp, block.first, block.width)
        if access:
            self.shadow.record(access, warp, place.cells)
        return place

    def check_all_freed(self, warp: Observer) -> None:
        for first, (count, site) in self.allocations.items():
            message = f"the CTA ends with columns {first} to {first + count - 1} allocated: execute tcgen05.dealloc"
            warp.log.fail(warp.error("tmem", message, site))
        self._home.columns &= ~self._allocated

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

    def _describe_cell(self, cell: int, lane: int) -> str:
        quadrant, column = divmod(int(cell), COLUMNS)
        item = self._names.item_at("tensor", column - next(iter(self.allocations), 0))
        place = f"lane {quadrant * WARP_SIZE + lane}, column {column} of CTA {self.cta}"
        return f"{item and f'{item} in '}tensor memory at {place}"


def _span(first: int, count: int) -> int:
    return ((1 << count) - 1) << first


@lru_cache(maxsize=1024)
def _place(rows: Lanes, first: int, width: int) -> _Place:
    lanes, columns = sum(1 << lane for lane in rows), _span(first, width)
    groups: dict[int, list[Array]] = {}
    touched = covered = 0
    for quadrant in range(QUADRANTS):
        if mask := lanes >> quadrant * WARP_SIZE & ALL_LANES:
            groups.setdefault(mask, []).append(quadrant * COLUMNS + first + np.arange(width))
            touched |= columns << quadrant * COLUMNS
            covered |= (columns << quadrant * COLUMNS) * (mask == ALL_LANES)
    down = slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else list(rows)
    cells = [(mask, np.concatenate(parts)) for mask, parts in groups.items()]
    return _Place((down, slice(first, first + width)), cells, columns, touched, covered)


def split_address(address: int) -> tuple[int, int]:
    """The lane and the column."""
    return address >> 16, address & 0xFFFF
