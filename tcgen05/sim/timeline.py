"""A per-warp timeline in the Chrome trace format, which ui.perfetto.dev opens. Time is counted in instructions."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .findings import SimulationError
from .syntax import Instruction

if TYPE_CHECKING:
    from .warp import Warp

MAX_EVENTS = 500_000


class Timeline:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        try:  # now, rather than after a long run
            self._file = None if path is None else Path(path).expanduser().open("w")
        except (OSError, TypeError) as error:
            raise SimulationError("launch", f"timeline = {path!r} cannot be written: {error}") from None
        self.events: list[dict[str, Any]] = []
        self._processes: dict[tuple[int, int, int], int] = {}
        self._threads: set[tuple[int, int]] = set()

    @property
    def recording(self) -> bool:
        return self._file is not None and len(self.events) < MAX_EVENTS

    def ran(self, warp: Warp, start: int) -> None:
        if self.recording:
            self._add(warp, warp.instruction, name="run", ph="X", ts=start, dur=warp.machine.steps - start)

    def waited(self, warp: Warp, instruction: Instruction, start: int, reason: str = "") -> None:
        if self.recording:
            name = reason or instruction.opcode
            self._add(warp, instruction, name=name, ph="X", ts=start, dur=warp.machine.steps - start)

    def flight(self, warp: Warp, instruction: Instruction, start: int) -> None:
        """Asynchronous work that `warp` started has just completed."""
        if self.recording:
            identity = len(self.events)
            for phase, time in (("b", start), ("e", warp.machine.steps)):
                self._add(warp, instruction, name=instruction.opcode, cat="async", ph=phase, ts=time, id=identity)

    def __enter__(self) -> Timeline:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            with self._file:
                json.dump({"traceEvents": self.events, "truncated": len(self.events) >= MAX_EVENTS}, self._file)

    def _add(self, warp: Warp, instruction: Instruction, **event: Any) -> None:
        pid = self._processes.setdefault(warp.cta.index, len(self._processes) + 1)
        track = {"pid": pid, "tid": pid * 64 + warp.index}
        if (pid, warp.index) not in self._threads:
            self._threads.add((pid, warp.index))
            for kind, name in (("process_name", f"CTA {warp.cta.index}"), ("thread_name", f"warp {warp.index}")):
                self.events.append({"name": kind, "ph": "M", "args": {"name": name}, **track})
        where = {"ptx_line": instruction.line, "source": [f"{file}:{line}" for file, line in instruction.source]}
        self.events.append({**event, **track, "args": where})
