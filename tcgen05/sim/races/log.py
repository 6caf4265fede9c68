"""Collects what is found while a launch runs, and decides what ends it."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import lru_cache

from tcgen05.sim.findings import Finding, Kind, SimulationError, Site
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.report import Report

_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|\d+)\b")
_MAX_OUTPUT = 1 << 24  # characters


@dataclass(eq=False)
class Race:
    """A race whose cause may yet show. See execution/causes.py."""

    error: SimulationError
    earlier: Access
    later: Access
    where: str


class _Groups:
    """Findings that say the same of one source line are one, with a count."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Finding] = {}
        self._counts: Counter[Hashable] = Counter()

    def add(self, kind: Kind, message: str, sites: tuple[Site, ...]) -> bool:
        """Say whether it is the first of its group."""
        key = _group_of(kind, message, sites[0])
        self._counts[key] += 1
        if is_first := key not in self._first:
            self._first[key] = Finding(kind, message, sites)
        return is_first

    def reword(self, old: SimulationError, new: SimulationError) -> None:
        self._first[_group_of(old.kind, old.message, old.sites[0])] = Finding(new.kind, new.message, new.sites)

    def listed(self) -> list[Finding]:
        return [replace(finding, count=self._counts[key]) for key, finding in self._first.items()]


def _group_of(kind: Kind, message: str, site: Site) -> Hashable:
    # With no line information, the opcode stands in: unrolling would give one mistake many PTX lines.
    place = site.source[0] if site.source else site.instruction.split()[site.instruction.startswith("@")]
    return kind, _wording(message), place


@lru_cache(maxsize=1024)
def _wording(message: str) -> str:
    return _NUMBER.sub("", message)


class Log:
    def __init__(self, strict: bool, keep_going: bool) -> None:
        self.strict = strict
        self.keep_going = keep_going
        self.postponed: SimulationError | None = None
        self.races: list[Race] = []  # whose causes are being looked for
        self.keep_state: Callable[[SimulationError], None] = lambda error: None  # the run goes on after some errors
        self._ended_by: SimulationError | None = None  # such a race; nothing after it is recorded
        self._early_reads: dict[int, SimulationError] = {}  # by line of PTX
        self._cause: SimulationError | None = None
        self._warnings, self._errors = _Groups(), _Groups()
        self._output = io.StringIO()

    def warn(self, kind: Kind, message: str, *sites: Site) -> None:
        if self.strict:
            self.fail(SimulationError(kind, message, *sites))
        elif not self._ended_by:
            self._warnings.add(kind, message, sites)

    def fail(self, error: SimulationError) -> None:
        """An error after which the run could go on."""
        if self.keep_going:
            self._errors.add(error.kind, error.message, error.sites)
        elif not self._ended_by:
            raise error

    def suspect(self, race: Race) -> None:
        """A race, which is as often a symptom as a cause. The run goes on a little, to tell which."""
        if self.keep_going:
            if self._errors.add(race.error.kind, race.error.message, race.error.sites):
                self.races.append(race)
        elif not self._ended_by:
            self._ended_by = race.error
            self.keep_state(race.error)
            self.races.append(race)

    def close(self, race: Race, better: SimulationError | None) -> None:
        """The search for a race's cause is over. Unless the run is to keep going, so is the run."""
        self.races.remove(race)
        if self.keep_going:
            return self._errors.reword(race.error, better or race.error)
        if better:
            race.error.message, race.error.sites = better.message, better.sites
        raise race.error

    def raise_held_back(self) -> None:
        if error := self._ended_by or self.postponed:
            raise error

    def came_early(self, read: Access, error: SimulationError) -> None:
        """A read races with a later write by another lane. If it turns out to have found poison, that is the error."""
        self._early_reads.setdefault(read.instruction.line, error)

    def blame(self, error: SimulationError) -> SimulationError:
        """An error that is the cause of whatever was found before it."""
        self._cause = error
        return error

    def postpone(self, error: SimulationError) -> None:
        """Hold such an error back, in case its cause turns up."""
        if self.keep_going:
            self.fail(error)
        else:
            self.halt(error)

    def halt(self, error: SimulationError) -> None:
        """A warp cannot go on. The others do, in case they show why."""
        if not self.postponed and not self._ended_by:
            self.postponed = error
            self.keep_state(error)

    def print(self, text: str) -> None:
        if self._output.tell() < _MAX_OUTPUT and not self._ended_by:
            self._output.write(text)
            if self._output.tell() >= _MAX_OUTPUT:
                self._output.write(f"\n[the kernel's output is cut here, after {_MAX_OUTPUT:,} characters]\n")

    def verdict(self, error: SimulationError) -> SimulationError:
        """The error to report. A race explains a postponed one; anything else is more likely its consequence."""
        if self._cause or self._ended_by:
            return self._cause or self._ended_by or error
        explains = error.kind == "internal" or (error.kind in ("race", "cluster") and len(error.sites) > 1)
        error = self.postponed if self.postponed and not explains else error
        return self._early_reads.get(error.sites[-1].ptx_line, error) if error.kind == "uninitialized" else error

    def hand_over(self, outcome: Report | SimulationError) -> None:
        outcome.warnings, outcome.errors = self._warnings.listed(), self._errors.listed()
        outcome.output = self._output.getvalue()
