"""What a run hands back: warnings in a `Report`, or one `SimulationError`."""

from __future__ import annotations

import linecache
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal[
    "deadlock",
    "race",
    "proxy-fence",
    "uninitialized",
    "out-of-bounds",
    "barrier",
    "tmem",
    "descriptor",
    "divergence",
    "cluster",
    "unsupported",
    "syntax",
    "launch",
    "limit",
    "internal",
]


class SourceLine(NamedTuple):
    """A line of the program that the PTX was compiled from."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}  {linecache.getline(self.file, self.line).strip()}".rstrip()


@dataclass(frozen=True)
class Site:
    """One side of a finding: an instruction, and the warp that executed it."""

    ptx_line: int
    instruction: str
    source: tuple[SourceLine, ...] = ()  # innermost first, then the calls that it was inlined into
    cta: tuple[int, int, int] | None = None
    warp: int | None = None
    role: str = ""

    def __str__(self) -> str:
        who = "" if self.cta is None else f"CTA {self.cta} warp {self.warp}"
        heading = ": ".join(part for part in (who, self.role) if part)
        instruction = self.instruction if len(self.instruction) <= 150 else self.instruction[:146] + " ..."
        lines = [*map(str, self.source), f"PTX line {self.ptx_line}  {instruction}"]
        return "\n".join(([f"  {heading}"] if heading else []) + [f"    {line}" for line in lines])


@dataclass(frozen=True)
class Finding:
    """Something wrong with a kernel, and the instructions involved."""

    kind: Kind
    message: str
    sites: tuple[Site, ...] = ()
    count: int = 1
    """How often the run met this on the first site's source line. The message and sites are the first time's."""

    def __str__(self) -> str:
        times = f" ({self.count:,} times)" if self.count > 1 else ""
        return "\n".join([f"{self.kind}: {self.message}{times}", *map(str, self.sites)])


class SimulationError(Exception):
    """The kernel would fail on a GPU, or cannot be simulated.

    `warnings`, `errors` and `output` are those of a `Report`, up to where the run stopped.
    """

    def __init__(self, kind: Kind, message: str, *sites: Site) -> None:
        super().__init__(kind, message, *sites)
        self.kind = kind
        self.message = message
        self.sites = sites
        self.warnings: list[Finding] = []
        self.errors: list[Finding] = []
        self.output = ""

    def __str__(self) -> str:
        return str(Finding(self.kind, self.message, self.sites))


STUMBLES = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, AssertionError)


def own_fault(error: Exception, site: Site) -> SimulationError:
    """What to raise when the simulator's own code fails on an instruction."""
    message = f"this is a bug in the simulator, not in the kernel; please report it with the PTX: {error!r}"
    return SimulationError("internal", message, site)


class Postponed(Exception):
    """Stops one warp and lets the others go on.

    Reading memory that nothing wrote is often a race whose write comes later in this schedule. If that write turns
    up, the race is reported, as it would be in the other order; if it does not, `error` is.
    """

    def __init__(self, error: SimulationError) -> None:
        self.error = error


@dataclass
class Report:
    """The outcome of a run that came to its end."""

    entry: str
    warnings: list[Finding] = field(default_factory=list)
    instructions: int = 0  # counted once per warp
    ctas: int = 0
    errors: list[Finding] = field(default_factory=list)
    """What `keep_going` went on after."""
    output: str = ""
    """What `printf` wrote."""
    read: list[tuple[int, int]] = field(default_factory=list)
    """The first address and the end of each array that the kernel read."""
    written: list[tuple[int, int]] = field(default_factory=list)

    def __str__(self) -> str:
        summary = (
            f"{self.entry}: {self.ctas} CTAs, {self.instructions} warp instructions, {len(self.warnings)} warnings"
        )
        summary += f", {len(self.errors)} errors" if self.errors else ""
        findings = [
            *(f"warning: {warning}" for warning in self.warnings),
            *(f"error: {error}" for error in self.errors),
        ]
        return "\n".join([summary, *findings])
