"""What a launch's clusters share: global memory, the order in which they start, and the record of the run."""

from __future__ import annotations

import math
import random
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, TypeVar

from tcgen05.sim.lanes import Array
from tcgen05.sim.numerics.tensor_core import Numerics
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.log import Log
from tcgen05.sim.races.partition import Partition
from tcgen05.sim.state.global_memory import GlobalMemory
from tcgen05.sim.state.launch import Launch
from tcgen05.sim.state.memory import shared_cells
from tcgen05.sim.state.multiprocessors import Multiprocessors
from tcgen05.sim.state.tally import Tally
from tcgen05.sim.state.tensor_memory import CELLS
from tcgen05.sim.state.timeline import Timeline
from tcgen05.sim.state.work import WorkMeter

T = TypeVar("T")


class Machine:
    def __init__(
        self, launch: Launch, memory: GlobalMemory, seed: int, numerics: Numerics, timeline: Timeline, log: Log
    ) -> None:
        self.launch = launch
        self.memory = memory
        self.random = random.Random(seed)
        self.numerics = numerics
        self.timeline = timeline
        self.log = log
        self.work = WorkMeter()
        self.tally: Tally = defaultdict(int)
        self.multiprocessors = Multiprocessors(launch)
        self.shared_partition, self.tensor_partition = Partition(shared_cells(launch.shared_end)), Partition(CELLS)
        self.constant_maps: dict[int, Any] = {}  # tensor maps that the kernel cannot change, decoded, by address
        self.parameters_read: dict[Instruction, list[Array]] = {}  # what each load of a parameter gives
        self.steps = 0
        self.progress = 0  # changes whenever something happens that a spinning warp could be waiting for
        self.total = math.prod(launch.clusters)
        self.clusters_done = 0
        # A real GPU starts its first wave at once, in no set order; only later clusters can be cancelled.
        first_wave = list(range(min(self.total, launch.resident_clusters, self.random.randint(2, 4))))
        self.random.shuffle(first_wave)
        self._first_wave = first_wave
        self._unlaunched = deque(range(len(first_wave), self.total))

    def choose(self, options: Sequence[T]) -> T:
        """What `random.choice` would, in a third of the time."""
        count = len(options)
        while (index := self.random.getrandbits(count.bit_length())) >= count:
            pass
        return options[index]

    @property
    def clusters_waiting(self) -> int:
        return len(self._first_wave) + len(self._unlaunched)

    def next_cluster(self) -> int:
        return self._first_wave.pop() if self._first_wave else self._unlaunched.popleft()

    def cancel_a_cluster(self) -> int | None:
        """Cluster launch control: hand a cluster that has not started over to the one that asks."""
        # Failing for good while work remains is allowed too, and lets other clusters have some.
        if not self._unlaunched or (self._first_wave and self.random.random() < 0.25):
            return None
        self.clusters_done += 1
        return self._unlaunched.popleft() if self.random.random() < 0.5 else self._unlaunched.pop()

    def share_done(self) -> float:
        """By clusters; but a persistent kernel has few, so within each, by the memory that has been covered."""
        return min(
            max(self.clusters_done / self.total, self.work.coverage), (self.clusters_done + 1) / self.total, 0.99
        )
