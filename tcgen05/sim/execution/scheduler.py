"""Starts clusters, and decides when a launch is stuck."""

from __future__ import annotations

from tcgen05.sim.execution import paths
from tcgen05.sim.execution.clusters import ClusterRunner
from tcgen05.sim.execution.deadlocks import deadlock
from tcgen05.sim.execution.image import Image
from tcgen05.sim.execution.progress import Progress
from tcgen05.sim.execution.watchdog import Watchdog
from tcgen05.sim.findings import Report, SimulationError
from tcgen05.sim.state.machine import Machine

# With nothing else to run, spinning is a deadlock once it has seen nothing new for this many polls or instructions.
_PATIENCE_POLLS, _PATIENCE_STEPS = 1500, 15_000


class Scheduler:
    """Runs one cluster at a time, and starts the next early only if that one waits on global memory.

    Races between clusters are found by happens-before, so they need not be interleaved.
    """

    def __init__(self, machine: Machine, image: Image, max_steps: int, progress: Progress) -> None:
        self.machine = machine
        self.image = image
        self._ctas_done = 0
        self._watchdog = Watchdog(image.program.flow, machine.work, max_steps)
        self._progress = progress
        self._stuck_at = -1  # how much had happened when nothing could run; the next two count from then
        self._give_up_at = self._polls = 0

    def run(self) -> Report:
        machine = self.machine
        try:
            self._run_clusters()
        except SimulationError as error:
            verdict = machine.log.verdict(error)
            machine.log.hand_over(verdict)
            raise verdict from verdict.__cause__
        report = Report(self.image.program.entry.name, instructions=machine.steps, ctas=self._ctas_done)
        report.read, report.written = machine.work.extents(writes=False), machine.work.extents(writes=True)
        machine.log.hand_over(report)
        return report

    def _run_clusters(self) -> None:
        machine = self.machine
        resident: list[ClusterRunner] = []
        while resident or machine.clusters_waiting:
            steps = machine.steps
            for cluster in resident.copy():
                if cluster.run(self._watchdog, self._progress):
                    resident.remove(cluster)
                    machine.clusters_done += 1
                    self._ctas_done += len(cluster.ctas)
            if machine.steps != steps and any(cluster.can_run() for cluster in resident):
                continue
            # No other cluster can help one that does not watch global memory.
            on_its_own = [cluster for cluster in resident if not cluster.polls_global_memory][:1]
            if len(resident) < machine.launch.resident_clusters and not on_its_own and machine.clusters_waiting:
                resident.append(ClusterRunner(machine, machine.next_cluster(), self.image))
            elif resident:
                self._nudge(on_its_own or resident)
        if machine.log.postponed:
            raise machine.log.postponed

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
