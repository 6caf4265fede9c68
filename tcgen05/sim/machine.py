"""The whole GPU: launches clusters, and decides when a launch is stuck."""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Callable, Sequence

from . import paths
from .cluster import Cluster
from .findings import Finding, Kind, Report, SimulationError, Site
from .hazards import Actor
from .launch import Launch
from .syntax import Instruction
from .tensor_core import Numerics
from .timeline import Timeline
from .warp import Warp
from .watchdog import Watchdog
from .work import WorkMeter

# With nothing else to run, spinning is a deadlock once it has seen nothing new for this many polls or instructions.
_PATIENCE_POLLS, _PATIENCE_STEPS = 1500, 15_000
_MAX_BLOCKED_LISTED = 12


class Machine:
    """Runs one cluster at a time, and starts the next early only if that one waits on global memory.

    Races between clusters are found by happens-before, so they need not be interleaved.
    """

    def __init__(self, launch: Launch, seed: int, numerics: Numerics, timeline: Timeline, step_limit: int) -> None:
        self.launch = launch
        self.memory = launch.memory
        self.random = random.Random(seed)
        self.numerics = numerics
        self.timeline = timeline
        self.work = WorkMeter()
        self.watchdog = Watchdog(launch.program.flow, self.work, step_limit)
        self.steps = 0
        self.progress = 0  # changes whenever something happens that a spinning warp could be waiting for
        self.report = Report(launch.program.entry.name)
        self.heartbeat: Callable[[], None] = lambda: None
        self.total = math.prod(launch.clusters)
        self._done = 0
        self._stuck_at = -1  # the value of `progress` when nothing could run; the next two count from then
        self._give_up_at = self._polls = 0
        self._warned: set[object] = set()
        self._postponed: SimulationError | None = None
        # A real GPU starts its first wave at once, in no set order; only later clusters can be cancelled.
        first_wave = list(range(min(self.total, launch.resident_clusters, self.random.randint(2, 4))))
        self.random.shuffle(first_wave)
        self._first_wave = first_wave
        self._unlaunched = deque(range(len(first_wave), self.total))

    def run(self) -> Report:
        try:
            self._run_clusters()
        except SimulationError as error:
            # A race explains a postponed error; anything else is more likely to be its consequence.
            explains = error.kind in ("race", "cluster") and len(error.sites) > 1
            if self._postponed and not explains:
                self._postponed.warnings = self.report.warnings
                raise self._postponed from None
            error.warnings = self.report.warnings
            raise
        self.report.instructions = self.steps
        return self.report

    def warn(self, kind: Kind, message: str, actor: Actor, instruction: Instruction, others: Sequence[Site]) -> None:
        """Record a warning, once for each line of source."""
        key = (message, instruction.source or instruction.line)
        if key not in self._warned:
            self._warned.add(key)
            self.report.warnings.append(Finding(kind, message, (actor.site(instruction), *others)))

    def postpone(self, error: SimulationError) -> None:
        self._postponed = self._postponed or error

    def cancel_a_cluster(self) -> int | None:
        """Cluster launch control: hand a cluster that has not started over to the one that asks."""
        # Failing for good while work remains is allowed too, and lets other clusters have some.
        if not self._unlaunched or (self._first_wave and self.random.random() < 0.25):
            return None
        self._done += 1
        return self._unlaunched.popleft() if self.random.random() < 0.5 else self._unlaunched.pop()

    def share_done(self) -> float:
        """By clusters; but a persistent kernel has few, so within each, by the memory that has been covered."""
        return min(max(self._done / self.total, self.work.coverage), (self._done + 1) / self.total, 0.99)

    def _run_clusters(self) -> None:
        resident: list[Cluster] = []
        while resident or self._first_wave or self._unlaunched:
            steps = self.steps
            for cluster in resident.copy():
                if cluster.run():
                    resident.remove(cluster)
                    self._done += 1
                    self.report.ctas += len(cluster.ctas)
                    cluster.close()
            if self.steps != steps and any(cluster.can_run() for cluster in resident):
                continue
            # No other cluster can help one that does not watch global memory.
            on_its_own = [cluster for cluster in resident if not cluster.polls_global_memory][:1]
            has_room = len(resident) < self.launch.resident_clusters
            if has_room and not on_its_own and (self._first_wave or self._unlaunched):
                number = self._first_wave.pop() if self._first_wave else self._unlaunched.popleft()
                resident.append(Cluster(self, number))
            elif resident:
                self._nudge(on_its_own or resident)
        if self._postponed:
            raise self._postponed

    def _nudge(self, stuck: list[Cluster]) -> None:
        """Nothing can run. Try what hardware would still do, and failing that report the deadlock."""
        if self.progress != self._stuck_at:
            self._stuck_at, self._give_up_at, self._polls = self.progress, self.steps + _PATIENCE_STEPS, 0
        for warp in (warp for cluster in stuck for warp in cluster.warps):
            paths.check_convergence(warp)
        if self._polls and any(cluster.release_a_join() for cluster in stuck):
            return
        patient = self._polls < _PATIENCE_POLLS and self.steps < self._give_up_at
        woken = sum(cluster.wake_pollers() for cluster in stuck) if patient else 0
        self._polls += woken
        if not woken and not any(cluster.release_a_join() for cluster in stuck):
            raise self._deadlock(stuck)

    def _deadlock(self, clusters: list[Cluster]) -> SimulationError:
        """Describe what every warp is waiting for. Warps that wait alike are listed once."""
        code = self.launch.program.code
        kind: Kind = "deadlock"
        blocked: dict[tuple[int, str], list[Warp]] = {}
        for warp in (warp for cluster in clusters for warp in cluster.warps):
            for path in warp.paths:
                reason = path.wait.describe() if path.wait else f"waits for its lanes {path.missing:#010x}"
                self.timeline.waited(warp, code[path.pc].instruction, path.waiting_since, reason)
                blocked.setdefault((path.pc, reason), []).append(warp)
                kind = path.wait.kind if path.wait and path.wait.kind != "deadlock" else kind
        # Warps at CTA and cluster barriers are usually only waiting for the ones that are really stuck.
        ordered = sorted(
            blocked.items(), key=lambda item: ("bytes missing" not in item[0][1], "mbarrier" not in item[0][1])
        )
        sites = [
            warps[0].actor.site(code[pc].instruction, reason + (f" (as do {len(warps) - 1} more)" if warps[1:] else ""))
            for (pc, reason), warps in ordered[:_MAX_BLOCKED_LISTED]
        ]
        message = "no warp can go on, and no asynchronous work is left to finish"
        if waiting := len(self._first_wave) + len(self._unlaunched) if clusters[0].polls_global_memory else 0:
            message += f"; {waiting} more clusters cannot start until one of the {len(clusters)} resident ones ends"
        return SimulationError(kind, message, *sites)
