"""Collects what is found while a launch runs."""

from __future__ import annotations

from collections.abc import Sequence

from tcgen05.sim.findings import Finding, Kind, SimulationError, Site
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.accesses import Actor


class Log:
    def __init__(self) -> None:
        self.warnings: list[Finding] = []
        self.postponed: SimulationError | None = None
        self._warned: set[object] = set()

    def warn(self, kind: Kind, message: str, actor: Actor, instruction: Instruction, others: Sequence[Site]) -> None:
        """Record a warning, once for each line of source."""
        key = (message, instruction.source or instruction.line)
        if key not in self._warned:
            self._warned.add(key)
            self.warnings.append(Finding(kind, message, (actor.site(instruction), *others)))

    def postpone(self, error: SimulationError) -> None:
        """Hold an error back, in case its cause turns up."""
        self.postponed = self.postponed or error

    def verdict(self, error: SimulationError) -> SimulationError:
        """The error to report. A race explains a postponed one; anything else is more likely its consequence."""
        explains = error.kind == "internal" or (error.kind in ("race", "cluster") and len(error.sites) > 1)
        chosen = self.postponed if self.postponed and not explains else error
        chosen.warnings = self.warnings
        return chosen
