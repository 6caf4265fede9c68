"""One instruction's read or write: who made it, with which hardware, and when it is over."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tcgen05.sim.findings import Site
from tcgen05.sim.lanes import Array
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.clocks import Clock, Plane

IN_FLIGHT = 1 << 62  # the tick of a copy that has not yet reached its mbarrier


class Unit(IntEnum):
    """The hardware that performs an access."""

    THREAD = auto()
    CP_ASYNC = auto()
    ASYNC_STORE = auto()  # st.async and red.async
    BULK_LOAD = auto()  # and cluster launch control
    BULK_STORE = auto()
    TENSOR_MAP = auto()  # a tensor copy's read of its map
    WGMMA = auto()
    TENSOR_PIPE = auto()  # tcgen05.mma, cp and shift
    TMEM_LOAD = auto()
    TMEM_STORE = auto()
    TMEM_FREE = auto()


THREAD = Unit.THREAD  # Python is slow to look up an enum's members
ASYNC_PROXY = frozenset((Unit.BULK_LOAD, Unit.BULK_STORE, Unit.WGMMA, Unit.TENSOR_PIPE))


@dataclass(slots=True, eq=False)
class Actor:
    """A warp's identity, which outlives the warp."""

    cluster: int
    cta: tuple[int, int, int]
    warp: int
    agent: int
    # For an agent of this warp and some of its lanes, the agent that stands for their part of its work.
    cohorts: dict[tuple[int, int], int] = field(default_factory=dict)

    def site(self, instruction: Instruction, role: str = "") -> Site:
        return _site(instruction, self.cta, self.warp, role)


@lru_cache(maxsize=1024)
def _site(instruction: Instruction, cta: tuple[int, int, int], warp: int, role: str) -> Site:
    return Site(instruction.line, instruction.text, instruction.source, cta, warp, role)


@dataclass(slots=True, eq=False)
class Spread:
    """Which bytes each lane touches, counted from an access's `origin`."""

    mask: int
    starts: Array  # an inactive lane repeats an active one's
    size: int
    overlaps: bool  # whether some lanes share an address


class PipeOperation(NamedTuple):
    """What decides whether the tensor pipe keeps two operations in order."""

    name: str  # "mma", "cp", "cp.4x256b" or "shift"
    accumulator: int = 0
    shape: tuple[int, ...] = ()


class Access:
    """One instruction's read or write. It is complete for whoever knows that `agent` has reached `tick`."""

    strong = False  # atomic, volatile or scoped: two such accesses never race
    # Where each of the `lanes` has bytes of its own. With no spread, any one of them stands for the whole access,
    # unless they write it `jointly`.
    spread: Spread | None = None
    origin = 0
    jointly = False
    members: tuple[tuple[Instruction, Spread | None, Array], ...] = ()  # of a burst of stores, each with its cells
    defined = False  # whether it is known to have written no poison
    precedes_an_mma = False  # whether the tensor pipe keeps one behind it, and so whatever it keeps behind that
    # A TMA load's swizzle; the Site that signalled past a tcgen05.ld; a PipeOperation; the copy that reads a map.
    detail: object = None

    def __init__(
        self,
        actor: Actor,
        instruction: Instruction,
        lanes: int,
        issued: int,
        writes: bool,
        unit: Unit,
        agent: int,
        tick: int,
    ) -> None:
        self.actor = actor
        self.instruction = instruction
        self.lanes = lanes
        self.issued = issued  # the warp's own tick
        self.writes = writes
        self.unit = unit
        self.agent = agent
        self.tick = tick

    def known_to(self, clock: Clock, plane: int = Plane.ORDER) -> bool:
        cluster = self.actor.cluster
        if cluster != clock.cluster:
            return clock.knows(cluster, self.agent, self.tick, plane)
        try:
            return clock.times.item(self.agent, plane) >= self.tick
        except IndexError:  # it has never heard of the agent
            return False

    def members_in(self, cells: Array) -> Iterator[tuple[Access, Array]]:
        """The access of each instruction that touches some of these cells, and which it does."""
        if not self.members:
            yield self, cells
        for instruction, spread, its_cells in self.members:
            if len(touched := np.intersect1d(cells, its_cells)):
                member = copy(self)
                member.instruction, member.spread, member.jointly, member.members = instruction, spread, not spread, ()
                yield member, touched

    def issue_known_to(self, clock: Clock, plane: int = Plane.ORDER) -> bool:
        """Whether the instruction is known to have been executed, though its work may not be over."""
        return clock.knows(self.actor.cluster, self.actor.agent, self.issued, plane)

    def site(self, role: str = "") -> Site:
        return self.actor.site(self.instruction, role or ("writes" if self.writes else "reads"))
