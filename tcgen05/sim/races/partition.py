"""Cells that every access so far has taken or left together form a class, and need only one history between them.

A kernel's accesses to shared and tensor memory repeat a few patterns, so a tile of thousands of cells soon settles
into a handful of classes. A launch's CTAs share one partition.
"""

from __future__ import annotations

import numpy as np

from tcgen05.sim.lanes import Array

_MAX_PATTERNS = 1 << 14


class Partition:
    def __init__(self, cells: int) -> None:
        self.class_of = np.zeros(cells, np.intp)
        self.parents = [0]  # the class that each was split from
        self._sizes = np.zeros(cells + 1, np.intp)
        self._sizes[0] = cells
        # By the array's identity: the array, which keeps that valid; its classes; and how many classes there were.
        self._patterns: dict[int, tuple[Array, list[int], int]] = {}

    def classes(self, cells: Array) -> list[int]:
        """The classes that make up exactly these cells. It is quick for an array that has been passed before."""
        known = self._patterns.get(id(cells))
        if known and known[2] == len(self.parents):
            return known[1]
        if not known:
            self._split_off(cells)
            if len(self._patterns) > _MAX_PATTERNS:
                self._patterns.clear()
        classes = np.bincount(self.class_of[cells]).nonzero()[0].tolist()
        self._patterns[id(cells)] = (cells, classes, len(self.parents))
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
