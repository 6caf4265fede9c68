"""A CTA: its memories, its barriers and its pool of registers."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import NamedTuple

from tcgen05.sim.findings import Site
from tcgen05.sim.lanes import Dim3
from tcgen05.sim.races.accesses import Access, Actor
from tcgen05.sim.races.clocks import Clock
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.queues import Warpgroup
from tcgen05.sim.state.agenda import Agenda
from tcgen05.sim.state.barriers import NamedBarriers
from tcgen05.sim.state.lifetime import Lifetime
from tcgen05.sim.state.mbarrier import Home
from tcgen05.sim.state.mbarrier_table import MbarrierTable
from tcgen05.sim.state.memory import SharedMemory
from tcgen05.sim.state.multiprocessors import Placement
from tcgen05.sim.state.tensor_memory import TensorMemory


class MapAcquire(NamedTuple):
    """A `fence.proxy.tensormap::generic.acquire` of one address."""

    fence: Access
    clock: Clock
    beyond_cta: bool


class Cta:
    def __init__(self, agenda: Agenda, rank: int, index: Dim3, placement: Placement) -> None:
        launch = agenda.machine.launch
        self._machine, self._placement = agenda.machine, placement
        self.rank = rank
        self.index = index
        self.actors = [Actor(agenda.cluster, index, number, agenda.new_agent()) for number in range(launch.warps)]
        self.life = Lifetime(self.actors)
        self.shared = SharedMemory(launch, index, agenda.machine.shared_partition)
        self.warpgroups: dict[int, Warpgroup] = {}
        self.mbarriers = MbarrierTable(Home(index, rank, agenda, self.warpgroups), self.shared, self.life)
        self.barriers = NamedBarriers(self.life)
        self.free_registers = 0  # per lane, given back by setmaxnreg
        self.register_budgets: list[list[tuple[int, Site]]] = [[] for _ in self.actors]  # each warp's setmaxnregs
        self.failed_cancel: Access | None = None  # the write of the first answer that no cluster is left
        self.map_acquires: dict[int, dict[Actor, deque[MapAcquire]]] = {}  # the latest, by the map's address
        self.maps_cached: dict[int, bytes] = {}  # what each writable tensor map held when it was last used

    @cached_property
    def tensor_memory(self) -> TensorMemory:
        return TensorMemory(
            self.index,
            self._machine.tensor_partition,
            self._machine.launch.names,
            self._placement.multiprocessors[self.rank],
            self._placement.neighbours,
        )

    @property
    def has_used_tensor_memory(self) -> bool:
        return "tensor_memory" in vars(self)

    def retire(self, warp: Observer, registers: int) -> None:
        self.free_registers += registers
        self.life.retire(warp)
        self.barriers.recount()
        if not self.life.live_warps:
            self._check_budgets()
            if self.has_used_tensor_memory:
                self.tensor_memory.check_all_freed(warp)

    def _check_budgets(self) -> None:
        for first in range(0, len(self.actors), Warpgroup.SIZE):
            group = self.register_budgets[first : first + Warpgroup.SIZE]
            if len({tuple(count for count, _ in budgets) for budgets in group}) > 1:
                message = "the ISA asks that all four warps of a warpgroup set the same registers with setmaxnreg"
                sites = {budgets[-1][0]: budgets[-1][1] for budgets in group if budgets}
                self._machine.log.warn("launch", message, *sites.values())
