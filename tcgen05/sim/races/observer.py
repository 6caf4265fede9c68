"""A warp as the race checker sees it: what it knows to have happened, and where it is when something is found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tcgen05.sim.findings import Kind, Postponed, SimulationError, Site
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.accesses import THREAD, Access, Actor, Unit
from tcgen05.sim.races.clocks import BY_LANE, LANE_LEVEL, OUT_OF_SCOPE, RELAXED, WARP_LEVEL, Clock, Plane
from tcgen05.sim.races.lane_order import LaneKnowledge
from tcgen05.sim.races.log import Log


@dataclass(slots=True)
class Fences:
    """What a warp's memory fences need to remember."""

    released: Clock | None = None  # all that came before the last fence, which a relaxed write publishes
    released_widely: Clock | None = None  # and before the last one beyond the CTA
    seen: dict[bool, Clock] = field(default_factory=dict)  # by relaxed reads, of this CTA (False) and of others (True)


class Observer:
    def __init__(
        self, actor: Actor, instruction: Instruction, launched: int, log: Log, new_agent: Callable[[], int]
    ) -> None:
        self.actor = actor
        self.instruction = instruction  # the one that is executing
        self.lanes = launched  # those that execute it
        self.launched = self.alive = launched
        self.log = log
        self.tick = 1
        self.clock = Clock(actor.cluster)
        self.clock.learn(actor.agent, self.tick, Plane.LANES)
        self.by_lane = LaneKnowledge(actor, self.clock, launched, new_agent)
        self.fences = Fences()
        self.at_tcgen05_fence = Clock(actor.cluster)

    def access(self, writes: bool, strong: bool = False) -> Access:
        """An ordinary access by the current instruction."""
        actor, tick = self.actor, self.tick
        access = Access(actor, self.instruction, self.lanes, tick, writes, THREAD, actor.agent, tick)
        if strong:
            access.strong = True
        return access

    def access_by(self, unit: Unit, agent: int, tick: int, writes: bool) -> Access:
        """An access that the current instruction leaves to `unit`, and that is over once `agent` reaches `tick`."""
        return Access(self.actor, self.instruction, self.lanes, self.tick, writes, unit, agent, tick)

    def advance(self) -> None:
        """Start a new tick, so that what was just published does not cover what comes next."""
        self.tick += 1
        self.clock.times[self.actor.agent, : Plane.LANES] = self.tick

    def release(self, relaxed: bool = False, out_of_scope: bool = False) -> Clock:
        """What the executing lanes publish. `out_of_scope` is for another CTA, which only a wide fence covers."""
        clock = self.clock.keeping(RELAXED) if relaxed else self.clock.copy()
        self.by_lane.publish(clock, self.lanes, self.tick)
        if relaxed and self.fences.released:
            clock.join(self.fences.released)
        if out_of_scope:
            clock = clock.keeping(OUT_OF_SCOPE)
            if self.fences.released_widely:
                clock.join(self.fences.released_widely)
        self.advance()
        return clock

    def acquire(self, clock: Clock, relaxed: bool = False, afar: bool = False) -> None:
        """The executing lanes learn what `clock` knows."""
        if relaxed:
            self.fences.seen.setdefault(afar, Clock(self.actor.cluster)).join(clock)
            clock = clock.keeping(RELAXED)
        if self.alive & ~self.lanes:
            self.by_lane.private(self.lanes).join(clock.keeping(LANE_LEVEL))
            clock = clock.keeping(WARP_LEVEL)
        self.clock.join(clock)

    def synchronise_lanes(self, members: int) -> None:
        """The executing lanes pass a barrier together. Lanes that have ended count only if they are `members`."""
        if self.alive & ~self.lanes or self.launched & ~members:
            self.by_lane.private(self.lanes).join(self.release().keeping(LANE_LEVEL))
        else:
            self.by_lane.pool(self.tick)
            self.advance()

    def memory_fence(self, acquires: bool, releases: bool, beyond_cta: bool) -> None:
        for afar, seen in self.fences.seen.items():
            if acquires and (beyond_cta or not afar):
                self.clock.join(seen.keeping(WARP_LEVEL))
        if releases:
            self.fences.released = self.clock.keeping(WARP_LEVEL)
            if beyond_cta:
                self.fences.released_widely = self.fences.released
            self.advance()

    def proxy_fence(self, planes: tuple[int, ...]) -> None:
        for plane in planes:
            self.clock.promote(plane)
            if plane in BY_LANE:
                self.by_lane.fence(BY_LANE[plane], self.lanes, not self.alive & ~self.lanes, self.tick)
        self.advance()

    def is_thrown_away(self, read: Access, write: Access) -> bool:
        """Whether nothing depends on a read that races with a write. Only the program can tell."""
        return False

    def is_staged(self, read: Access) -> bool:
        """Whether a read's value goes on into shared memory."""
        return False

    def site(self, role: str = "") -> Site:
        return self.actor.site(self.instruction, role)

    def error(self, kind: Kind, message: str, *others: Site) -> SimulationError:
        return SimulationError(kind, message, self.site(), *others)

    def warn(self, kind: Kind, message: str, *others: Site) -> None:
        self.log.warn(kind, message, self.site(), *others)

    def poison_escapes(self, what: str, origin: Site | str) -> None:
        """Poison gets somewhere that spoils the result, but not the course of the run."""
        postponed = self.poison_reaches(what, origin)
        if not self.log.keep_going:
            raise postponed
        self.log.fail(postponed.error)

    def poison_reaches(self, what: str, origin: Site | str) -> Postponed:
        if isinstance(origin, str):
            return Postponed(self.error("uninitialized", f"{what} depends on {origin}, which nothing has written"))
        return Postponed(self.error("uninitialized", f"{what} depends on memory that nothing has written", origin))
