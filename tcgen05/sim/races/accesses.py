"""One instruction's read or write: who made it, with which hardware, and when it is over."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto

from tcgen05.sim.findings import Site
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.clocks import Clock, Plane

IN_FLIGHT = 1 << 62  # the tick of a copy that has not yet reached its mbarrier


class Unit(IntEnum):
    """The hardware that performs an access."""

    THREAD = auto()
    CP_ASYNC = auto()
    ASYNC_STORE = auto()  # st.async, red.async and cluster launch control
    BULK_LOAD = auto()
    BULK_STORE = auto()
    WGMMA = auto()
    TENSOR_PIPE = auto()  # tcgen05.mma, cp and shift
    TMEM_LOAD = auto()
    TMEM_STORE = auto()
    TMEM_FREE = auto()


@dataclass(slots=True, eq=False)
class Actor:
    """A warp's identity, which outlives the warp."""

    cluster: int
    cta: tuple[int, int, int]
    warp: int
    agent: int

    def site(self, instruction: Instruction, role: str = "") -> Site:
        return Site(instruction.line, instruction.text, instruction.source, self.cta, self.warp, role)


class Access:
    """One instruction's read or write. It is complete for whoever knows that `agent` has reached `tick`."""

    __slots__ = ("actor", "agent", "detail", "instruction", "issued", "strong", "tick", "unit", "writes")

    def __init__(
        self,
        actor: Actor,
        instruction: Instruction,
        issued: int,
        writes: bool,
        unit: Unit,
        agent: int,
        tick: int,
        strong: bool,
    ) -> None:
        self.actor = actor
        self.instruction = instruction
        self.issued = issued  # the warp's own tick
        self.writes = writes
        self.unit = unit
        self.agent = agent
        self.tick = tick
        self.strong = strong  # atomic, volatile or scoped: two such accesses never race
        self.detail: object = None  # a TMA load's swizzle; the Site that signalled past a tcgen05.ld

    def known_to(self, clock: Clock, plane: int = Plane.ORDER) -> bool:
        return clock.knows(self.actor.cluster, self.agent, self.tick, plane)

    def site(self, role: str = "") -> Site:
        return self.actor.site(self.instruction, role or ("writes" if self.writes else "reads"))
