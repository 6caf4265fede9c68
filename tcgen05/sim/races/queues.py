"""In-order queues of asynchronous work.

An asynchronous instruction moves its data at once, but the access counts as unfinished until a wait or an mbarrier
tells a warp otherwise. Anything that could tell the difference is therefore reported as a race.
"""

from __future__ import annotations

from collections import deque

from tcgen05.sim.races.accesses import Access, Unit
from tcgen05.sim.races.observer import Observer

_MAX_GROUPS = 256  # older groups than these are long past any wait_group's reach


class Queue:
    def __init__(self, unit: Unit, agent: int) -> None:
        self.unit = unit
        self.agent = agent
        self.issued = 0
        self.last: Access | None = None
        self._groups: deque[tuple[int, int]] = deque(maxlen=_MAX_GROUPS)  # the lanes that committed, and `issued`

    def issue(self, warp: Observer, writes: bool) -> Access:
        self.issued += 1
        self.last = Access(
            warp.actor, warp.instruction, warp.lanes, warp.tick, writes, self.unit, self.agent, self.issued
        )
        return self.last

    def access(self, warp: Observer, writes: bool) -> Access:
        """Another access by the operation that was issued last."""
        return warp.access_by(self.unit, self.agent, self.issued, writes)

    def commit(self, lanes: int) -> None:
        self._groups.append((lanes, self.issued))

    def finished_leaving(self, pending: int, lanes: int) -> int:
        """The tick that is complete once at most `pending` of the groups that `lanes` committed remain."""
        for committed, tick in reversed(self._groups):
            if committed & lanes:
                if pending <= 0:
                    return tick
                pending -= 1
        return 0


class Warpgroup:
    """Four warps' wgmmas are one operation: a wait in any of them waits for all four parts."""

    SIZE = 4

    def __init__(self, agent: int) -> None:
        self.agent = agent
        self.queues = [Queue(Unit.WGMMA, agent) for _ in range(self.SIZE)]

    def have_all_issued(self, tick: int) -> bool:
        first, second, third, fourth = self.queues
        return min(first.issued, second.issued, third.issued, fourth.issued) >= tick
