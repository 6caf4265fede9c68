"""Interleaves the warps of one cluster."""

from __future__ import annotations

from dataclasses import replace

from tcgen05.sim.execution import paths
from tcgen05.sim.execution.causes import Inquest
from tcgen05.sim.execution.executor import run_path
from tcgen05.sim.execution.image import Image
from tcgen05.sim.execution.paths import Path, RunningWarp
from tcgen05.sim.execution.progress import Progress
from tcgen05.sim.execution.stopping import Stopped
from tcgen05.sim.execution.watchdog import Watchdog
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.state.cluster import Cluster
from tcgen05.sim.state.machine import Machine

_QUANTA = (3, 17, 80, 300, 600)  # instructions that a warp runs before another gets a turn
_STEPS_BETWEEN_LOOKS = 200  # at the time, and for an endless loop


class ClusterRunner(Cluster):
    def __init__(self, machine: Machine, number: int, image: Image) -> None:
        super().__init__(machine, number)
        self._inquest = Inquest(self)
        self._paired = 2 in image.program.symbols.cta_groups
        warps = range(machine.launch.warps)
        self.warps = [RunningWarp(self, cta, index, image) for cta in self.ctas for index in warps]
        for warp in self.warps:
            image.start_registers(warp)
            warp.paths.append(Path(0, warp.alive))

    def run(self, watchdog: Watchdog, progress: Progress) -> bool:
        """Run until nothing more can happen here, and say whether every warp has ended."""
        try:
            self._interleave(watchdog, progress)
        except (SimulationError, Stopped):
            self._inquest.pursue(final=True)
            raise
        self._inquest.pursue(final=True)
        if not self.warps:
            self._check_pairs()
            self.machine.multiprocessors.leave(self.placement)
        return not self.warps

    def _interleave(self, watchdog: Watchdog, progress: Progress) -> None:
        machine = self.machine
        while True:
            if ready := self._ready():
                (warp, path), start = machine.choose(ready), machine.steps
                machine.steps += run_path(warp, path, machine.choose(_QUANTA))
                path.waiting_since = machine.steps
                if machine.timeline.is_wanted:
                    machine.timeline.ran(warp.actor, warp.instruction, start, machine.steps)
                if start // _STEPS_BETWEEN_LOOKS != machine.steps // _STEPS_BETWEEN_LOOKS:
                    progress.tick()
                    watchdog.check(machine.steps, warp, path, self.warps)
                if machine.log.races:
                    self._inquest.pursue(final=False)
                if not warp.alive:
                    self.warps.remove(warp)
            elif not self.agenda.finish_one():
                return

    def _check_pairs(self) -> None:
        """A pair gives up its permit to allocate together, or not at all."""
        if not self._paired:
            return
        for pair in zip(self.ctas[::2], self.ctas[1::2], strict=True):
            permits = [cta.tensor_memory.relinquished for cta in pair if cta.has_used_tensor_memory]
            if len(done := [each.site("gives up the permit") for each in permits if each]) == 1:
                message = (
                    "only one CTA of the pair executes tcgen05.relinquish_alloc_permit, which may block until its peer "
                    "does too: execute it in one warp of each"
                )
                self.machine.log.warn("tmem", message, *done)

    def can_run(self) -> bool:
        return bool(self._ready())

    def _ready(self) -> list[tuple[RunningWarp, Path]]:
        return [
            (warp, path)
            for warp in self.warps
            for path in warp.paths
            if not path.missing and (path.wait is None or path.wait.ready())
        ]

    def wake_pollers(self) -> int:
        """Let every spinning warp look once more: it may be polling several things, or be about to time out."""
        woken = 0
        for path in (path for warp in self.warps for path in warp.paths):
            if path.wait and path.wait.is_poll:
                path.wait = replace(path.wait, ready=lambda: True)
                woken += 1
        return woken

    def release_a_join(self) -> bool:
        for warp in self.warps:
            if warp.joins:
                paths.leave_join(warp, warp.joins[0])
                return True
        return False
