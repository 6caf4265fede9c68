"""mbarrier objects: phases, arrivals and byte counts, and what a wait on one tells a warp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .clocks import Clock, Plane
from .findings import Kind, Postponed, SimulationError, Site
from .hazards import IN_FLIGHT, Access, Unit
from .shadow import cells_of_bytes

if TYPE_CHECKING:
    from .cluster import Cta
    from .warp import Warp

_BYTES = 8
_MAX_COUNT = (1 << 20) - 1
_CONTENTS = b"mbarrier"  # what the object's bytes hold, so that a store over it is noticed


@dataclass(eq=False)
class Copy:
    """Bytes on their way to a barrier."""

    nbytes: int
    accesses: Sequence[Access]
    clock: Clock
    note: str = ""


class Mbarrier:
    def __init__(self, cta: Cta, offset: int, count: int, init: Access, earlier: Mbarrier | None) -> None:
        self.cta = cta
        self.offset = offset
        self.init = init
        self.agent: int = earlier.agent if earlier else cta.cluster.new_agent()
        self.tick: int = earlier.tick + 1 if earlier else 0
        self.valid = True
        self.phase = 0
        self.expected = self.pending = count
        self.expected_bytes = self.received_bytes = 0
        self.copies: list[Copy] = []
        self.users: dict[int, Access] = {}  # each warp's latest use
        self.completed: Clock | None = None
        self._gathered = Clock(cta.cluster.number)
        self._last_copy: Access | None = None  # the last to land in the previous phase
        self._landed: Access | None = None

    def __str__(self) -> str:
        return f"the mbarrier at {self.offset:#x} of CTA {self.cta.index}"

    def describe(self) -> str:
        state = f"phase {self.phase}, {self.pending} of {self.expected} arrivals missing"
        if self.expected_bytes or self.received_bytes:
            missing = self.expected_bytes - self.received_bytes
            state += (
                f", {missing} bytes missing of {self.expected_bytes}"
                if missing >= 0
                else f", {-missing} bytes unexpected"
            )
        return f"{self} ({state})"

    def has_passed(self, parity: int) -> bool:
        return self.phase & 1 != parity

    def expect(self, warp: Warp, nbytes: int) -> None:
        self.expected_bytes += nbytes
        if self.expected_bytes - self.received_bytes > _MAX_COUNT:
            raise warp.error("barrier", f"{self} expects {self.expected_bytes} bytes, over the limit of {_MAX_COUNT}")

    def make_room(self, warp: Warp) -> None:
        """Before a thread arrives or starts a copy: the phase that it means must already be the current one."""
        if not self.pending and self.copies:
            # Hardware faults here. Going on as if the copies had been quick shows which data they race with.
            early = f"{self.describe()} gets an arrival while its phase is still waiting for bytes"
            warp.machine.postpone(warp.error("barrier", early, self.copies[0].accesses[0].site("is still copying")))
            for copy in self.copies.copy():
                self._land(copy)
        self._check_previous_phase(warp)

    def arrive(self, count: int, clock: Clock, by: Access) -> None:
        if not 0 < count <= self.pending:
            message = f"{count} arrivals are made on {self.describe()}: check its count, and that only one lane arrives"
            raise SimulationError("barrier", message, by.site("arrives"), self.init.site("sets the count"))
        self.pending -= count
        self._gathered.join(clock)
        self._settle(by.site)

    def receive(self, nbytes: int, clock: Clock, by: Access, note: str = "") -> None:
        self.received_bytes += nbytes
        self._gathered.join(clock)
        self._settle(by.site, note)

    def access(self, warp: Warp, writes: bool, unit: Unit) -> Access:
        """An access that is over once the phase in which its copy lands is."""
        return Access(warp, writes, unit, self.agent, IN_FLIGHT)

    def start_copy(self, warp: Warp, copy: Copy) -> None:
        self._check_previous_phase(warp)
        self.copies.append(copy)
        started, timeline, instruction = warp.machine.steps, warp.machine.timeline, warp.instruction

        def finish() -> None:
            timeline.flight(warp, instruction, started)
            if copy in self.copies:
                self._land(copy)

        warp.cluster.later(finish)

    def _land(self, copy: Copy) -> None:
        self.copies.remove(copy)
        for access in copy.accesses:
            access.tick = self.tick + 1
        self._landed = copy.accesses[0]
        self.receive(copy.nbytes, copy.clock, copy.accesses[0], copy.note)

    def _check_previous_phase(self, warp: Warp) -> None:
        if self._last_copy and not self._last_copy.known_to(warp.clock):
            message = f"{self} is used for phase {self.phase} with nothing to show that its previous phase is over"
            warp.machine.postpone(warp.error("barrier", message, self._last_copy.site("completes the previous phase")))

    def _settle(self, site: Callable[[str], Site], note: str = "") -> None:
        if self.pending or self.received_bytes < self.expected_bytes:
            return
        if self.received_bytes > self.expected_bytes or self.copies:
            sent = self.received_bytes + sum(copy.nbytes for copy in self.copies)
            note = note or next((copy.note for copy in self.copies if copy.note), "")
            message = f"{self} expects {self.expected_bytes} bytes in phase {self.phase}, but {sent} are sent to it"
            surplus = [copy.accesses[0].site("is still copying") for copy in self.copies[:1]]
            raise SimulationError(
                "barrier", f"{message}: {note or 'expect the bytes of every copy'}", site("ends the phase"), *surplus
            )
        self.phase += 1
        self.tick += 1
        self._gathered.learn(self.agent, self.tick, Plane.COUNT)
        self.completed, self._gathered = self._gathered, self._gathered.copy()
        self._last_copy, self._landed = self._landed, None
        self.pending = self.expected
        self.expected_bytes = self.received_bytes = 0
        self.cta.cluster.machine.progress += 1


class Mbarriers:
    """The mbarriers in one CTA's shared memory."""

    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self._objects: dict[int, Mbarrier] = {}
        self._early_uses: dict[int, Access] = {}

    def init(self, warp: Warp, offset: int, count: int) -> None:
        self._check_address(warp, offset)
        if not 0 < count <= _MAX_COUNT:
            raise warp.error("barrier", f"an mbarrier's count must be from 1 to {_MAX_COUNT}, not {count}")
        access, shared, earlier = warp.access(True), self.cta.shared, self._objects.get(offset)
        if (use := self._early_uses.get(offset)) and not use.known_to(warp.clock):
            raise self._used_too_early(offset, use, access)
        # Whole warps often initialise one barrier side by side, which is harmless while nothing has used it.
        repeated = bool(earlier and earlier.valid and not earlier.users and earlier.expected == count)
        shared.record(access, warp, cells_of_bytes(np.array([offset]), _BYTES), lambda cell, mask: repeated)
        if earlier and earlier.valid:
            self._check_unused(warp, earlier, "initialised again")
        shared.data[offset : offset + _BYTES] = shared.twin[offset : offset + _BYTES] = list(_CONTENTS)
        self._objects[offset] = Mbarrier(self.cta, offset, count, access, earlier)

    def invalidate(self, warp: Warp, offset: int) -> None:
        barrier = self.find(warp, offset)
        self._check_unused(warp, barrier, "invalidated")
        self.cta.shared.record(warp.access(True), warp, cells_of_bytes(np.array([offset]), _BYTES))
        barrier.valid = False

    def find(self, warp: Warp, offset: int) -> Mbarrier:
        """The barrier that the current instruction uses, which must have been initialised beforehand."""
        barrier, use = self._objects.get(offset), warp.access(False)
        if barrier is None or not barrier.valid:
            self._check_address(warp, offset)
            self.cta.visit(warp)
            self._early_uses[offset] = use
            state = "has been invalidated" if barrier else "has not been initialised"
            raise Postponed(warp.error("barrier", f"the mbarrier at {offset:#x} of CTA {self.cta.index} {state}"))
        if warp.actor.agent not in barrier.users:
            if not barrier.init.known_to(warp.clock):
                self.cta.visit(warp)
                raise self._used_too_early(offset, use, barrier.init)
            if not barrier.init.known_to(warp.clock, Plane.MEMORY):
                message = "the ISA asks for fence.mbarrier_init before a relaxed barrier that publishes an mbarrier"
                warp.warn("barrier", message, barrier.init.site("initialises it"))
        self.cta.visit(warp)
        if self.cta.shared.data[offset : offset + _BYTES].tobytes() != _CONTENTS:
            stores = self.cta.shared.shadow.writers(cells_of_bytes(np.array([offset]), _BYTES))
            raise warp.error("barrier", f"{barrier} has been overwritten", *(store.site() for store in stores[-1:]))
        barrier.users[warp.actor.agent] = use
        return barrier

    def _check_address(self, warp: Warp, offset: int) -> None:
        self.cta.shared.check_range(warp, offset, offset + _BYTES)
        if offset % _BYTES:
            raise warp.error("barrier", f"an mbarrier's address must be a multiple of {_BYTES}, not {offset:#x}")

    def _check_unused(self, warp: Warp, barrier: Mbarrier, fate: str) -> None:
        for use in barrier.users.values():
            if not use.known_to(warp.clock):
                message = f"{barrier} is {fate} while another warp may still use it: synchronise first"
                raise warp.error("barrier", message, use.site("uses it"))

    def _used_too_early(self, offset: int, use: Access, init: Access) -> SimulationError:
        kind: Kind = "race" if use.actor.cta == self.cta.index else "cluster"
        message = (
            f"the mbarrier at {offset:#x} of CTA {self.cta.index} is used with nothing to order that after its "
            f"mbarrier.init: pass a {'CTA' if kind == 'race' else 'cluster'} barrier in between"
        )
        return SimulationError(kind, message, use.site("uses it"), init.site("initialises it"))
