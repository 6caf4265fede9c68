"""Vector clocks: what a warp, a barrier or a flag knows to have happened.

An *agent* is anything whose work is done in order: a warp, one of a warp's queues of asynchronous work, or an
mbarrier, whose ticks are its phases. A clock holds the last tick that it knows of each agent, once per `Plane`.
"""

from __future__ import annotations

import numpy as np

from descriptors.integers import round_up
from tcgen05.sim.lanes import Array


class Plane:
    """The senses in which an access can be known to have happened."""

    ORDER = 0  # it was executed: even a relaxed operation passes this on
    MEMORY = 1  # and a release and an acquire made its write visible
    SCOPED = 2  # and both had a scope that covers the other
    LANES = 3  # as ORDER, but each lane knows only what reached that lane; see lane_order.py
    SHARED_PROXY = 4  # it was executed, and a fence.proxy.async for shared memory followed it
    GLOBAL_PROXY = 5  # the same for global memory
    LANES_SHARED_PROXY = 6  # those two, lane by lane
    LANES_GLOBAL_PROXY = 7
    TCGEN05 = 8  # a tcgen05.fence::before_thread_sync or a commit followed it
    TENSOR_MAP = 9  # a release to the tensor-map proxy followed it
    TENSOR_MAP_SCOPED = 10  # whose scope is wider than a CTA
    COUNT = 11


BY_LANE = {Plane.SHARED_PROXY: Plane.LANES_SHARED_PROXY, Plane.GLOBAL_PROXY: Plane.LANES_GLOBAL_PROXY}


def _all_but(*planes: int) -> Array:
    return np.array([plane not in planes for plane in range(Plane.COUNT)], np.int32)


# What `Clock.keeping` can keep.
RELAXED = _all_but(Plane.MEMORY, Plane.SCOPED)
OUT_OF_SCOPE = _all_but(Plane.SCOPED)
WARP_LEVEL = _all_but(Plane.LANES, *BY_LANE.values())
LANE_LEVEL = 1 - WARP_LEVEL

_NOTHING = np.zeros((0, Plane.COUNT), np.int32)
_NO_NEWS: dict[int, Array] = {}
_GROWTH = 64


class Clock:
    """Dense for the agents of one cluster. Other clusters appear only once a global flag brings news of them."""

    __slots__ = ("cluster", "foreign", "times")

    def __init__(self, cluster: int, times: Array = _NOTHING, foreign: dict[int, Array] | None = None) -> None:
        self.cluster = cluster
        self.times = times
        self.foreign = foreign or _NO_NEWS  # shared between clocks, so replaced rather than changed

    def copy(self) -> Clock:
        return Clock(self.cluster, self.times.copy(), self.foreign)

    def knows(self, cluster: int, agent: int, tick: int, plane: int = Plane.ORDER) -> bool:
        times = self.times if cluster == self.cluster else self.foreign.get(cluster, _NOTHING)
        return agent < len(times) and times.item(agent, plane) >= tick

    def learn(self, agent: int, tick: int, planes: int = Plane.LANES + 1) -> None:
        """Know, in the first `planes` planes, that an agent of this cluster has reached `tick`."""
        if agent >= len(self.times):
            self._reserve(agent + 1)
        if self.times.item(agent, Plane.ORDER) <= tick:
            self.times[agent, :planes] = tick
        else:
            self.times[agent, :planes] = np.maximum(self.times[agent, :planes], tick)

    def learn_in(self, plane: int, agent: int, tick: int) -> None:
        if agent >= len(self.times):
            self._reserve(agent + 1)
        if self.times.item(agent, plane) < tick:
            self.times[agent, plane] = tick

    def join(self, other: Clock) -> None:
        if other.cluster == self.cluster:
            if len(other.times) == len(self.times):
                np.maximum(self.times, other.times, out=self.times)
            else:
                self._join_own(other.times)
            if not other.foreign or other.foreign is self.foreign:
                return
            news = other.foreign
        else:
            news = {**other.foreign, other.cluster: other.times.copy()}
            self._join_own(news.pop(self.cluster, _NOTHING))
        self.foreign = self.foreign | {key: _later(self.foreign.get(key), times) for key, times in news.items()}

    def promote(self, plane: int, basis: int = Plane.ORDER) -> None:
        """A fence: whatever is known in the plane `basis` is now known in `plane` too."""
        self.times[:, plane] = self.times[:, basis]
        if self.foreign and plane not in (Plane.SHARED_PROXY, Plane.LANES_SHARED_PROXY, Plane.TCGEN05):
            self.foreign = {key: times.copy() for key, times in self.foreign.items()}
            for times in self.foreign.values():
                times[:, plane] = times[:, basis]

    def keeping(self, planes: Array) -> Clock:
        """A copy that has forgotten the other planes."""
        foreign = self.foreign and {key: times * planes for key, times in self.foreign.items()}
        return Clock(self.cluster, self.times * planes, foreign)

    def _join_own(self, times: Array) -> None:
        self._reserve(len(times))
        mine = self.times[: len(times)]
        np.maximum(mine, times, out=mine)

    def _reserve(self, agents: int) -> None:
        if agents > len(self.times):
            grown = np.zeros((round_up(agents, _GROWTH), Plane.COUNT), np.int32)
            grown[: len(self.times)] = self.times
            self.times = grown


def _later(first: Array | None, second: Array) -> Array:
    if first is None or first is second:
        return second
    short, long = sorted((first, second), key=len)
    merged = long.copy()
    np.maximum(merged[: len(short)], short, out=merged[: len(short)])
    return merged
