"""Which multiprocessors the running CTAs are on. It matters only to tensor memory, which those on one must share."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tcgen05.sim.state.launch import Launch


@dataclass
class Multiprocessor:
    columns: int = 0  # of tensor memory, with a bit for each that some CTA holds


class Placement(NamedTuple):
    """Where a cluster runs."""

    group: int
    multiprocessors: list[Multiprocessor]  # by rank
    neighbours: int  # the CTAs that a GPU would already have started on each of those


class Multiprocessors:
    """They are dealt out in groups of a cluster's size, and the emptiest group takes the next cluster."""

    def __init__(self, launch: Launch) -> None:
        self._size, self._depth = math.prod(launch.cluster), launch.ctas_per_multiprocessor
        self._count = max(1, launch.multiprocessors // self._size)
        self._groups: dict[int, list[Multiprocessor]] = {}
        self._running: Counter[int] = Counter()

    def place(self, cluster: int) -> Placement:
        group = next((n for n in range(self._count) if not self._running[n]), None)
        group = min(range(self._count), key=self._running.__getitem__) if group is None else group
        self._running[group] += 1
        members = self._groups.setdefault(group, [Multiprocessor() for _ in range(self._size)])
        return Placement(group, members, cluster // self._count % self._depth)

    def leave(self, placement: Placement) -> None:
        self._running[placement.group] -= 1
        if not self._running[placement.group]:
            del self._groups[placement.group]
