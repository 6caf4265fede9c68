"""Tells the user how far a long run has come: a bar on a terminal, and now and then a line anywhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    import rich.progress

DELAY_SECONDS = 2.0  # before the bar
LOG_DELAY_SECONDS = 10.0  # before the first line, unless progress was asked for
_REFRESH_SECONDS, _LOG_SECONDS = 0.2, 30.0
_LONG_SECONDS = 60.0
_ADVICE = (
    "The simulator runs and checks every instruction on the CPU, so this will take minutes. A smaller problem tests "
    "the same code sooner, and a GPU or NumPy gives the values alone far faster."
)


class Progress:
    _has_advised: ClassVar[bool] = False

    def __init__(self, wanted: bool | None, share_done: Callable[[], float]) -> None:
        self._share_done = share_done
        self._on_terminal = bool(sys.stderr and sys.stderr.isatty())
        self._start = time.monotonic()
        delay = DELAY_SECONDS if wanted or self._on_terminal else LOG_DELAY_SECONDS
        self._due = self._start + delay if wanted or wanted is None else float("inf")
        self._bar: rich.progress.Progress | None = None

    def tick(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + (_REFRESH_SECONDS if self._on_terminal else _LOG_SECONDS)
        share, elapsed = self._share_done(), now - self._start
        left = elapsed * (1 - share) / share if 0 < share < 1 else None
        if elapsed + (left or 0) > _LONG_SECONDS and not Progress._has_advised:
            Progress._has_advised = True
            self._say(_ADVICE)
        status = f"{_duration(elapsed)} so far" + ("" if left is None else f", about {_duration(left)} left")
        if self._on_terminal:
            self._draw(share, status)
        else:
            self._say(f"simulating: {share:.0%} done, {status}")

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()
        if isinstance(error, KeyboardInterrupt):
            error.add_note(f"The simulation was stopped at {self._share_done():.0%}: its outputs are partly written.")

    def _say(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(text, highlight=False)
        else:
            print(text, file=sys.stderr, flush=True)

    def _draw(self, share: float, status: str) -> None:
        if self._bar is None:
            from rich import console, progress  # here, since most runs are over before they need it

            self._bar = progress.Progress(
                *("simulating", progress.BarColumn(), progress.TaskProgressColumn(), "{task.description}"),
                console=console.Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task("", total=1)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=share, description=status, refresh=True)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
