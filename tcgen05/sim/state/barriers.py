"""The barriers that block: a CTA's sixteen named ones, and the cluster's."""

from __future__ import annotations

from dataclasses import dataclass, field

from tcgen05.sim.lanes import ALL_LANES, WARP_SIZE
from tcgen05.sim.races.accesses import Access, Actor
from tcgen05.sim.races.clocks import RELAXED, Clock
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.state.lifetime import Lifetime

_NAMED_BARRIERS = 16


@dataclass(eq=False)
class Generation:
    """One use of a barrier, from its first arrival to its last."""

    clock: Clock
    threads: int | None = None  # None: every warp that has not ended
    arrived: dict[Actor, Access] = field(default_factory=dict)
    repeats: int = 0  # arrivals by warps that were there already
    votes: list[bool] = field(default_factory=list)
    complete: bool = False

    @property
    def count(self) -> int:
        return len(self.arrived) + self.repeats


class NamedBarriers:
    """Hardware counts whole warps, however few of a warp's lanes are left."""

    def __init__(self, life: Lifetime) -> None:
        self._life = life
        self._open: dict[int, Generation] = {}
        self._previous: dict[int, Generation] = {}

    def arrive(self, warp: Observer, name: int, threads: int | None) -> Generation:
        if name >= _NAMED_BARRIERS:
            raise warp.error("barrier", f"there is no barrier {name}: a CTA has barriers 0 to {_NAMED_BARRIERS - 1}")
        if threads is not None and (threads % WARP_SIZE or not threads):
            raise warp.error("barrier", f"barrier {name} counts {threads} threads, which is not a multiple of 32")
        generation = self._open.get(name)
        if generation is None:
            generation = self._open[name] = Generation(warp.clock.copy(), threads)
        elif generation.threads != threads and self._warps_needed(generation.threads) != self._warps_needed(threads):
            counts = [WARP_SIZE * self._warps_needed(count) for count in (threads, generation.threads)]
            first = next(iter(generation.arrived.values())).site("is the first to arrive")
            message = "barrier {} is used for {} threads and {} at once".format(name, *counts)
            raise warp.log.blame(warp.error("barrier", message, first))
        if warp.actor in generation.arrived:
            message = f"the warp arrives at barrier {name} again before the barrier has completed, and counts twice"
            warp.warn("barrier", message, generation.arrived[warp.actor].site("arrives first"))
            generation.repeats += 1
        self._check_previous_use(warp, name)
        generation.arrived[warp.actor] = warp.access(False)
        warp.by_lane.pool(warp.tick)
        generation.clock.join(warp.clock)
        warp.advance()
        self._settle(name)
        return generation

    def recount(self) -> None:
        """A warp has ended, which may have been the last that a barrier was waiting for."""
        for name in list(self._open):
            self._settle(name)

    def met(self, event: Access, other: Actor) -> bool:
        """Whether the warp behind an event has since passed a barrier with another, going by each one's last use."""
        return any(
            other in each.arrived and event.actor in each.arrived and each.arrived[event.actor].tick >= event.issued
            for each in self._previous.values()
        )

    def describe(self, name: int, generation: Generation) -> str:
        needed, arrived = self._warps_needed(generation.threads) * WARP_SIZE, generation.count * WARP_SIZE
        return f"waits at barrier {name}: {needed - arrived} of {needed} arrivals missing"

    def _check_previous_use(self, warp: Observer, name: int) -> None:
        """An arrival that is not ordered after the barrier's previous use could have been counted in it."""
        for arrival in self._previous[name].arrived.values() if name in self._previous else ():
            if not arrival.known_to(warp.clock):
                message = f"more warps can reach barrier {name} at once than it counts: check its count and its number"
                raise warp.log.blame(warp.error("barrier", message, arrival.site("arrives at its previous use")))

    def _warps_needed(self, threads: int | None) -> int:
        return self._life.live_warps if threads is None else threads // WARP_SIZE

    def _settle(self, name: int) -> None:
        generation = self._open[name]
        if generation.count >= self._warps_needed(generation.threads):
            generation.complete = True
            self._previous[name] = self._open.pop(name)


class ClusterBarrier:
    def __init__(self, cluster: int, actors: list[Actor]) -> None:
        self._cluster = cluster
        self._live = actors
        self._several_ctas = actors[0].cta != actors[-1].cta
        self._open = Generation(Clock(cluster))
        self._unwaited: dict[Actor, Generation] = {}

    def arrive(self, warp: Observer, relaxed: bool) -> None:
        if warp.actor in self._unwaited:
            raise warp.error("barrier", "the warp arrives at the cluster barrier twice with no wait in between")
        self._unwaited[warp.actor] = self._open
        self._open.arrived[warp.actor] = warp.access(False)
        warp.lanes = ALL_LANES  # those that have ended count as having arrived
        self._open.clock.join(warp.release(relaxed))
        self._settle()

    def awaited_by(self, warp: Observer) -> Generation:
        if warp.actor not in self._unwaited:
            raise warp.error("deadlock", "the warp waits at the cluster barrier without having arrived at it")
        return self._unwaited.pop(warp.actor)

    def without(self, warp: Observer) -> None:
        """A warp that ends counts as having arrived."""
        self._live.remove(warp.actor)
        if self._several_ctas:
            self._open.clock.join(warp.clock.keeping(RELAXED))
        self._settle()

    def describe(self, generation: Generation) -> str:
        absent = [warp for warp in self._live if warp not in generation.arrived]
        example = f"CTA {absent[0].cta} warp {absent[0].warp}"
        return f"waits at the cluster barrier: {len(absent)} warps missing, such as {example}"

    def _settle(self) -> None:
        arrived = self._open.arrived
        if len(arrived) >= len(self._live) > 0 and all(warp in arrived for warp in self._live):
            self._open.complete = True
            self._open = Generation(Clock(self._cluster))
