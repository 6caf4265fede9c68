"""A cluster's asynchronous work that has yet to finish, and the numbering of the agents that do it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable

from tcgen05.sim.races.accesses import Access
from tcgen05.sim.state.machine import Machine


class Agenda:
    def __init__(self, machine: Machine, cluster: int) -> None:
        self.machine = machine
        self.cluster = cluster
        self.new_agent = itertools.count().__next__
        self._events: list[Callable[[], None]] = []
        self._queues: list[Hashable] = []  # of each event

    def later(self, access: Access, finish: Callable[[], None], after: Hashable = None) -> None:
        """Finish what `access` began once no warp can run. Events that share `after` keep their order."""
        machine, started = self.machine, self.machine.steps

        def event() -> None:
            machine.timeline.flight(access.actor, access.instruction, started, machine.steps)
            finish()

        action = event if machine.timeline.is_wanted else finish
        self._events.append(action)
        self._queues.append(action if after is None else after)

    def finish_one(self) -> bool:
        """Say whether there was anything to finish."""
        if not self._events:
            return False
        first = self._queues.index(self.machine.choose(self._queues))
        del self._queues[first]
        self._events.pop(first)()
        return True
