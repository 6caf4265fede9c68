"""A role's way round a ring: the waits as it takes each stage, and the fences and arrivals as it releases one."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import cutlass
from cutlass import Uint32

import tcgen05
import tmem
from descriptors import DescriptorError
from tcgen05 import mma
from tcgen05.pipeline.agents import Agent, CpAsync, Mma, Threads, Tma
from tcgen05.pipeline.ring import Ring, Signal, leads
from tcgen05.pipeline.roles import WARPGROUP
from tcgen05.pipeline.tracing.stage import Stage
from tcgen05.ptx import Mbarrier, Variable, cp_async, loop, memory, threads, tma

if TYPE_CHECKING:
    from tcgen05.pipeline.tracing.running import Running


class Place:
    """Where one role is on one side of a ring."""

    def __init__(self, running: "Running", ring: Ring, agent: Agent, producing: bool) -> None:
        self.running, self.ring, self.agent, self.producing = running, ring, agent, producing
        self.loads = list(ring._filled_by(agent)) if producing and isinstance(agent, Tma) else []
        self.releases_by_arrival = not isinstance(agent, Mma | Tma)
        self.stages: list[Stage] = []
        self.entered: list[Stage] = []  # those whose `with` blocks are open
        self._has_released = self._has_turn = False
        self._fills = producing or not ring.producers  # whoever waits for stages to be empty
        self._awaited = ring._empty() if self._fills else ring._full()
        self._touches_tmem = isinstance(agent, Mma | Threads) and (ring._has_mma or self._may_guard_columns())
        # On a fresh barrier parity 1 passes at once, so the first lap finds every stage empty.
        self._index, self._parity = Variable(Uint32(0)), Variable(Uint32(int(self._fills)))
        self._taken = [Variable(Uint32(0)) for _ in range(2)]
        self._seat = ring.consumers.index(agent) if ring._in_turn and not producing else None
        self._turn_parity = Variable(Uint32(int(self._seat == 0)))

    def barrier(self, name: str, index: Any) -> Mbarrier:
        return self.running.shared.barrier(f"{self.ring.name}.{name}", index)

    def take(self) -> Stage:
        if len(self.entered) >= self.ring.stages:
            raise DescriptorError(
                f"{self.agent.role} holds all {self.ring.stages} stages of {self.ring}, so it would wait here for "
                "itself: end a `with` block first, or add a stage"
            )
        with self.turn() if self._seat is not None and not self._has_turn else nullcontext():
            index = self._wait()
        self._taken[1].value, self._taken[0].value = self._taken[0].value, index
        if self._touches_tmem:
            tcgen05.fence_after_thread_sync()  # orders the MMAs, loads and stores that follow after the wait
        if self.producing and isinstance(self.agent, Tma):
            nbytes, counts_here = self.ring._expected_bytes(self.agent), self._receives(self.ring._full())
            self.barrier("full", index).arrive_expecting(nbytes, when=counts_here)
        self.stages.append(Stage(self, index))
        return self.stages[-1]

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Each consumer hands the next its place in the ring, so none has to know how many stages another took."""
        if self._seat is None or self._has_turn:
            raise DescriptorError(f"a turn at {self.ring} is for consumers declared with InTurn, one turn at a time")
        following, places = (self._seat + 1) % len(self.ring.consumers), f"{self.ring.name}.places"
        self.barrier("turn", self._seat).wait(self._turn_parity.value)
        self._turn_parity.value ^= 1
        (place,) = memory.load_shared(self.running.shared.address(places, self._seat))
        place = threads.shuffle(place, 0)  # tells the assembler that every lane has the same
        self._index.value, self._parity.value, self._has_turn = place // 2, place % 2, True
        yield
        self._has_turn, place = False, self._index.value * 2 + self._parity.value
        writes = self.agent.role.thread_index() == 0
        memory.store_shared(self.running.shared.address(places, following), [place], when=writes)
        threads.sync_warp()
        self.barrier("turn", following).arrive()

    def taken(self, ago: int) -> Stage:
        if ago not in range(min(2, self.ring.stages)):
            raise DescriptorError(f"ago is {ago}, but a role can hold 0, or 1 in a ring of several stages: use those")
        return Stage(self, self._taken[ago].value)

    def release(self, index: Any, when: Any = True) -> None:
        self._has_released = True
        agent, signal = self.agent, self.ring._full() if self.producing else self.ring._empty()
        barrier = self.barrier("full" if self.producing else "empty", index)
        whole_cluster = signal.span == self.ring.pipeline.cluster
        first = 0 if whole_cluster else self.running.rank // signal.span * signal.span
        if isinstance(agent, Mma):
            alone = signal.span == 1 or signal.first_only
            mask = None if alone else Uint32((1 << signal.span) - 1) << first
            mma.commit(barrier, cta_group=self.ring.pipeline.cta_group, multicast=mask)
        elif not (self.producing and isinstance(agent, Tma)):  # its copies complete the barrier by themselves
            self._complete_accesses(barrier)
            if signal.span == 1:
                barrier.arrive(when=when)
            for rank in range(1 if signal.first_only else signal.span) if signal.span > 1 else ():
                barrier.arrive_at(first + rank, when=when, cluster_scope=signal.remote_stores)

    def finish(self) -> None:
        """At the end of the role: refuse what would leave the other side waiting, and outlast late arrivals."""
        role, verb = self.agent.role, "produce" if self.producing else "consume"
        if not self.stages:
            how = "`indices` of the DynamicScheduler" if self.ring.name.startswith("schedule.") else f"`{verb}`"
            raise DescriptorError(f"{self.ring} counts on {role}, which never calls {how}: call it, or drop the role")
        if not self._has_released and not (self.producing and isinstance(self.agent, Tma)):
            raise DescriptorError(
                f"{self.stages[0]._line}: {role} never releases a stage of {self.ring}: write `with ring.{verb}()`"
            )
        for stage in self.stages:
            stage._check_loaded()
        # Commits, and other CTAs' arrivals, must not land in the memory of a CTA that has exited.
        if self._fills and (self._awaited.span > 1 or any(isinstance(agent, Mma) for agent in self.ring.consumers)):
            for _ in loop(0, self.ring.stages):
                self._wait()

    def _wait(self) -> Any:
        index, parity, depth = self._index.value, self._parity.value, self.ring.stages
        if depth == 1:
            index, self._parity.value = 0, parity ^ 1
        elif depth == 2:  # the same in fewer instructions
            self._index.value, self._parity.value = index ^ 1, parity ^ index
        else:
            wraps = index == depth - 1
            self._index.value = cutlass.select_(wraps, Uint32(0), index + 1)
            self._parity.value = parity ^ Uint32(wraps)
        barrier, signal = self.barrier("empty" if self._fills else "full", index), self._awaited
        barrier.wait(parity, cluster_scope=signal.remote_stores, when=self._receives(signal))
        return index

    def _may_guard_columns(self) -> bool:
        """A ring with no items may stand for columns that the kernel's author placed."""
        if self.ring.holds:
            return self.ring.holds != self.ring._in_shared
        return self.running.columns is not None and self.agent.role.warps % WARPGROUP == 0

    def _receives(self, signal: Signal) -> Any:
        return True if not signal.first_only or leads(self.agent.role) else self.running.rank % signal.span == 0

    def _complete_accesses(self, barrier: Mbarrier) -> None:
        """Order all that the warp has done to a stage before its one arrival."""
        ring = self.ring
        if isinstance(self.agent, Tma):
            tma.commit_stores()
            tma.wait_stores(read_only=True)
        if isinstance(self.agent, CpAsync):
            cp_async.hold_until_done(barrier)
            threads.sync_warp()
        if not isinstance(self.agent, Threads):
            return
        if self._touches_tmem:
            tmem.wait_load()
            tmem.wait_store()
            tcgen05.fence_before_thread_sync()
        others = ring.consumers if self.producing else ring.producers
        if (ring._in_shared or not ring.holds) and not all(isinstance(agent, Threads) for agent in others):
            tma.fence_shared_writes()  # TMA and the tensor cores reach shared memory by another path than threads
        threads.sync_warp()
