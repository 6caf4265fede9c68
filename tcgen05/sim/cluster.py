"""A cluster and its CTAs: the scheduler of their warps, and the rules of their lifetimes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from . import paths
from .barriers import ClusterBarrier, NamedBarriers
from .clocks import Clock
from .executor import run_path
from .findings import SimulationError
from .hazards import Access, Unit
from .mbarrier_table import MbarrierTable
from .memory import OFFSET_MASK, RANK_SHIFT, SharedMemory
from .paths import Path
from .queues import Warpgroup
from .tensor_memory import TensorMemory
from .warp import Warp

if TYPE_CHECKING:
    from .launch import Dim3
    from .machine import Machine

_QUANTA = (3, 17, 80, 300, 600)  # instructions that a warp runs before another gets a turn


class Cluster:
    def __init__(self, machine: Machine, number: int) -> None:
        self.machine = machine
        self.number = number
        self.new_agent = itertools.count().__next__
        self.previous_grid = self.new_agent()  # whose one tick griddepcontrol.wait waits for
        self.polls_global_memory = False
        self._events: list[tuple[Hashable, Callable[[], None]]] = []
        x, y, z = machine.launch.first_cta(number)
        nx, ny, nz = machine.launch.cluster
        offsets = itertools.product(range(nz), range(ny), range(nx))
        self.ctas = [Cta(self, rank, (x + dx, y + dy, z + dz)) for rank, (dz, dy, dx) in enumerate(offsets)]
        self.warps = [warp for cta in self.ctas for warp in cta.warps]
        self.barrier = ClusterBarrier(self)
        for warp in self.warps:
            machine.launch.start_registers(warp)
            warp.paths.append(Path(warp, 0, warp.alive))

    def later(self, event: Callable[[], None], after: Hashable = None) -> None:
        """Finish some asynchronous work once no warp can run. Events that share `after` keep their order."""
        self._events.append((event if after is None else after, event))

    def run(self) -> bool:
        """Run until nothing more can happen here, and say whether every warp has ended."""
        machine, random = self.machine, self.machine.random
        while True:
            if ready := self._ready():
                path, start = random.choice(ready), machine.steps
                executed = run_path(path, random.choice(_QUANTA))
                machine.steps += executed
                path.waiting_since = machine.steps
                machine.timeline.ran(path.warp, start)
                machine.heartbeat()
                machine.watchdog.check(machine.steps, path, self.warps)
            elif self._events:
                queue = random.choice(self._events)[0]
                self._events.pop(next(i for i, (key, _) in enumerate(self._events) if key == queue))[1]()
            else:
                return not self.warps

    def close(self) -> None:
        """Free the CTAs' memories now. They are in reference cycles, so the collector might take its time."""
        for cta in self.ctas:
            vars(cta).clear()

    def can_run(self) -> bool:
        return bool(self._ready())

    def _ready(self) -> list[Path]:
        every_path = (path for warp in self.warps for path in warp.paths)
        return [path for path in every_path if not path.missing and (path.wait is None or path.wait.ready())]

    def wake_pollers(self) -> int:
        """Let every spinning warp look once more: it may be polling several things, or be about to time out."""
        woken = 0
        for path in (path for warp in self.warps for path in warp.paths):
            if path.wait and path.wait.is_poll:
                path.wait = replace(path.wait, ready=lambda: True)
                woken += 1
        return woken

    def release_a_join(self) -> bool:
        for warp in self.warps:
            if warp.joins:
                paths.leave_join(warp, warp.joins[0])
                return True
        return False

    def cta_at(self, warp: Warp, address: int) -> tuple[Cta, int]:
        """The CTA that a shared::cluster address lies in, and the offset there."""
        rank = address >> RANK_SHIFT
        if not 0 <= rank < len(self.ctas):
            message = f"the shared address {address:#x} is in CTA rank {rank}, but the cluster has {len(self.ctas)}"
            raise warp.error("cluster" if 0 <= rank < 16 and warp.launch.explicit_cluster else "out-of-bounds", message)
        return self.ctas[rank], address & OFFSET_MASK

    def ctas_in(self, warp: Warp, mask: int) -> list[Cta]:
        if not 0 < mask < 1 << len(self.ctas):
            raise warp.error("cluster", f"the multicast mask {mask:#b} must select from {len(self.ctas)} CTAs")
        return [cta for cta in self.ctas if mask >> cta.rank & 1]


class Cta:
    def __init__(self, cluster: Cluster, rank: int, index: Dim3) -> None:
        launch = cluster.machine.launch
        self.cluster = cluster
        self.rank = rank
        self.index = index
        self.shared = SharedMemory(launch.target.shared_start, launch.shared_end, index)
        self.mbarriers = MbarrierTable(self)
        self.barriers = NamedBarriers(self)
        self.warps = [Warp(self, number) for number in range(launch.warps)]
        self.live_warps = launch.warps
        self.free_registers = 0  # per lane, given back by setmaxnreg
        self.warpgroups: dict[int, Warpgroup] = {}
        self.cancel_has_failed = False
        self.must_outlive: dict[Hashable, Access] = {}  # accesses to this CTA that its exit has to follow
        self._at_exit = Clock(cluster.number)
        self._last_exit: Access | None = None

    @cached_property
    def tensor_memory(self) -> TensorMemory:
        return TensorMemory(self)

    @property
    def peer(self) -> Cta:
        return self.cluster.ctas[self.rank ^ 1]

    def has_started_for(self, warp: Warp) -> bool:
        return any(warp.clock.knows(self.cluster.number, other.actor.agent, 1) for other in self.warps)

    def visit(self, warp: Warp) -> None:
        """`warp` is about to use this CTA's memory, so this CTA must be running."""
        if warp.cta is self:
            return
        if self._last_exit and not self.live_warps:
            raise self._outlived(warp.access(True), self._last_exit)
        if not self.has_started_for(warp):
            message = f"CTA {self.index} is accessed before it is known to have started: pass a cluster barrier first"
            raise warp.error("cluster", message)
        self.must_outlive[warp.actor] = warp.access(True)

    def retire(self, warp: Warp) -> None:
        """The last lanes of `warp` have ended."""
        cluster = self.cluster
        cluster.warps.remove(warp)
        cluster.machine.work.note_result()
        cluster.machine.progress += 1
        self.live_warps -= 1
        self.free_registers += warp.register_budget
        self._at_exit.join(warp.clock)
        self._last_exit = warp.access(False)
        warp.registers = []
        self.barriers.without(warp)
        cluster.barrier.without(warp)
        if not self.live_warps:
            self._check_exit(warp, self._last_exit)

    def _check_exit(self, warp: Warp, exit_: Access) -> None:
        for access in self.must_outlive.values():
            if access.known_to(self._at_exit):
                continue
            if access.unit is Unit.BULK_STORE:  # a GB300 finishes the read all the same
                message = "the CTA ends while a bulk store may still be reading its shared memory: wait for its group"
                warp.machine.warn("race", message, access.actor, access.instruction, ())
            elif access.unit is Unit.THREAD or access.actor.cta != self.index or not access.writes:
                raise self._outlived(access, exit_)
            else:
                message = "the CTA ends while a copy may still be writing its shared memory: wait on its mbarrier"
                raise warp.error("race", message, access.site())
        if "tensor_memory" in vars(self):
            self.tensor_memory.check_all_freed(warp)

    def _outlived(self, access: Access, exit_: Access) -> SimulationError:
        message = f"CTA {self.index} may end while another CTA still uses it: pass a cluster barrier before exit"
        return SimulationError("cluster", message, access.site("uses the CTA"), exit_.site("ends the CTA"))
