"""A warp as the race checker sees it: what it knows to have happened, and where it is when something is found."""

from __future__ import annotations

from tcgen05.sim.findings import Kind, Postponed, SimulationError, Site
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.accesses import Access, Actor, Unit
from tcgen05.sim.races.clocks import Clock
from tcgen05.sim.races.log import Log


class Observer:
    def __init__(self, actor: Actor, instruction: Instruction, log: Log) -> None:
        self.actor = actor
        self.instruction = instruction  # the one that is executing
        self.log = log
        self.tick = 1
        self.clock = Clock(actor.cluster)
        self.clock.learn(actor.agent, self.tick)
        self.at_release_fence: Clock | None = None  # what a relaxed write publishes
        self.has_fenced_beyond_cta = False
        # What relaxed reads have seen of this CTA, and of others, for an acquire fence to take in.
        self.seen_nearby, self.seen_afar = Clock(actor.cluster), Clock(actor.cluster)
        self.at_tcgen05_fence = Clock(actor.cluster)

    def access(self, writes: bool, strong: bool = False) -> Access:
        """An ordinary access by the current instruction."""
        return Access(self.actor, self.instruction, self.tick, writes, Unit.THREAD, self.actor.agent, self.tick, strong)

    def access_by(self, unit: Unit, agent: int, tick: int, writes: bool, strong: bool = False) -> Access:
        """An access that the current instruction leaves to `unit`, and that is over once `agent` reaches `tick`."""
        return Access(self.actor, self.instruction, self.tick, writes, unit, agent, tick, strong)

    def advance(self) -> None:
        """Start a new tick, so that what was just published does not cover what comes next."""
        self.tick += 1
        self.clock.times[self.actor.agent, :2] = self.tick

    def release(self, relaxed: bool = False) -> Clock:
        clock = self.clock.without_visibility() if relaxed else self.clock.copy()
        if relaxed and self.at_release_fence:
            clock.join(self.at_release_fence)
        self.advance()
        return clock

    def acquire(self, clock: Clock, relaxed: bool = False, afar: bool = False) -> None:
        if relaxed:
            (self.seen_afar if afar else self.seen_nearby).join(clock)
            clock = clock.without_visibility()
        self.clock.join(clock)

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
