"""A warp's state: its registers, what it knows to have happened, and its queues of asynchronous work."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .clocks import Clock
from .findings import Kind, Postponed, SimulationError, Site
from .hazards import Access, Actor, Unit
from .lanes import ALL_LANES, WARP_SIZE, Array, differs, flags_of, lanes_of, lowest
from .memory import Memory, poisoned
from .queues import Queue
from .syntax import Instruction

if TYPE_CHECKING:
    from .cluster import Cluster, Cta
    from .launch import Launch
    from .machine import Machine
    from .paths import Join, Path

_MAX_POLLS = 4096  # a warp that looks at more places than this is working, not spinning


class Twin(NamedTuple):
    """A poisoned register's other value, and the read or register that the poison came from."""

    value: Array
    origin: Site | str


class Warp:
    def __init__(self, cta: Cta, index: int) -> None:
        self.cta: Cta = cta
        self.cluster: Cluster = cta.cluster
        self.machine: Machine = cta.cluster.machine
        self.launch: Launch = self.machine.launch
        self.index: int = index
        self.actor: Actor = Actor(self.cluster.number, cta.index, index, self.cluster.new_agent())
        self.alive = (1 << min(WARP_SIZE, self.launch.threads - index * WARP_SIZE)) - 1
        self.instruction: Instruction = self.launch.program.code[0].instruction  # the one that is executing
        self.paths: list[Path] = []
        self.joins: list[Join] = []

        self.registers: list[Array] = []
        self.twins: dict[int, Twin] = {}
        self.in_flight: dict[int, Access] = {}  # registers that a wgmma or a tcgen05.ld has yet to deliver
        self._last_delivery: tuple[Array, list[Array]] = (np.empty(0), [])
        self.register_budget = self.launch.registers_per_thread

        self.tick: int = 1
        self.clock = Clock(self.cluster.number)
        self.clock.learn(self.actor.agent, self.tick)
        self.at_release_fence: Clock | None = None  # what a relaxed write publishes
        self.has_fenced_beyond_cta = False
        # What relaxed reads have seen of this CTA, and of others, for an acquire fence to take in.
        self.seen_nearby, self.seen_afar = Clock(self.cluster.number), Clock(self.cluster.number)
        self.at_tcgen05_fence = Clock(self.cluster.number)
        self.queues: dict[tuple[Unit, Hashable], Queue] = {}
        self.polls: dict[object, object] = {}  # what each poll saw last, to notice a spin

    @cached_property
    def local(self) -> Memory:
        return Memory(*poisoned(self.launch.local_bytes * WARP_SIZE))

    # Registers

    def write(self, slot: int, value: Array, mask: int) -> None:
        if mask != ALL_LANES:
            value = np.where(flags_of(mask), value, self.registers[slot])
        self.registers[slot] = value
        if slot in self.twins:
            self.poison(slot, value, mask, self.twins[slot].origin)
        if self.in_flight:
            self.in_flight.pop(slot, None)

    def poison(self, slot: int, twin: Array, mask: int, origin: Site | str) -> None:
        """Give the lanes of a register that was just written their other value."""
        value = self.registers[slot]
        if mask != ALL_LANES:
            twin = np.where(flags_of(mask), twin, self.twins[slot].value if slot in self.twins else value)
        if differs(twin, value):
            self.twins[slot] = Twin(twin, origin)
        else:
            self.twins.pop(slot, None)

    def read_block(self, slots: Sequence[int]) -> Array:
        """Registers of one width, as rows."""
        registers = self.registers
        # In a chain of wgmmas, each reads just the rows that the one before delivered.
        block, rows = self._last_delivery
        if len(rows) == len(slots) and all(map(operator.is_, rows, map(registers.__getitem__, slots))):
            return block
        joined = b"".join([registers[slot].tobytes() for slot in slots])  # faster than concatenating
        return np.ndarray((len(slots), WARP_SIZE), registers[slots[0]].dtype, joined)

    def twin_block(self, slots: Sequence[int]) -> Twin | None:
        """The rows' other values, if any is poisoned."""
        if not self.twins or self.twins.keys().isdisjoint(slots):
            return None
        origin = next(self.twins[slot].origin for slot in slots if slot in self.twins)
        return Twin(np.array([self.twins[s].value if s in self.twins else self.registers[s] for s in slots]), origin)

    def write_block(self, slots: Sequence[int], rows: Array, mask: int, twin: Twin | None = None) -> None:
        if mask == ALL_LANES:
            self._replace(slots, rows)
            for slot in self.in_flight.keys() & slots if self.in_flight else ():
                del self.in_flight[slot]
        else:
            for slot, row in zip(slots, rows, strict=True):
                self.write(slot, row, mask)
        if twin:
            self._poison_block(slots, twin, mask)

    def deliver_later(self, slots: Sequence[int], rows: Array, twin: Twin | None, source: Access) -> None:
        """Write every lane of registers that must not be read until `source` has been waited for."""
        self._last_delivery = (rows, list(rows))
        self._replace(slots, self._last_delivery[1])
        self.in_flight.update(dict.fromkeys(slots, source))
        if twin:
            self._poison_block(slots, twin, ALL_LANES)

    def _replace(self, slots: Sequence[int], rows: Array | list[Array]) -> None:
        registers = self.registers
        for slot, row in zip(slots, rows, strict=True):
            registers[slot] = row
        for slot in self.twins.keys() & slots if self.twins else ():
            del self.twins[slot]

    def _poison_block(self, slots: Sequence[int], twin: Twin, mask: int) -> None:
        for slot, row in zip(slots, twin.value, strict=True):
            self.poison(slot, row, mask, twin.origin)

    def is_uniform(self, slot: int, mask: int) -> bool:
        register = self.registers[slot]
        active = (register if mask == ALL_LANES else register[flags_of(mask)]).tobytes()
        return active == active[: register.itemsize] * mask.bit_count()

    def lane_groups(self, mask: int, *slots: int) -> list[tuple[int, int]]:
        """The sets of lanes that agree on these operands, each as its first lane and its mask."""
        if not mask & (mask - 1) or all(self.is_uniform(slot, mask) for slot in slots):
            return [(lowest(mask), mask)]
        groups: dict[tuple[int, ...], int] = {}
        for lane in lanes_of(mask):
            key = tuple(self.registers[slot].item(lane) for slot in slots)
            groups[key] = groups.get(key, 0) | 1 << lane
        return [(lowest(lanes), lanes) for lanes in groups.values()]

    def is_spinning(self, subject: object, seen: object) -> bool:
        """Whether this instruction saw just the same the last time that it polled `subject`."""
        key = (self.instruction, subject)
        if self.polls.get(key) == seen:
            return True
        if len(self.polls) > _MAX_POLLS:
            self.polls.clear()
        self.polls[key] = seen
        self.machine.progress += 1
        return False

    def uniform(self, slot: int, mask: int) -> int:
        """The value of an operand on which the lanes must agree."""
        if not self.is_uniform(slot, mask):
            values = sorted(set(self.registers[slot][flags_of(mask)].tolist()))
            listed = ", ".join(f"{value:#x}" for value in values[:4])
            raise self.error("divergence", f"every lane must pass the same operand, but they pass {listed}")
        return int(self.registers[slot].item(lowest(mask)))

    # Happens-before

    def access(self, writes: bool, strong: bool = False) -> Access:
        """An ordinary access by the current instruction."""
        return Access(self, writes, Unit.THREAD, self.actor.agent, self.tick, strong)

    def queue(self, unit: Unit, owner: Hashable = None) -> Queue:
        """The warp's queue for a unit. Where each thread has its own, `owner` says which."""
        if (unit, owner) not in self.queues:
            self.queues[unit, owner] = Queue(unit, self.cluster.new_agent())
        return self.queues[unit, owner]

    def complete(self, agent: int, tick: int) -> None:
        """A wait has ended: the queue's work up to `tick` is done, and its registers can be read."""
        self.clock.learn(agent, tick)
        for slot in [slot for slot, source in self.in_flight.items() if source.agent == agent and source.tick <= tick]:
            del self.in_flight[slot]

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

    # Findings

    def site(self, role: str = "") -> Site:
        return self.actor.site(self.instruction, role)

    def error(self, kind: Kind, message: str, *others: Site) -> SimulationError:
        return SimulationError(kind, message, self.site(), *others)

    def warn(self, kind: Kind, message: str, *others: Site) -> None:
        self.machine.warn(kind, message, self.actor, self.instruction, others)

    def poison_reaches(self, what: str, origin: Site | str) -> Postponed:
        if isinstance(origin, str):
            return Postponed(self.error("uninitialized", f"{what} depends on {origin}, which nothing has written"))
        return Postponed(self.error("uninitialized", f"{what} depends on memory that nothing has written", origin))
