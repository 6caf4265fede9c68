"""What a run hands back if no error ends it."""

from __future__ import annotations

from dataclasses import dataclass, field

from tcgen05.sim.counters import Counters
from tcgen05.sim.findings import Finding
from tcgen05.sim.snapshot import Snapshot


@dataclass
class Report:
    """The outcome of a run that came to its end, or to `stop_at`."""

    entry: str
    warnings: list[Finding] = field(default_factory=list)
    instructions: int = 0  # counted once per warp
    ctas: int = 0
    errors: list[Finding] = field(default_factory=list)
    """The errors that did not end the run, because of `keep_going`."""
    output: str = ""
    """What `printf` wrote."""
    read: list[tuple[int, int]] = field(default_factory=list)
    """The first address and the end of each array that the kernel read."""
    written: list[tuple[int, int]] = field(default_factory=list)
    counters: Counters = field(default_factory=Counters, compare=False)
    """The work of each source line. Print it for a table."""
    state: Snapshot | None = field(default=None, compare=False)
    """The values, if the run stopped at `stop_at`."""

    def __str__(self) -> str:
        summary = (
            f"{self.entry}: {self.ctas} CTAs, {self.instructions} warp instructions, {len(self.warnings)} warnings"
        )
        summary += f", {len(self.errors)} errors" if self.errors else ""
        summary += f", stopped at\n{self.state.site}" if self.state else ""
        findings = [
            *(f"warning: {warning}" for warning in self.warnings),
            *(f"error: {error}" for error in self.errors),
        ]
        return "\n".join([summary, *findings])
