"""Shadow memory: for each cell, the accesses that a later one could race with.

A cell is 16 bytes of shared or global memory, or 32 lanes of a tensor-memory column; a mask says which part of it an
access touched. Cells that were accessed alike share one immutable `History`, so a whole tile is checked at once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import Array, lanes_of, lowest
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.accesses import THREAD, Access, Actor, Unit
from tcgen05.sim.races.clocks import Plane
from tcgen05.sim.races.hazards import Clash, is_ordered, is_plainly_ordered, race
from tcgen05.sim.races.lane_order import CELL_BYTES
from tcgen05.sim.races.log import Race
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.partition import Partition

WHOLE_CELL = (1 << CELL_BYTES) - 1
_MAX_ENTRIES = 64  # per cell; beyond it the oldest readers are forgotten

Cells = Sequence[tuple[int, Array]]  # a mask, and the cells that are touched under it
Entries = tuple[tuple[Access, int], ...]
Unchanged = Callable[[int, int], bool]  # given a cell and a mask: does the store leave those bytes as they were?


class History:
    __slots__ = ("reads", "writes")

    def __init__(self, writes: Entries, reads: Entries) -> None:
        self.writes = writes
        self.reads = reads


_UNTOUCHED = History((), ())


class Shadow(ABC):
    """Histories lie at places, each of which stands for one cell or for several that are alike."""

    def __init__(self, space: str, describe: Callable[[int, int], str]) -> None:
        self.space = space
        self.describe = describe  # names a cell and a position within it
        self._skipped_stores: set[tuple[Actor, Instruction]] = set()  # see decode/value_flow.py

    def record(
        self, access: Access, warp: Observer, touched: Cells, unchanged: Unchanged | None = None
    ) -> list[History]:
        """Check `access` against all that came before it, then remember it. Returns the last part's old histories."""
        before: list[History] = []
        for mask, cells in touched:
            if not len(cells):
                continue
            places, before = self._look_up(cells)
            alone = History(((access, mask),), ()) if access.writes else None
            after, cleared = {}, {access}
            for history in before if len(before) == 1 else dict.fromkeys(before):
                unordered = []
                for earlier, part in history.reads + history.writes if alone else history.writes:
                    if not part & mask or earlier in cleared:
                        continue
                    if is_plainly_ordered(earlier, access, warp, self.space):
                        cleared.add(earlier)
                        continue
                    clash = self._clash(earlier, access, warp, part & mask, self._holding(history, cells), unchanged)
                    if not is_ordered(clash):
                        unordered.append((earlier, part & mask))
                        if where := clash.harmed():
                            warp.log.suspect(Race(race(earlier, access, where), earlier, access, where))
                after[history] = _write(history, alone, unordered) if alone else _read(history, access, mask, warp)
            self._put(places, before, after)
        return before

    def unfinished(self, access: Access, warp: Observer, touched: Cells) -> SimulationError | None:
        """The race with an earlier read or write, if one is not over. Nothing is remembered."""
        for mask, cells in touched:
            for history in dict.fromkeys(self._look_up(cells)[1]):
                for earlier, part in history.reads + history.writes:
                    if part & mask and not earlier.known_to(warp.clock):
                        cell = self._holding(history, cells)[0]
                        return race(earlier, access, self.describe(cell, lowest(part & mask)))
        return None

    def remember_read(self, access: Access, touched: Cells) -> None:
        """Note a read of memory that nothing has written, which needs no check."""
        for mask, cells in touched:
            places, before = self._look_up(cells)
            self._put(places, before, {history: _read(history, access, mask) for history in set(before)})

    def writers(self, touched: Cells) -> list[Access]:
        """The latest writes of these cells."""
        return [
            write
            for mask, cells in touched
            for history in dict.fromkeys(self._look_up(cells)[1])
            for write, written in history.writes
            if written & mask
        ]

    def forget(self, cells: Array) -> None:
        places, before = self._look_up(cells)
        self._put(places, before, dict.fromkeys(before, _UNTOUCHED))

    def _clash(
        self, earlier: Access, access: Access, warp: Observer, overlap: int, cells: Array, unchanged: Unchanged | None
    ) -> Clash:
        def harmed() -> str | None:
            read, write = (access, earlier) if earlier.writes else (earlier, access)
            some_skip = read.actor is not write.actor or read.lanes & ~write.lanes
            if not read.writes and some_skip and warp.is_thrown_away(read, write):
                self._skipped_stores.add((read.actor, write.instruction))
                return None
            # If that reader makes the store after all, the race shows here, whatever the values.
            was_used = any((each.actor, each.instruction) in self._skipped_stores for each in (earlier, access))
            excuse = None if was_used and earlier.actor is not access.actor else unchanged
            cell = _racing_cell(earlier, access, overlap, cells, excuse)
            return None if cell is None else self.describe(cell, lowest(overlap))

        return Clash(earlier, access, warp, self.space, cells, harmed)

    @abstractmethod
    def _look_up(self, cells: Array) -> tuple[Any, list[History]]:
        """The places of these cells, and the history at each."""

    @abstractmethod
    def _put(self, places: Any, before: list[History], after: dict[History, History]) -> None:
        """Replace each place's history by its successor."""

    @abstractmethod
    def _holding(self, history: History, cells: Array) -> Array:
        """Those of the cells that have this history."""


class PartitionedShadow(Shadow):
    """For shared and tensor memory: one history for each class of cells."""

    def __init__(self, space: str, partition: Partition, describe: Callable[[int, int], str]) -> None:
        super().__init__(space, describe)
        self._partition = partition
        self._histories = [_UNTOUCHED]

    def _look_up(self, cells: Array) -> tuple[list[int], list[History]]:
        classes, histories, parents = self._partition.classes(cells), self._histories, self._partition.parents
        while len(histories) < len(parents):
            histories.append(histories[parents[len(histories)]])
        return classes, [histories[classes[0]]] if len(classes) == 1 else [histories[each] for each in classes]

    def _put(self, places: list[int], before: list[History], after: dict[History, History]) -> None:
        histories = self._histories
        for place in places:
            histories[place] = after[histories[place]]

    def _holding(self, history: History, cells: Array) -> Array:
        classes = self._partition.classes(cells)
        if len(classes) == 1:
            return cells
        wanted = np.zeros(len(self._histories), bool)
        wanted[[each for each in classes if self._histories[each] is history]] = True
        return cells[wanted[self._partition.class_of[cells]]]


class PagedShadow(Shadow):
    """For global memory: one history for each cell, and only the pages that a kernel touches take any room."""

    _PAGE_BITS = 8

    def __init__(self, space: str, cells: int, describe: Callable[[int, int], str]) -> None:
        super().__init__(space, describe)
        self.histories = np.full(1, _UNTOUCHED, object)
        self.pages = np.zeros((cells >> self._PAGE_BITS) + 1, np.int64)  # where each page starts; 0 if it has no room
        self.used = 1

    def _look_up(self, cells: Array) -> tuple[Array, list[History]]:
        places = self._places(cells)
        return places, self.histories[places].tolist()

    def _put(self, places: Array, before: list[History], after: dict[History, History]) -> None:
        self.histories[places] = (
            after[before[0]] if len(after) == 1 else np.fromiter(map(after.__getitem__, before), object, len(before))
        )

    def _holding(self, history: History, cells: Array) -> Array:
        return cells[[each is history for each in self._look_up(cells)[1]]]

    def _places(self, cells: Array) -> Array:
        pages = cells >> self._PAGE_BITS
        starts = self.pages[pages]
        if np.count_nonzero(starts) < len(starts):
            new = np.unique(pages[starts == 0])
            self.pages[new] = self.used + (np.arange(len(new)) << self._PAGE_BITS)
            self.used += len(new) << self._PAGE_BITS
            if self.used > len(self.histories):
                room = np.full(self.used * 3 // 2 - len(self.histories), _UNTOUCHED, object)
                self.histories = np.concatenate([self.histories, room])
            starts = self.pages[pages]
        return starts + (cells & ((1 << self._PAGE_BITS) - 1))


def _racing_cell(
    earlier: Access, access: Access, overlap: int, cells: Array, unchanged: Unchanged | None
) -> int | None:
    """The first of the cells in which two unordered accesses do harm."""
    if earlier.strong and access.strong:
        return None
    # Compilers let several warps store one value to one place, and hardware keeps it.
    alike = earlier.writes and earlier.unit is access.unit and earlier.strong == access.strong
    return next((cell for cell in cells.tolist() if not (alike and unchanged and unchanged(cell, overlap))), None)


def _write(history: History, alone: History, unordered: list[tuple[Access, int]]) -> History:
    """A write replaces the accesses that it is ordered after."""
    mask = alone.writes[0][1]
    for _, touched in history.writes + history.reads:
        if touched & ~mask:
            break
    else:
        if not unordered:
            return alone
    writes = [(access, touched & ~mask) for access, touched in history.writes if touched & ~mask]
    reads = [(access, touched & ~mask) for access, touched in history.reads if touched & ~mask]
    for entry in unordered:
        (writes if entry[0].writes else reads).append(entry)
    return History((*writes[-_MAX_ENTRIES:], *alone.writes), tuple(reads))


def _read(history: History, access: Access, mask: int, warp: Observer | None = None) -> History:
    """A read replaces the same agent's earlier reads, if whatever follows it also follows them."""
    if not history.reads:
        return History(history.writes, ((access, mask),))
    reads = []
    for entry in history.reads:
        other, touched = entry
        if other.agent == access.agent and other.actor.cluster == access.actor.cluster and not touched & ~mask:
            if other.tick > access.tick:
                if touched == mask and access.unit is Unit.WGMMA:
                    return history  # another warp of the warpgroup is further on
            elif _stands_for(access, other, warp):
                continue
        reads.append(entry)
    return History(history.writes, (*reads[-_MAX_ENTRIES:], (access, mask)))


def _stands_for(read: Access, earlier: Access, warp: Observer | None) -> bool:
    if read.unit is THREAD:  # other lanes may have made the earlier one
        alike = read.spread is earlier.spread and read.origin == earlier.origin and read.lanes == earlier.lanes
        return alike or warp is None or earlier.known_to(warp.clock, Plane.LANES)
    if isinstance(read.detail, Access) and isinstance(earlier.detail, Access):  # loads end in any order
        return read.detail.agent == earlier.detail.agent
    return True


def cells_of_bytes(starts: Array, lengths: Array | int) -> Cells:
    """The cells under byte ranges that each lie within one cell."""
    masks: dict[int, int] = {}
    parts = ((1 << np.asarray(lengths, np.int64)) - 1) << (starts % CELL_BYTES)
    for cell, part in zip((starts // CELL_BYTES).tolist(), parts.tolist(), strict=True):
        masks[cell] = masks.get(cell, 0) | part
    groups: dict[int, list[int]] = {}
    for cell, mask in masks.items():
        groups.setdefault(mask, []).append(cell)
    return [(mask, np.array(cells)) for mask, cells in groups.items() if mask]


def bytes_of_cells(touched: Cells) -> Array:
    """The offset of every byte."""
    return np.concatenate([(cells[:, None] * CELL_BYTES + lanes_of(mask)).ravel() for mask, cells in touched])
