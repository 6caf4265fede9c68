"""Looks behind a race for its cause.

A wrong parity or arrival count shows only as two accesses that nothing orders, and one of the two may not have been
announced yet. So the cluster runs on for a little. If an mbarrier then turns out to announce one access, and the
other's warp had waited on that very barrier, the fault is in that wait or that barrier.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tcgen05.sim.findings import SimulationError, Site
from tcgen05.sim.races.accesses import Access, Actor
from tcgen05.sim.races.hazards import symptom
from tcgen05.sim.races.log import Race
from tcgen05.sim.state.cluster import Cluster
from tcgen05.sim.state.mbarrier import Mbarrier, Passed

_STEPS = 20_000  # for which a cluster runs on


class _Lead(NamedTuple):
    """If `first` was meant to come first, this is the wait that should have held the other access back."""

    first: Access
    barrier: Mbarrier
    wait: Passed
    again: bool  # whether the warp had passed a wait for the same phase before, and then done something

    @property
    def is_on_first_lap(self) -> bool:
        """A producer's first wait on each stage is meant to pass at once."""
        return self.wait.tick < self.barrier.first_tick

    @property
    def ends_a_phase(self) -> bool:
        """Whether the wait is not a stale one: its phase was news, or the warp's own arrivals had just filled it."""
        phase = self.barrier.phase_at(self.wait.tick)
        is_own = phase is not None and phase.arrivers == {self.wait.wait.actor} and not self.again
        return self.wait.learnt or (is_own and self.barrier.surplus is not None)


class Inquest:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._open: dict[Race, tuple[int, list[_Lead]]] = {}  # each with its last step

    def pursue(self, final: bool) -> None:
        """Close the races whose cause has shown, or will not. `final` says that the cluster can run no further."""
        machine = self._cluster.machine
        for race in [race for race in machine.log.races if race.later.actor.cluster == self._cluster.number]:
            if race not in self._open:
                self._open[race] = (machine.steps + _STEPS, list(self._leads(race)))
            deadline, leads = self._open[race]
            over = final or machine.steps > deadline or race.earlier.actor.cluster != self._cluster.number
            if (cause := self._cause(race, leads, over)) or over:
                del self._open[race]
                machine.log.close(race, cause)

    def _barriers(self) -> list[Mbarrier]:
        return [barrier for cta in self._cluster.ctas for barrier in cta.mbarriers]

    def _leads(self, race: Race) -> Iterator[_Lead]:
        for first, second in ((race.earlier, race.later), (race.later, race.earlier)):
            for barrier in self._barriers() if race.earlier.actor.cluster == self._cluster.number else ():
                waits = [each for each in barrier.passed.get(second.actor, ()) if each.wait.issued <= second.issued]
                if second.actor not in barrier.passed:  # one warp often waits for all, and then meets them
                    met = self._cluster.ctas[barrier.home.rank].barriers.met
                    waits = [each[0] for each in barrier.passed.values() if met(each[0].wait, second.actor)]
                if waits:
                    # A warp may look before it waits, so what counts is whether any look at that phase was news.
                    same = [each for each in waits if each.tick == waits[0].tick]
                    repeats = any(each.wait.issued < same[0].wait.issued for each in same)
                    yield _Lead(first, barrier, same[0] if repeats else same[-1], repeats)

    def _cause(self, race: Race, leads: list[_Lead], over: bool) -> SimulationError | None:
        for lead in leads:
            if not lead.ends_a_phase and _announces(lead) and self._is_unusual(race, lead, over):
                return _wrong_parity(race, lead.barrier, lead.wait)
        for lead in leads:  # a third warp that runs ahead completes the phase by arriving twice
            phase = lead.barrier.phase_at(lead.wait.tick)
            if phase and phase.repeated and (stale := next(self._waits_made_twice(phase.arrivers), None)):
                return _wrong_parity(race, *stale)
        for lead in leads:
            barrier = lead.barrier
            if barrier.surplus and lead.ends_a_phase and _is_announced_on(barrier, lead.first, lead.wait.tick + 1):
                cause = f"{barrier.count_is_too_low()}, so a wait passes too early: check the count"
                return _because(race, cause, barrier.init.site("sets the count"), barrier.surplus.site("is too many"))
        return None

    def _waits_made_twice(self, actors: set[Actor]) -> Iterator[tuple[Mbarrier, Passed]]:
        for barrier in self._barriers():
            for waits in (waits for actor, waits in barrier.passed.items() if actor in actors):
                for latest, before in itertools.pairwise(waits):
                    if latest.tick == before.tick and latest.wait.issued > before.wait.issued:
                        yield barrier, latest

    def _is_unusual(self, race: Race, lead: _Lead, over: bool) -> bool:
        """A wait that passes at once on the way to a write may be a producer's, on its first lap."""
        write = race.later if lead.first is race.earlier else race.earlier
        follows_its_own = lead.first.actor is lead.wait.wait.actor and lead.first.issued < lead.wait.wait.issued
        if not write.writes or not lead.is_on_first_lap or lead.again or follows_its_own:
            return True
        return over and not any(_is_announced_on(each, write, 1) for each in self._barriers())


def _wrong_parity(race: Race, barrier: Mbarrier, wait: Passed) -> SimulationError:
    state = "no phase of it has completed" if wait.tick < barrier.first_tick else "that phase is an old one"
    cause = f"a wait with parity {wait.parity} on {barrier} passes at once, since {state}: check the parity"
    return _because(race, cause, wait.wait.site("passes at once"))


def _because(race: Race, cause: str, *sites: Site) -> SimulationError:
    message = f"{cause}. So {symptom(race.earlier, race.later, race.where)}"
    return SimulationError("race", message, *race.error.sites, *sites)


def _announces(lead: _Lead) -> bool:
    """Whether a later phase than the one that the wait saw would have ordered the two accesses."""
    phase = lead.barrier.phase_at(lead.wait.tick + 1)
    in_the_next = phase is not None and lead.first.known_to(phase.clock)
    return in_the_next or _is_announced_on(lead.barrier, lead.first, lead.wait.tick + 1)


def _is_announced_on(barrier: Mbarrier, access: Access, since: int) -> bool:
    """Whether the warp that made an access has itself arrived afterwards, in a phase from this tick on."""
    phases = filter(None, map(barrier.phase_at, range(max(since, barrier.current.tick - 8), barrier.current.tick + 1)))
    return access.agent == barrier.agent or any(
        access.actor in phase.arrivers and access.known_to(phase.clock) for phase in phases
    )
