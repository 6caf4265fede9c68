"""A CTA's life: others may use it only while it surely runs, and its copies must end before it does."""

from __future__ import annotations

from collections.abc import Hashable

from tcgen05.sim.findings import SimulationError
from tcgen05.sim.races.accesses import Access, Actor, Unit
from tcgen05.sim.races.clocks import Clock
from tcgen05.sim.races.observer import Observer


class Lifetime:
    def __init__(self, actors: list[Actor]) -> None:
        self.actors = actors
        self.index = actors[0].cta
        self.live_warps = len(actors)
        self.must_outlive: dict[Hashable, Access] = {}  # accesses to this CTA that its exit has to follow
        self._seen_by: set[Actor] = set()
        self._at_exit = Clock(actors[0].cluster)
        self._last_exit: Access | None = None

    def has_started_for(self, warp: Observer) -> bool:
        if warp.actor not in self._seen_by and any(warp.clock.knows(it.cluster, it.agent, 1) for it in self.actors):
            self._seen_by.add(warp.actor)
        return warp.actor in self._seen_by

    def visit(self, warp: Observer) -> None:
        """`warp` is about to use this CTA's memory, so this CTA must be running."""
        if warp.actor.cta == self.index:
            return
        if self._last_exit and not self.live_warps:
            warp.log.fail(self._outlived(warp.access(True), self._last_exit))
        if not self.has_started_for(warp):
            message = f"CTA {self.index} is accessed before it is known to have started: pass a cluster barrier first"
            warp.log.fail(warp.error("cluster", message))
        latest = self.must_outlive.get(warp.actor)
        if latest is None or latest.tick != warp.tick:
            self.must_outlive[warp.actor] = warp.access(True)

    def retire(self, warp: Observer) -> None:
        self.live_warps -= 1
        self._at_exit.join(warp.clock)
        self._last_exit = warp.access(False)
        if not self.live_warps:
            self._check_exit(warp, self._last_exit)

    def _check_exit(self, warp: Observer, exit_: Access) -> None:
        for access in self.must_outlive.values():
            if access.known_to(self._at_exit):
                continue
            if access.unit is Unit.BULK_STORE:  # a GB300 finishes the read all the same
                message = "the CTA ends while a bulk store may still be reading its shared memory: wait for its group"
                warp.log.warn("race", message, access.actor.site(access.instruction))
            elif access.unit is Unit.THREAD or access.actor.cta != self.index or not access.writes:
                warp.log.fail(self._outlived(access, exit_))
            else:
                message = "the CTA ends while a copy may still be writing its shared memory: wait on its mbarrier"
                warp.log.fail(warp.error("race", message, access.site()))

    def _outlived(self, access: Access, exit_: Access) -> SimulationError:
        message = f"CTA {self.index} may end while another CTA still uses it: pass a cluster barrier before exit"
        return SimulationError("cluster", message, access.site("uses the CTA"), exit_.site("ends the CTA"))
