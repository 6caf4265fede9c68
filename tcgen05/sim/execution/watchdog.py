"""Tells an endless loop from a long one."""

from __future__ import annotations

import time
from collections.abc import Iterable

import numpy as np

from tcgen05.sim.decode.flow import ControlFlow
from tcgen05.sim.decode.op import Op
from tcgen05.sim.execution.paths import Path, RunningWarp
from tcgen05.sim.lanes import SIGNED, flags_of
from tcgen05.sim.state.warp import Warp
from tcgen05.sim.state.work import WorkMeter

DEFAULT_STEPS = 1_000_000
SECONDS = 8.0  # of CPU time, for that many steps: some instructions take a thousand times as long as others
_STEPS_WITH_NO_WAY_OUT = 50_000  # such a loop gets this long to show a more telling error
_UNTIMED_STEPS = 200
_MOST_STRETCHES = 1000  # a counter that needs longer than this to reach its bound has missed it
_WRAPPED = 1 << 30  # as has one that is this far away


class Watchdog:
    """A loop is endless if, for a whole stretch, it does no work and no counter comes closer to ending it."""

    def __init__(self, flow: ControlFlow, meter: WorkMeter, max_steps: int) -> None:
        self._flow, self._meter, self._max_steps = flow, meter, max_steps
        self._seconds = SECONDS * max(1, max_steps / DEFAULT_STEPS)
        self._work = -1
        self._since, self._started = 0, 0.0  # the stretch's first step, and its first CPU time
        self._halfway: dict[tuple[Warp, Op], int] | None = None

    def check(self, steps: int, warp: Warp, running: Path, warps: Iterable[RunningWarp]) -> None:
        if self._work != self._meter.count:
            self._work = self._meter.count
            self._restart(steps)
        idle = steps - self._since
        if idle < _UNTIMED_STEPS:
            return
        self._started = self._started or time.thread_time()
        spent = max(idle / self._max_steps, (time.thread_time() - self._started) / self._seconds)
        if (idle > _STEPS_WITH_NO_WAY_OUT or spent > 1) and running.pc in self._flow.trapped:
            raise warp.error("limit", "the loop here is endless: no branch leads out of it")
        if self._halfway is None:
            self._halfway = self._distances(warps) if spent > 0.5 else None
        elif spent > 1:
            if not any(_is_closing(self._halfway.get(key, 0), left) for key, left in self._distances(warps).items()):
                message = (
                    f"the loop here looks endless: in {idle:,} instructions it reached no new global memory, and came "
                    "no nearer to its end. If it is only long, raise max_steps"
                )
                raise warp.error("limit", message)
            self._restart(steps)

    def _restart(self, steps: int) -> None:
        self._since, self._started, self._halfway = steps, 0.0, None

    def _distances(self, warps: Iterable[RunningWarp]) -> dict[tuple[Warp, Op], int]:
        """For each comparison that can end a warp's loop, how far apart its two sides are."""
        distances: dict[tuple[Warp, Op], int] = {}
        for warp in warps:
            warp.write_temporaries()
            for lanes, test in ((path.mask, test) for path in warp.paths for test in self._flow.exit_tests(path.pc)):
                a, b = (warp.registers[slot][flags_of(lanes)] for slot in test.reads[:2])
                distances[warp, test] = int(np.abs((a - b).view(SIGNED[8 * a.itemsize])).max())
        return distances


def _is_closing(before: int, now: int) -> bool:
    return 0 <= now < min(before, _WRAPPED) and now < (before - now) * _MOST_STRETCHES
