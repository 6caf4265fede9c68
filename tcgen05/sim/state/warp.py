"""A warp, which is what an instruction works on: its registers and knowledge, its queues, and the way to the rest."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any

from tcgen05.sim.lanes import WARP_SIZE, common_value
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.accesses import Unit
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.queues import Queue
from tcgen05.sim.state.cluster import Cluster
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.memory import Memory, poisoned
from tcgen05.sim.state.registers import RegisterFile

_MAX_POLLS = 4096  # a warp that looks at more places than this is working, not spinning


class Warp(Observer, RegisterFile):
    def __init__(self, cluster: Cluster, cta: Cta, index: int, first: Instruction) -> None:
        launched = (1 << min(WARP_SIZE, cluster.machine.launch.threads - index * WARP_SIZE)) - 1
        Observer.__init__(self, cta.actors[index], first, launched, cluster.machine.log, cluster.agenda.new_agent)
        RegisterFile.__init__(self)
        self.machine = cluster.machine
        self.launch = cluster.machine.launch
        self.cluster = cluster
        self.cta = cta
        self.index = index
        self.tally = cluster.machine.tally
        self.register_budget = self.launch.registers_per_thread
        self.queues: dict[tuple[Unit, Hashable], Queue] = {}
        self.bulk_queues: dict[tuple[int, str], Queue] = {}
        self.since_wgmma_fence: dict[Any, None] | None = None  # what has used a wgmma's registers since, in order
        self.polls: dict[object, object] = {}  # what each poll saw last, to notice a spin

    @property
    def peer(self) -> Cta:
        """The other CTA of the pair."""
        return self.cluster.ctas[self.cta.rank ^ 1]

    @cached_property
    def local(self) -> Memory:
        return Memory(*poisoned(self.launch.local_bytes * WARP_SIZE))

    def turns(self, mask: int, *slots: int) -> Iterable[tuple[int, int]]:
        """As `lane_groups`, with each group in turn as the lanes that execute."""
        if not mask & (mask - 1):
            return [(mask.bit_length() - 1, mask)]
        for slot in slots:
            if common_value(self.registers[slot].tobytes()) is None:
                break
        else:
            return [((mask & -mask).bit_length() - 1, mask)]
        groups = self.lane_groups(mask, *slots)
        return groups if len(groups) == 1 else self._in_turn(groups, mask)

    def _in_turn(self, groups: list[tuple[int, int]], mask: int) -> Iterator[tuple[int, int]]:
        for group in groups:
            self.lanes = group[1]
            yield group
        self.lanes = mask

    def is_spinning(self, subject: object, seen: object) -> bool:
        """Whether this instruction saw just the same the last time that it polled `subject`."""
        key = (self.instruction, subject)
        if self.polls.get(key) == seen:
            return True
        if len(self.polls) > _MAX_POLLS:
            self.polls.clear()
        self.polls[key] = seen
        self.machine.progress += 1
        return False

    def queue(self, unit: Unit, owner: Hashable = None) -> Queue:
        """The warp's queue for a unit. Where each thread has its own, `owner` says which."""
        if (queue := self.queues.get((unit, owner))) is None:
            queue = self.queues[unit, owner] = Queue(unit, self.cluster.agenda.new_agent())
        return queue

    def bulk_queue(self, lane: int, stage: str) -> Queue:
        """A thread's bulk groups are waited for in two stages: "read", and then "write"."""
        if (queue := self.bulk_queues.get((lane, stage))) is None:
            queue = self.bulk_queues[lane, stage] = Queue(Unit.BULK_STORE, self.cluster.agenda.new_agent())
            self.by_lane.mark_single(queue.agent)
        return queue

    def complete(self, agent: int, tick: int) -> None:
        """A wait has ended: the queue's work up to `tick` is done, and its registers can be read."""
        self.clock.learn(agent, tick)
        for loan in self.loans and [
            loan for loan in self.loans if loan.source.agent == agent and loan.source.tick <= tick
        ]:
            self.settle(loan)
            self.loans.remove(loan)

    def require_registers(self, count: int) -> None:
        """The current instruction holds this many at once, so none of them can be spilled."""
        if count >= self.register_budget:
            message = f"it holds {count} registers at once, but each thread of this warp has {self.register_budget}"
            raise self.error("launch", f"{message}: check .maxnreg, .minnctapersm and setmaxnreg")

    def retire(self) -> None:
        """The last lanes have ended."""
        self.registers = []
        self.machine.work.note_result()
        self.machine.progress += 1
        self.cluster.barrier.without(self)
        self.cta.retire(self, self.register_budget)
