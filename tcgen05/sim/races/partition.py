"""Cells that every access so far has taken or left together form a class, and need only one history between them.

A kernel's accesses to shared and tensor memory repeat a few patterns, so a tile of thousands of cells soon settles
into a handful of classes. A launch's CTAs share one partition.
"""

from __future__ import annotations

import numpy as np

from tcgen05.sim.lanes import Array, picker

_MAX_PATTERNS = 1 << 14


class Classes:
    """The classes that make up exactly some cells."""

    __slots__ = ("numbers", "pick")

    def __init__(self, numbers: list[int]) -> None:
        self.numbers, self.pick = numbers, picker(numbers)


class Partition:
    def __init__(self, cells: int) -> None:
        self.class_of = np.zeros(cells, np.intp)
        self.parents = [0]  # the class that each was split from
        self._sizes = np.zeros(cells + 1, np.intp)
        self._sizes[0] = cells
        # By an array's identity, which keeping the array holds valid: all that have been met, and the classes of those
        # that have been met since the last split.
        self._patterns: dict[int, Array] = {}
        self.settled: dict[int, Classes] = {}

    def classes(self, cells: Array) -> Classes:
        """It is quick for an array that has been passed before."""
        if known := self.settled.get(id(cells)):
            return known
        if id(cells) not in self._patterns:
            if len(self._patterns) > _MAX_PATTERNS:
                self._patterns, self.settled = {}, {}
            self._split_off(cells)
            self._patterns[id(cells)] = cells
        classes = self.settled[id(cells)] = Classes(np.bincount(self.class_of[cells]).nonzero()[0].tolist())
        return classes

    def _split_off(self, cells: Array) -> None:
        taken = np.zeros(len(self.class_of), bool)  # a pattern may name a cell twice
        taken[cells] = True
        before = self.class_of[taken]
        counts = np.bincount(before)
        (cut,) = ((counts > 0) & (counts < self._sizes[: len(counts)])).nonzero()
        if len(cut):
            renamed = np.arange(len(counts))
            renamed[cut] = new = len(self.parents) + np.arange(len(cut))
            self.class_of[taken] = renamed[before]
            self._sizes[new] = counts[cut]
            self._sizes[cut] -= counts[cut]
            self.parents += cut.tolist()
            self.settled = {}
