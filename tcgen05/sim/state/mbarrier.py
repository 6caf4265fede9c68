"""One mbarrier: its phases, arrivals and byte counts, and what a wait on it tells a warp."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import Dim3
from tcgen05.sim.races.accesses import IN_FLIGHT, Access, Actor, Unit
from tcgen05.sim.races.clocks import OUT_OF_SCOPE, Clock, Plane
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.queues import Warpgroup
from tcgen05.sim.state.agenda import Agenda

MAX_COUNT = (1 << 20) - 1
_REMEMBERED_PHASES = 8
_REMEMBERED_WAITS = 4  # of each warp


class Home(NamedTuple):
    """What an mbarrier needs of the CTA that it lies in."""

    cta: Dim3
    rank: int
    agenda: Agenda
    warpgroups: dict[int, Warpgroup]

    def name_of(self, offset: int) -> str:
        item = self.agenda.machine.launch.names.item_at("shared", offset)
        return f"the mbarrier {item and f'{item} '}at {offset:#x} of CTA {self.cta}"


@dataclass(slots=True, eq=False)
class Copy:
    """Bytes on their way to a barrier."""

    nbytes: int
    accesses: Sequence[Access]
    clock: Clock
    note: str = ""


@dataclass(slots=True, eq=False)
class Phase:
    tick: int
    clock: Clock  # what a wait for it learns
    signals: dict[int, Access] = field(default_factory=dict)  # the last arrival or copy of each agent
    waits: list[tuple[Access, int]] = field(default_factory=list)  # with the wgmmas that the warp had issued
    last_copy: Access | None = None
    afar: Clock | None = None  # what it learns besides at cluster scope, of other CTAs' writes
    arrivers: set[Actor] = field(default_factory=set)
    repeated: bool = False  # whether some warp arrived twice
    complete: bool = False


@dataclass(slots=True)
class Passed:
    """A wait that passed."""

    wait: Access
    parity: int
    tick: int  # of the phase that it saw complete
    learnt: bool  # whether that was news to the warp


class Mbarrier:
    def __init__(self, home: Home, offset: int, count: int, init: Access, earlier: Mbarrier | None) -> None:
        self.home = home
        self.offset = offset
        self.init = init
        self.agent: int = earlier.agent if earlier else home.agenda.new_agent()
        self.valid = True
        self.phase = 0
        self.expected = self.pending = count
        self.expected_bytes = self.received_bytes = 0
        self.copies: list[Copy] = []
        self.users: dict[int, Access] = {}  # each warp's latest use
        self.current: Phase = Phase(earlier.current.tick + 1 if earlier else 1, Clock(home.agenda.cluster))
        self.first_tick = self.current.tick
        self.passed: dict[Actor, deque[Passed]] = {}
        self.surplus: Access | None = None  # an arrival that could as well have been counted in the phase before
        self._past: deque[Phase] = deque(maxlen=_REMEMBERED_PHASES)  # the latest first

    def __str__(self) -> str:
        return self.home.name_of(self.offset)

    def describe(self) -> str:
        state = f"phase {self.phase}, {self.pending} of {self.expected} arrivals missing"
        if (missing := self.expected_bytes - self.received_bytes) < 0:
            state += f", {-missing} bytes unexpected"
        elif self.expected_bytes:
            state += f", {missing} bytes missing of {self.expected_bytes}"
        return f"{self} ({state})"

    def phase_at(self, tick: int) -> Phase | None:
        return next((phase for phase in (self.current, *self._past) if phase.tick == tick), None)

    def count_is_too_low(self) -> str:
        return f"more arrivals reach {self} in one phase than its count of {self.expected}"

    def try_wait(self, warp: Observer, use: Access, parity: int, relaxed: bool, beyond_cta: bool) -> bool:
        """Whether a wait passes.

        A parity cannot tell a phase from the one two before it. So the wait sees the earliest phase that it could in
        any schedule, and learns no more than that: whatever relied on a later one then shows as a race.
        """
        unknown = 0
        for phase in self._past:
            if self._is_known(phase, warp.clock):
                break
            unknown += 1
        behind = unknown - ((self.phase - unknown) & 1 == parity)
        if behind < 0:
            return False
        if behind:
            self._report_ambiguous(warp, parity, would_hang=behind % 2 == 1)
        if behind < len(self._past):
            seen = self._past[behind]
            if behind < unknown:
                seen.waits.append((use, self._wgmmas_issued(warp)))
            warp.acquire(seen.clock, relaxed)
            if seen.afar:
                warp.acquire(seen.afar, relaxed or not beyond_cta, afar=True)
        waits = self.passed.get(warp.actor) or self.passed.setdefault(warp.actor, deque(maxlen=_REMEMBERED_WAITS))
        waits.appendleft(Passed(use, parity, self.current.tick - 1 - behind, behind < unknown))
        return True

    def expect(self, warp: Observer, nbytes: int) -> None:
        self.expected_bytes += nbytes
        if self.expected_bytes - self.received_bytes > MAX_COUNT:
            raise warp.error("barrier", f"{self} expects {self.expected_bytes} bytes, over the limit of {MAX_COUNT}")

    def make_room(self, warp: Observer) -> None:
        """Before a thread arrives: the phase that it means must already be the current one."""
        if not self.pending and self.copies:
            # Hardware faults here. Going on as if the copies had been quick shows which data they race with.
            early = f"{self.describe()} gets an arrival while its phase is still waiting for bytes"
            warp.log.postpone(warp.error("barrier", early, self.copies[0].accesses[0].site("is still copying")))
            self.surplus = self.surplus or warp.access(True)
            for copy in self.copies.copy():
                self._land(copy)
        self._check_previous_phase(warp)

    def arrive(self, count: int, clock: Clock, by: Access) -> None:
        if not 0 < count <= self.pending:
            message = f"{count} arrivals are made on {self.describe()}: check its count, and that only one lane arrives"
            raise SimulationError("barrier", message, by.site("arrives"), self.init.site("sets the count"))
        self.pending -= count
        phase, previous = self.current, self._past[0] if self._past else None
        phase.repeated |= by.actor in phase.arrivers
        phase.arrivers.add(by.actor)
        if previous and by.actor not in previous.arrivers and not previous.repeated and not self.surplus:
            self.surplus = None if self._is_known(previous, clock) else by
        self._signal(clock, by)

    def receive(self, nbytes: int, clock: Clock, by: Access, note: str = "") -> None:
        self.received_bytes += nbytes
        self._signal(clock, by, note)

    def access(self, warp: Observer, writes: bool, unit: Unit) -> Access:
        """An access that is over once the phase in which its copy lands is."""
        return warp.access_by(unit, self.agent, IN_FLIGHT, writes)

    def start_copy(self, warp: Observer, copy: Copy) -> None:
        self._check_previous_phase(warp)
        self.copies.append(copy)
        self.home.agenda.later(copy.accesses[0], partial(self._land, copy))

    def _land(self, copy: Copy) -> None:
        if copy not in self.copies:
            return
        self.copies.remove(copy)
        for access in copy.accesses:
            access.tick = self.current.tick
        self.current.last_copy = copy.accesses[0]
        self.receive(copy.nbytes, copy.clock, copy.accesses[0], copy.note)

    def _is_known(self, phase: Phase, clock: Clock) -> bool:
        if clock.knows(clock.cluster, self.agent, phase.tick):
            return True
        for signal in phase.signals.values():  # noqa: SIM110  (every wait comes here, and `all` is slower)
            if not signal.known_to(clock):
                return False
        return True

    def _check_previous_phase(self, warp: Observer) -> None:
        if self._past and (copy := self._past[0].last_copy) and not copy.known_to(warp.clock):
            message = f"{self} is used for phase {self.phase} with nothing to show that its previous phase is over"
            warp.log.postpone(warp.error("barrier", message, copy.site("completes the previous phase")))

    def _report_ambiguous(self, warp: Observer, parity: int, would_hang: bool) -> None:
        signal = next(iter(self._past[0].signals.values())).site("moves the phase on")
        if self.surplus and would_hang:
            message = f"{self.count_is_too_low()}, so a wait with parity {parity} misses its phase: check the count"
            warp.log.postpone(warp.error("deadlock", message, self.init.site("sets the count"), signal))
        elif would_hang:
            message = f"a wait with parity {parity} misses its phase, which {self.describe()} has already left behind"
            warp.log.postpone(warp.error("deadlock", f"{message}: check the parity", signal))
        else:
            warp.warn("barrier", "a wait's parity fits more than one of the phases that it could meet", signal)

    def _signal(self, clock: Clock, by: Access, note: str = "") -> None:
        phase = self.current
        if by.actor.cta != self.home.cta and by.unit in (Unit.THREAD, Unit.ASYNC_STORE):
            phase.afar = phase.afar or Clock(clock.cluster)
            phase.afar.join(clock)
            clock = clock.keeping(OUT_OF_SCOPE)
        phase.clock.join(clock)
        phase.signals[by.agent] = by
        if self.pending or self.received_bytes < self.expected_bytes:
            return
        if self.received_bytes > self.expected_bytes or self.copies:
            sent = self.received_bytes + sum(copy.nbytes for copy in self.copies)
            remedy = note or next((copy.note for copy in self.copies if copy.note), "expect the bytes of every copy")
            message = f"{self} expects {self.expected_bytes} bytes in phase {self.phase}, but {sent} are sent to it"
            surplus = [copy.accesses[0].site("is still copying") for copy in self.copies[:1]]
            raise SimulationError("barrier", f"{message}: {remedy}", by.site("ends the phase"), *surplus)
        if self._past:
            self._check_waiters_kept_up(self._past[0], phase.clock, by)
        phase.clock.learn(self.agent, phase.tick, Plane.COUNT)
        if phase.afar:  # st.async counts under this barrier's own agent
            phase.afar.learn(self.agent, phase.tick)
            phase.clock.times[self.agent, Plane.SCOPED] = 0
        phase.complete = True
        self._past.appendleft(phase)
        self.current = Phase(phase.tick + 1, phase.clock.copy(), afar=phase.afar and phase.afar.copy())
        self.phase += 1
        self.pending = self.expected
        self.expected_bytes = self.received_bytes = 0
        self.home.agenda.machine.progress += 1

    def _check_waiters_kept_up(self, previous: Phase, clock: Clock, by: Access) -> None:
        for wait, wgmmas in previous.waits:
            if wait.known_to(clock):
                continue
            # A finished wgmma shows that all four of its warps have come that far.
            group = self.home.warpgroups.get(wait.actor.warp // Warpgroup.SIZE)
            if not (group and clock.knows(clock.cluster, group.agent, wgmmas + 1)):
                message = "a slow warp could miss the phase that it waits for: nothing holds the next one back"
                log = self.home.agenda.machine.log
                log.warn("barrier", message, wait.actor.site(wait.instruction), by.site("ends the next phase"))

    def _wgmmas_issued(self, warp: Observer) -> int:
        group = self.home.warpgroups.get(warp.actor.warp // Warpgroup.SIZE)
        return group.queues[warp.actor.warp % Warpgroup.SIZE].issued if group else 0
