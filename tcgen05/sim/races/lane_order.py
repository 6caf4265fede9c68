"""Order between the lanes of a warp, which the ISA treats as separate threads.

Most planes of a warp's clock hold what any of its lanes knows, and decide the errors. The lane planes hold what all of
them know. Beyond that, a lane knows its own accesses, and whatever it acquired alone. A warp barrier pools all this.
Lanes that release by themselves publish their own accesses under a *cohort*, an agent for just their part.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from tcgen05.sim.lanes import ALL_LANES, Array, lanes_of, lowest, mask_of
from tcgen05.sim.races.accesses import Access, Actor, Spread
from tcgen05.sim.races.cells import CELL_BYTES
from tcgen05.sim.races.clocks import Clock, Plane

_MAX_SETS = 64  # of lanes with knowledge of their own; a warp with more is taken to have passed a barrier


class LaneKnowledge:
    """What some of a warp's lanes know, and others do not."""

    def __init__(self, actor: Actor, clock: Clock, launched: int, new_agent: Callable[[], int]) -> None:
        self._actor, self._common, self._launched, self._new_agent = actor, clock, launched, new_agent
        self._single: set[int] = set()
        self._private: dict[int, Clock] = {}  # by the lanes that know it
        # By plane, agent and lanes: each of those lanes knows its own part of the agent's work, up to this tick.
        self._own: dict[tuple[int, int, int], int] = {}

    def learn_own(self, lanes: int, agent: int, tick: int) -> None:
        """Each of the lanes has waited for its own part of an agent's work."""
        key = (Plane.LANES, agent, lanes)
        self._own[key] = max(tick, self._own.get(key, 0))

    def mark_single(self, agent: int) -> None:
        """Only one lane has a part in this agent's work."""
        self._single.add(agent)

    def private(self, lanes: int) -> Clock:
        """The clock for what these lanes learn without the others."""
        if (clock := self._private.get(lanes)) is None:
            if len(self._private) == _MAX_SETS:
                self.pool(self._common.times.item(self._actor.agent, Plane.LANES))
            clock = self._private[lanes] = Clock(self._common.cluster)
        return clock

    def publish(self, clock: Clock, lanes: int, tick: int) -> None:
        """Add to a copy of the common clock all that `lanes` know. `tick` is the warp's."""
        for knowers, private in self._private.items():
            if knowers & lanes:
                clock.join(private)
        clock.learn_in(Plane.LANES, self.agent_for(self._actor.agent, lanes), tick)
        for (plane, agent, knowers), own in self._own.items():
            if knowers & lanes:
                clock.learn_in(plane, self.agent_for(agent, knowers & lanes), own)

    def pool(self, tick: int) -> None:
        """The whole warp passes a barrier."""
        common = self._common
        for private in self._private.values():
            common.join(private)
        common.times[self._actor.agent, Plane.LANES] = tick
        for (plane, agent, knowers), own in self._own.items():
            common.learn_in(plane, agent if knowers == self._launched else self.agent_for(agent, knowers), own)
        self._private, self._own = {}, {}

    def fence(self, plane: int, lanes: int, whole_warp: bool, tick: int) -> None:
        """What each of `lanes` knows in `Plane.LANES`, it now knows in `plane` too."""
        if whole_warp:
            self._common.promote(plane, Plane.LANES)
        else:
            for knowers, private in [(lanes, self._common), *self._private.items()]:
                if knowers & lanes:
                    self.private(knowers & lanes).join(private)
        for knowers, private in self._private.items():
            if whole_warp or not knowers & ~lanes:
                private.promote(plane, Plane.LANES)
        for (basis, agent, knowers), own in list(self._own.items()) if self._own else ():
            if basis == Plane.LANES and knowers & lanes:
                self._own[plane, agent, knowers & lanes] = own
        self._own[plane, self._actor.agent, lanes] = tick

    def agent_for(self, agent: int, lanes: int) -> int:
        """The agent that stands for these lanes' part of another's work."""
        if not self._launched & ~lanes or agent in self._single:
            return agent
        if (cohort := self._actor.cohorts.get((agent, lanes))) is None:
            cohort = self._actor.cohorts[agent, lanes] = self._new_agent()
        return cohort

    def gap(self, earlier: Access, later: Access, cells: Array | None, plane: int) -> tuple[int, int] | None:
        """A lane of `earlier`, and one of `later` that meets its bytes in `cells` without knowing of it."""
        mine, common = earlier.actor is self._actor, _parts_known(earlier, self._common, plane)
        own = ALL_LANES if mine and plane == Plane.LANES and earlier.agent == self._actor.agent else 0
        for (basis, agent, knowers), tick in self._own.items() if mine else ():
            own |= knowers if basis == plane and agent == earlier.agent and tick >= earlier.tick else 0
        private = [(knowers, _parts_known(earlier, clock, plane)) for knowers, clock in self._private.items()]
        stored_alike = earlier.writes and not earlier.strong  # then, of lanes that share an address, one is enough
        one_will_do = stored_alike and earlier.spread.overlaps if earlier.spread else not earlier.jointly
        for lanes, needed in _meetings(earlier, later, cells):
            for lane in lanes_of(lanes) if needed & ~common else ():
                known = common | own & 1 << lane
                for knowers, parts in private:
                    known |= parts if knowers >> lane & 1 else 0
                if needed & ~known and not (one_will_do and needed & known):
                    return lowest(needed & ~known), lane
        return None


def _parts_known(access: Access, clock: Clock, plane: int) -> int:
    """The lanes whose part of an access a clock knows."""
    if access.known_to(clock, plane):
        return ALL_LANES
    parts = 0
    for (agent, lanes), cohort in access.actor.cohorts.items():
        if agent == access.agent and clock.knows(access.actor.cluster, cohort, access.tick, plane):
            parts |= lanes
    return parts


def _meetings(earlier: Access, later: Access, cells: Array | None) -> tuple[tuple[int, int], ...]:
    """Sets of the later access's lanes, each with the lanes of the earlier one whose bytes they touch."""
    if earlier.spread and later.spread:
        return _overlaps(earlier.spread, later.spread, later.origin - earlier.origin)
    return ((_lanes_in(later, cells), _lanes_in(earlier, cells)),)


def _lanes_in(access: Access, cells: Array | None) -> int:
    if access.spread is None or cells is None:
        return access.lanes
    spread, wanted = access.spread, set(cells.tolist())
    firsts = ((spread.starts + access.origin) // CELL_BYTES).tolist()
    last = (spread.size - 1) // CELL_BYTES
    return spread.mask & sum(1 << lane for lane, cell in enumerate(firsts) if cell in wanted or cell + last in wanted)


@lru_cache(maxsize=4096)
def _overlaps(earlier: Spread, later: Spread, distance: int) -> tuple[tuple[int, int], ...]:
    ahead = (later.starts + distance)[:, None] - earlier.starts
    meets = (ahead < earlier.size) & (ahead > -later.size)
    return tuple((1 << lane, mask_of(meets[lane]) & earlier.mask) for lane in lanes_of(later.mask))


def is_each_lanes_own(earlier: Access, later: Access) -> bool:
    """The commonest case, quickly: every lane comes back to the very bytes that it alone used before."""
    spread = earlier.spread
    return (
        spread is later.spread
        and spread is not None
        and not spread.overlaps
        and earlier.origin == later.origin
        and earlier.actor is later.actor
        and earlier.agent == earlier.actor.agent
    )
