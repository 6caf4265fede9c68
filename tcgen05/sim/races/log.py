"""Collects what is found while a launch runs, and decides what ends it."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

from tcgen05.sim.findings import Finding, Kind, Report, SimulationError, Site

_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|\d+)\b")
_MAX_OUTPUT = 1 << 24  # characters


class _Groups:
    """Findings that say the same of one source line are one, with a count."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Finding] = {}
        self._counts: Counter[Hashable] = Counter()

    def add(self, finding: Finding) -> None:
        site = finding.sites[0]
        # With no line information, the opcode stands in: unrolling would give one mistake many PTX lines.
        place = site.source[0] if site.source else site.instruction.split()[site.instruction.startswith("@")]
        key = (finding.kind, _wording(finding.message), place)
        self._first.setdefault(key, finding)
        self._counts[key] += 1

    def listed(self) -> list[Finding]:
        return [replace(finding, count=self._counts[key]) for key, finding in self._first.items()]


@lru_cache(maxsize=1024)
def _wording(message: str) -> str:
    return _NUMBER.sub("", message)


class Log:
    def __init__(self, strict: bool, keep_going: bool) -> None:
        self.strict = strict
        self.keep_going = keep_going
        self.postponed: SimulationError | None = None
        self._warnings, self._errors = _Groups(), _Groups()
        self._output = io.StringIO()

    def warn(self, kind: Kind, message: str, *sites: Site) -> None:
        if self.strict:
            self.fail(SimulationError(kind, message, *sites))
        else:
            self._warnings.add(Finding(kind, message, sites))

    def fail(self, error: SimulationError) -> None:
        """An error after which the run could go on."""
        if not self.keep_going:
            raise error
        self._errors.add(Finding(error.kind, error.message, error.sites))

    def postpone(self, error: SimulationError) -> None:
        """Hold such an error back, in case its cause turns up."""
        if self.keep_going:
            self.fail(error)
        else:
            self.halt(error)

    def halt(self, error: SimulationError) -> None:
        """A warp cannot go on. The others do, in case they show why."""
        self.postponed = self.postponed or error

    def print(self, text: str) -> None:
        if self._output.tell() < _MAX_OUTPUT:
            self._output.write(text)
            if self._output.tell() >= _MAX_OUTPUT:
                self._output.write(f"\n[the kernel's output is cut here, after {_MAX_OUTPUT:,} characters]\n")

    def verdict(self, error: SimulationError) -> SimulationError:
        """The error to report. A race explains a postponed one; anything else is more likely its consequence."""
        explains = error.kind == "internal" or (error.kind in ("race", "cluster") and len(error.sites) > 1)
        return self.postponed if self.postponed and not explains else error

    def hand_over(self, outcome: Report | SimulationError) -> None:
        outcome.warnings, outcome.errors = self._warnings.listed(), self._errors.listed()
        outcome.output = self._output.getvalue()
