"""Shadow memory: checks each access against the history of its cells, and then adds it to that."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from operator import is_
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
from tcgen05.sim.races.partition import Classes, Partition

_FEW = 4  # histories, among which it does not pay to look for repeats
_MIN_ROOM = 4096  # for the histories of a buffer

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
    def _look_up(self, cells: Array) -> tuple[Any, Sequence[History]]:
        """The places of these cells, and every history that is there."""

    @abstractmethod
    def _put(self, places: Any, histories: Sequence[History], successors: list[History]) -> None:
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

    def _look_up(self, cells: Array) -> tuple[Classes, Sequence[History]]:
        histories, partition = self._histories, self._partition
        classes = partition.settled.get(id(cells)) or partition.classes(cells)
        while len(histories) < len(partition.parents):
            histories.append(histories[partition.parents[len(histories)]])
        found = classes.pick(histories)
        return classes, found if len(found) <= _FEW else _distinct(found)

    def _put(self, places: Classes, histories: Sequence[History], successors: list[History]) -> None:
        mine = self._histories
        if len(successors) == 1:
            for place in places.numbers:
                mine[place] = successors[0]
        elif len(successors) == len(places.numbers):
            for index, place in enumerate(places.numbers):
                mine[place] = successors[index]
        else:
            after = dict(zip(map(id, histories), successors, strict=True))
            for place in places.numbers:
                mine[place] = after[id(mine[place])]

    def _holding(self, history: History, cells: Array) -> Array:
        classes = self._partition.classes(cells).numbers
        if len(classes) == 1:
            return cells
        wanted = np.zeros(len(self._histories), bool)
        wanted[[each for each in classes if self._histories[each] is history]] = True
        return cells[wanted[self._partition.class_of[cells]]]


class NumberedShadow(Shadow):
    """For global memory: each cell has the number of its history. Pages that no kernel touches take no room."""

    _CELLS_A_HISTORY = 256  # so many histories are left to gather, since a collection looks at every cell

    def __init__(self, space: str, cells: int, describe: Callable[[int, int], str]) -> None:
        super().__init__(space, describe)
        self._numbers, self._histories = np.zeros(cells, np.int32), [UNTOUCHED]
        self._room = self._least_room = max(_MIN_ROOM, cells // self._CELLS_A_HISTORY)

    def _look_up(self, cells: Array) -> tuple[Array, Sequence[History]]:
        numbers = self._numbers[cells]
        if not np.count_nonzero(numbers):
            return cells, (UNTOUCHED,)
        found = [self._histories[number] for number in dict.fromkeys(numbers.tolist())]
        return cells, found[:1] if found.count(found[0]) == len(found) else _distinct(found)

    def _put(self, places: Array, histories: Sequence[History], successors: list[History]) -> None:
        mine, first = self._histories, len(self._histories)
        if len(successors) == 1:
            self._numbers[places] = first
        else:
            after = {id(history): number for number, history in enumerate(histories, first)}
            self._numbers[places] = [after[id(mine[number])] for number in self._numbers.take(places).tolist()]
        mine += successors
        if len(mine) > self._room:
            self._collect()

    def _holding(self, history: History, cells: Array) -> Array:
        return cells[[self._histories[number] == history for number in self._numbers.take(cells).tolist()]]

    def _collect(self) -> None:
        """Drop the histories that no cell has any more."""
        touched, is_kept = np.flatnonzero(self._numbers), np.zeros(len(self._histories), bool)
        is_kept[0] = is_kept[self._numbers[touched]] = True
        self._numbers[touched] = (np.cumsum(is_kept, dtype=np.int32) - 1)[self._numbers[touched]]
        self._histories = list(itertools.compress(self._histories, is_kept.tolist()))
        self._room = len(self._histories) + max(self._least_room, len(self._histories), len(touched) // 16)


def _distinct(histories: Sequence[History]) -> Sequence[History]:
    if all(map(is_, histories, itertools.repeat(histories[0]))):
        return histories[:1]
    return list(dict(zip(map(id, histories), histories, strict=True)).values())
