"""A CTA: its memories, its barriers and its pool of registers."""

from __future__ import annotations

from functools import cached_property

from tcgen05.sim.lanes import Dim3
from tcgen05.sim.races.accesses import Actor
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.queues import Warpgroup
from tcgen05.sim.state.agenda import Agenda
from tcgen05.sim.state.barriers import NamedBarriers
from tcgen05.sim.state.lifetime import Lifetime
from tcgen05.sim.state.mbarrier import Home
from tcgen05.sim.state.mbarrier_table import MbarrierTable
from tcgen05.sim.state.memory import SharedMemory
from tcgen05.sim.state.tensor_memory import TensorMemory


class Cta:
    def __init__(self, agenda: Agenda, rank: int, index: Dim3) -> None:
        launch = agenda.machine.launch
        self._machine = agenda.machine
        self.rank = rank
        self.index = index
        self.actors = [Actor(agenda.cluster, index, number, agenda.new_agent()) for number in range(launch.warps)]
        self.life = Lifetime(self.actors)
        self.shared = SharedMemory(
            launch.target.shared_start, launch.shared_end, index, agenda.machine.shared_partition
        )
        self.warpgroups: dict[int, Warpgroup] = {}
        self.mbarriers = MbarrierTable(Home(index, rank, agenda, self.warpgroups), self.shared, self.life)
        self.barriers = NamedBarriers(self.life)
        self.free_registers = 0  # per lane, given back by setmaxnreg
        self.cancel_has_failed = False

    @cached_property
    def tensor_memory(self) -> TensorMemory:
        return TensorMemory(self.index, self._machine.tensor_partition)

    def retire(self, warp: Observer, registers: int) -> None:
        self.free_registers += registers
        self.life.retire(warp)
        self.barriers.recount()
        if not self.life.live_warps and "tensor_memory" in vars(self):
            self.tensor_memory.check_all_freed(warp)
