"""Starts clusters, and decides when a launch is stuck."""

from __future__ import annotations

from tcgen05.sim.execution import paths
from tcgen05.sim.execution.clusters import ClusterRunner
from tcgen05.sim.execution.deadlocks import deadlock
from tcgen05.sim.execution.image import Image
from tcgen05.sim.execution.progress import Progress
from tcgen05.sim.execution.stopping import Breakpoint, Stop, Stopped, snapshot
from tcgen05.sim.execution.watchdog import Watchdog
from tcgen05.sim.findings import SimulationError, Site
from tcgen05.sim.report import Report
from tcgen05.sim.snapshot import Snapshot
from tcgen05.sim.state.machine import Machine
from tcgen05.sim.state.tally import counters_of

# With nothing else to run, spinning is a deadlock once it has seen nothing new for this many polls or instructions.
_PATIENCE_POLLS, _PATIENCE_STEPS = 1500, 15_000


class Scheduler:
    """Runs one cluster at a time, and starts the next early only if that one waits on global memory.

    Races between clusters are found by happens-before, so they need not be interleaved.
    """

    def __init__(self, machine: Machine, image: Image, max_steps: int, progress: Progress) -> None:
        self.machine = machine
        self.image = image
        self._resident: list[ClusterRunner] = []
        self._ctas_done = 0
        self._watchdog = Watchdog(image.program.flow, machine.work, max_steps)
        self._progress = progress
        self._stuck_at = -1  # how much had happened when nothing could run; the next two count from then
        self._give_up_at = self._polls = 0

    def run(self, stop: Stop | str | int | None) -> Report:
        machine, state = self.machine, None
        machine.log.keep_state = self._keep_state
        stop_at = None if stop is None else Breakpoint(self.image, stop)
        if machine.numerics != "fast":  # an MMA's formulas multiply in float32
            self.image.step_through(lambda pc: self.image.code[pc].work is not None)
        try:
            try:
                self._run_clusters()
            except Stopped as stopped:
                machine.log.raise_held_back()
                state = self._snapshot(stopped.site)
            if stop_at and not state:
                message = f"stop_at is {stop_at.stop}, but the kernel ended after coming there {stop_at.hits} times"
                raise SimulationError("launch", message)
        except SimulationError as error:
            verdict = machine.log.verdict(error)
            self._keep_state(verdict)
            machine.log.hand_over(verdict)
            raise verdict from verdict.__cause__
        report = Report(self.image.program.entry.name, instructions=machine.steps, ctas=self._ctas_done, state=state)
        report.read, report.written = machine.work.extents(writes=False), machine.work.extents(writes=True)
        report.counters = counters_of(machine.tally)
        machine.log.hand_over(report)
        return report

    def _keep_state(self, error: SimulationError) -> None:
        error.state = error.state or next(filter(None, map(self._snapshot, error.sites)), None)

    def _snapshot(self, site: Site) -> Snapshot | None:
        for cluster in self._resident:
            if any(cta.index == site.cta for cta in cluster.ctas):
                return snapshot(cluster, cluster.warps, self.image.program, site)
        return None

    def _run_clusters(self) -> None:
        machine, resident = self.machine, self._resident
        while resident or machine.clusters_waiting:
            steps = machine.steps
            for cluster in resident.copy():
                if cluster.run(self._watchdog, self._progress):
                    resident.remove(cluster)
                    machine.clusters_done += 1
                    self._ctas_done += len(cluster.ctas)
            if machine.steps != steps and any(cluster.can_run() for cluster in resident):
                continue
            # No other cluster can help one that does not wait for others.
            on_its_own = [cluster for cluster in resident if not cluster.waits_for_others][:1]
            if len(resident) < machine.launch.resident_clusters and not on_its_own and machine.clusters_waiting:
                resident.append(ClusterRunner(machine, machine.next_cluster(), self.image))
            elif resident:
                self._nudge(on_its_own or resident)
        machine.log.raise_held_back()

    def _nudge(self, stuck: list[ClusterRunner]) -> None:
        """Nothing can run. Try what hardware would still do, and failing that report the deadlock."""
        happened = self.machine.progress + self.machine.memory.plain_writes
        if happened != self._stuck_at:
            self._stuck_at, self._give_up_at, self._polls = happened, self.machine.steps + _PATIENCE_STEPS, 0
        for warp in (warp for cluster in stuck for warp in cluster.warps):
            paths.check_convergence(warp)
        if self._polls and any(cluster.release_a_join() for cluster in stuck):
            return
        patient = self._polls < _PATIENCE_POLLS and self.machine.steps < self._give_up_at
        woken = sum(cluster.wake_pollers() for cluster in stuck) if patient else 0
        self._polls += woken
        if not woken and not any(cluster.release_a_join() for cluster in stuck):
            raise deadlock(stuck)
