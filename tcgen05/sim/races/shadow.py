"""Shadow memory: checks each access against the history of its cells, and then adds it to that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import Array, lowest
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.accesses import Access, Actor
from tcgen05.sim.races.cells import WHOLE_CELL, Cells
from tcgen05.sim.races.hazards import QUICK_TESTS, Clash, is_ordered, race
from tcgen05.sim.races.history import UNTOUCHED, Entries, History, after_read, after_write
from tcgen05.sim.races.log import Race
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.partition import Partition

_FEW = 4  # histories, among which it does not pay to look for repeats

Unchanged = Callable[[int, int], bool]  # given a cell and a mask: does the store leave those bytes as they were?


class Shadow(ABC):
    """Histories lie at places, each of which stands for one cell or for several that are alike."""

    def __init__(self, space: str, describe: Callable[[int, int], str]) -> None:
        self.space = space
        self.describe = describe  # names a cell and a position within it
        self._is_plainly_ordered = QUICK_TESTS[space]
        self._skipped_stores: set[tuple[Actor, Instruction]] = set()  # see decode/value_flow.py

    def record(self, access: Access, warp: Observer, touched: Cells, unchanged: Unchanged | None = None) -> None:
        for mask, cells in touched:
            if not len(cells):
                continue
            if access.writes:
                self.write(access, warp, mask, cells, unchanged)
            else:
                self.read(access, warp, mask, cells)

    def read(self, access: Access, warp: Observer, mask: int, cells: Array) -> list[Entries]:
        """Returns the writes of each history that it finds."""
        places, histories = self._look_up(cells)
        successors, found, cleared = [], [], None
        for history in histories:
            writes, reads = history
            for earlier, part in writes:
                if part & mask and earlier is not cleared:
                    if self._is_plainly_ordered(earlier, access, warp):
                        cleared = earlier
                    else:
                        self._examine(earlier, access, warp, part & mask, self._holding(history, cells), None)
            successors.append(after_read(history, access, mask, warp.clock) if reads else (writes, ((access, mask),)))
            found.append(writes)
        self._put(places, histories, successors)
        return found

    def write(self, access: Access, warp: Observer, mask: int, cells: Array, unchanged: Unchanged | None) -> None:
        places, histories = self._look_up(cells)
        alone: History = (((access, mask),), ())
        successors, cleared = [], {access}
        for history in histories:
            unordered: Entries = ()
            covered = 0
            for earlier, part in history[1] + history[0]:
                covered |= part
                if earlier in cleared or not part & mask:
                    continue
                if self._is_plainly_ordered(earlier, access, warp):
                    cleared.add(earlier)
                elif not self._examine(earlier, access, warp, part & mask, self._holding(history, cells), unchanged):
                    unordered += ((earlier, part & mask),)
            successors.append(after_write(history, access, mask, unordered) if unordered or covered & ~mask else alone)
        self._put(places, histories, successors)

    def try_write(self, access: Access, warp: Observer, cells: Array) -> bool:
        """Record a write of whole cells if there is plainly nothing to say of it, and say whether it was."""
        places, histories = self._look_up(cells)
        for writes, reads in histories:
            for earlier, _ in reads if reads and reads[0][1] == WHOLE_CELL else reads + writes:  # a read follows them
                if not self._is_plainly_ordered(earlier, access, warp):
                    return False
        self._put(places, histories, [(((access, WHOLE_CELL),), ())] * len(histories))
        return True

    def unfinished(self, access: Access, warp: Observer, touched: Cells) -> SimulationError | None:
        """The race with an earlier read or write, if one is not over. Nothing is remembered."""
        for mask, cells in touched:
            for history in self._look_up(cells)[1]:
                for earlier, part in history[1] + history[0]:
                    if part & mask and not earlier.known_to(warp.clock):
                        cell = self._holding(history, cells)[0]
                        return race(earlier, access, self.describe(cell, lowest(part & mask)))
        return None

    def remember_read(self, access: Access, touched: Cells) -> None:
        """Note a read of memory that nothing has written, which needs no check."""
        for mask, cells in touched:
            places, histories = self._look_up(cells)
            self._put(places, histories, [after_read(history, access, mask, None) for history in histories])

    def writers(self, touched: Cells) -> list[Access]:
        """The latest writes of these cells."""
        return [
            each
            for mask, cells in touched
            for writes, _ in self._look_up(cells)[1]
            for write, part in writes
            if part & mask
            for each, _ in write.members_in(cells)
        ]

    def forget(self, cells: Array) -> None:
        places, histories = self._look_up(cells)
        self._put(places, histories, [UNTOUCHED] * len(histories))

    def _examine(
        self, earlier: Access, access: Access, warp: Observer, overlap: int, cells: Array, unchanged: Unchanged | None
    ) -> bool:
        """Report whatever is wrong between two accesses, and say whether they are ordered."""
        ordered = True
        for member, its_cells in earlier.members_in(cells):
            harmed = partial(self._harmed, member, access, warp, overlap, its_cells, unchanged)
            if not is_ordered(Clash(member, access, warp, self.space, its_cells, harmed)):
                ordered = False
                if where := harmed():
                    warp.log.suspect(Race(race(member, access, where), member, access, where))
        return ordered

    def _harmed(
        self, earlier: Access, access: Access, warp: Observer, overlap: int, cells: Array, unchanged: Unchanged | None
    ) -> str | None:
        """Names the first byte in which the order of two accesses matters."""
        if earlier.strong and access.strong:
            return None
        read, write = (access, earlier) if earlier.writes else (earlier, access)
        some_skip = read.actor is not write.actor or read.lanes & ~write.lanes
        if not read.writes and some_skip and warp.is_thrown_away(read, write):
            self._skipped_stores.add((read.actor, write.instruction))
            return None
        # Compilers let several warps store one value to one place, and hardware keeps it. But a reader that was
        # excused above must not be one of them.
        alike = earlier.writes and earlier.unit is access.unit and earlier.strong == access.strong
        if earlier.actor is not access.actor:
            alike &= all((each.actor, each.instruction) not in self._skipped_stores for each in (earlier, access))
        harmed = (cell for cell in cells.tolist() if not (alike and unchanged and unchanged(cell, overlap)))
        return next((self.describe(cell, lowest(overlap)) for cell in harmed), None)

    @abstractmethod
    def _look_up(self, cells: Array) -> tuple[Any, list[History]]:
        """The places of these cells, and every history that is there."""

    @abstractmethod
    def _put(self, places: Any, histories: list[History], successors: list[History]) -> None:
        """Replace each of those histories by its successor."""

    @abstractmethod
    def _holding(self, history: History, cells: Array) -> Array:
        """Those of the cells that have this history."""


class PartitionedShadow(Shadow):
    """For shared and tensor memory: one history for each class of cells."""

    def __init__(self, space: str, partition: Partition, describe: Callable[[int, int], str]) -> None:
        super().__init__(space, describe)
        self._partition = partition
        self._histories = [UNTOUCHED]

    def _look_up(self, cells: Array) -> tuple[list[int], list[History]]:
        histories, known = self._histories, self._partition.settled.get(id(cells))
        classes = known[1] if known else self._partition.classes(cells)
        if len(histories) < len(parents := self._partition.parents):
            for parent in parents[len(histories) :]:
                histories.append(histories[parent])
        if len(classes) == 1:
            return classes, [histories[classes[0]]]
        found = [histories[each] for each in classes]
        return classes, found if len(found) <= _FEW else _distinct(found)

    def _put(self, places: list[int], histories: list[History], successors: list[History]) -> None:
        if len(places) == 1:
            self._histories[places[0]] = successors[0]
            return
        if len(places) != len(histories):
            after = dict(zip(map(id, histories), successors, strict=True))
            successors = [after[id(self._histories[place])] for place in places]
        for index, place in enumerate(places):
            self._histories[place] = successors[index]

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
        self._histories = _repeated(UNTOUCHED, 1)
        self._shifts = np.zeros((cells >> self._PAGE_BITS) + 1, np.int64)  # from cells to places; 0 for a new page
        self._used = 1  # so that no page's shift is 0

    def _look_up(self, cells: Array) -> tuple[Array, list[History]]:
        pages = cells >> self._PAGE_BITS
        if np.count_nonzero(shifts := self._shifts.take(pages)) < len(pages):
            self._make_room(np.unique(pages[shifts == 0]))
            shifts = self._shifts.take(pages)
        places = cells + shifts
        found = self._histories.take(places).tolist() or [UNTOUCHED]  # a TMA box beyond its tensor has no cells
        return places, found[:1] if found.count(found[0]) == len(found) else _distinct(found)

    def _put(self, places: Array, histories: list[History], successors: list[History]) -> None:
        if len(successors) > 1:
            after = dict(zip(map(id, histories), successors, strict=True))
            successors = [after[id(history)] for history in self._histories.take(places).tolist()]
        self._histories[places] = np.fromiter(successors, object, len(successors))

    def _holding(self, history: History, cells: Array) -> Array:
        return cells[[each == history for each in self._histories.take(self._look_up(cells)[0]).tolist()]]

    def _make_room(self, pages: Array) -> None:
        self._shifts[pages] = self._used + (np.arange(len(pages)) - pages << self._PAGE_BITS)
        self._used += len(pages) << self._PAGE_BITS
        if self._used > len(self._histories):
            room = _repeated(UNTOUCHED, self._used * 3 // 2 - len(self._histories))
            self._histories = np.concatenate([self._histories, room])


def _distinct(histories: list[History]) -> list[History]:
    return list(dict(zip(map(id, histories), histories, strict=True)).values())


def _repeated(history: History, count: int) -> Array:
    return np.fromiter([history], object).repeat(count)
