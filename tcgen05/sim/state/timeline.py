"""A per-warp timeline in the Chrome trace format, which ui.perfetto.dev opens. Time is counted in instructions."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from tcgen05.sim.findings import SimulationError
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.accesses import Actor

MAX_EVENTS = 500_000


class Timeline:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        try:  # now, rather than after a long run
            self._file = None if path is None else Path(path).expanduser().open("w")
        except (OSError, TypeError) as error:
            raise SimulationError("launch", f"timeline = {path!r} cannot be written: {error}") from None
        self.is_wanted = path is not None
        self.events: list[dict[str, Any]] = []
        self._processes: dict[tuple[int, int, int], int] = {}
        self._threads: set[tuple[int, int]] = set()

    @property
    def recording(self) -> bool:
        return self._file is not None and len(self.events) < MAX_EVENTS

    def ran(self, actor: Actor, instruction: Instruction, start: int, end: int) -> None:
        if self.recording:
            self._add(actor, instruction, name="run", ph="X", ts=start, dur=end - start)

    def waited(self, actor: Actor, instruction: Instruction, start: int, end: int, reason: str = "") -> None:
        if self.recording:
            name = reason or instruction.opcode
            self._add(actor, instruction, name=name, ph="X", ts=start, dur=end - start)

    def flight(self, actor: Actor, instruction: Instruction, start: int, end: int) -> None:
        """Asynchronous work that `actor` started has just completed."""
        if self.recording:
            identity = len(self.events)
            for phase, time in (("b", start), ("e", end)):
                self._add(actor, instruction, name=instruction.opcode, cat="async", ph=phase, ts=time, id=identity)

    def __enter__(self) -> Timeline:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            with self._file:
                json.dump({"traceEvents": self.events, "truncated": len(self.events) >= MAX_EVENTS}, self._file)

    def _add(self, actor: Actor, instruction: Instruction, **event: Any) -> None:
        pid = self._processes.setdefault(actor.cta, len(self._processes) + 1)
        track = {"pid": pid, "tid": pid * 64 + actor.warp}
        if (pid, actor.warp) not in self._threads:
            self._threads.add((pid, actor.warp))
            for kind, name in (("process_name", f"CTA {actor.cta}"), ("thread_name", f"warp {actor.warp}")):
                self.events.append({"name": kind, "ph": "M", "args": {"name": name}, **track})
        where = {"ptx_line": instruction.line, "source": [f"{file}:{line}" for file, line in instruction.source]}
        self.events.append({**event, **track, "args": where})
