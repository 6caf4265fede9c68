"""A progress bar that appears only once a run has proved to be long."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .machine import Machine

DELAY_SECONDS = 2.0
_REFRESH_SECONDS = 0.2


@contextlib.contextmanager
def shown(machine: Machine, wanted: bool | None) -> Iterator[None]:
    """`wanted=None` shows it when stderr is a terminal."""
    if not (sys.stderr.isatty() if wanted is None else wanted):
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task("", total=machine.total)
    due = time.monotonic() + DELAY_SECONDS

    def update(clusters_done: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _REFRESH_SECONDS
            bar.update(task, completed=clusters_done, description=f"simulating, {machine.steps:,} instructions")
            bar.start()
            bar.refresh()

    machine.on_progress = update
    try:
        yield
        bar.update(task, completed=machine.total)
    finally:
        if bar.live.is_started:
            bar.stop()
