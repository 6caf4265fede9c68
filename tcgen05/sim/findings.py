"""What is wrong with a kernel: a `Finding`, or the one `SimulationError` that ends its run."""

from __future__ import annotations

import linecache
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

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

    `warnings`, `errors` and `output` are those of a `Report`, up to where the run stopped. `state` is a `Snapshot` of
    the values at the error, or None if no warp was running.
    """

    def __init__(self, kind: Kind, message: str, *sites: Site) -> None:
        super().__init__(kind, message, *sites)
        self.kind = kind
        self.message = message
        self.sites = sites
        self.warnings: list[Finding] = []
        self.errors: list[Finding] = []
        self.output = ""
        self.state: Any = None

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
