"""The work that a launch did, line by line. These are exact counts, not a model of time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tcgen05.sim.findings import Site, SourceLine

_HEADINGS = ("wavefronts", "conflicts", "sectors", "TMA bytes", "MMAs", "FLOPs")
_MAX_LABEL = 110


class Work(NamedTuple):
    """What some instructions asked of the memories and the tensor cores."""

    shared_wavefronts: int = 0
    """Passes through shared memory's 32 banks, by threads' loads and stores."""
    bank_conflicts: int = 0
    """The wavefronts beyond those that the same lanes would need if no two met in a bank."""
    global_sectors: int = 0
    """The 32-byte sectors that each warp's load, store or atomic touches."""
    tma_bytes: int = 0
    """The size of each bulk copy, or of its box. A multicast counts once."""
    tensor_core_instructions: int = 0
    """Each `mma.sync`, each `tcgen05.mma`, and each `wgmma` once for its warpgroup."""
    tensor_core_flops: int = 0
    """2 M N K for each of those, with a sparse A counted in full."""


def _sum(works: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*works, strict=True)))


class Counters(Mapping[SourceLine, Work]):
    """The `Work` of each source line that did any. Without line information, lines are those of the file "PTX".

    Attributes:
        total: The whole launch's.
        by_ptx_line: The same counts, for each line of the PTX.
    """

    def __init__(self, counts: Iterable[tuple[Site, Work, int]] = ()) -> None:
        self._counts = sorted(counts, key=lambda count: count[0].ptx_line)
        self._lines: dict[SourceLine, Work] = {}
        self._labels: dict[SourceLine, str] = {}
        self.by_ptx_line: dict[int, Work] = {}
        for site, once, times in self._counts:
            work, line = Work(*(times * count for count in once)), (*site.source, SourceLine("PTX", site.ptx_line))[0]
            self._lines[line] = _sum((self._lines.get(line, Work()), work))
            self.by_ptx_line[site.ptx_line] = _sum((self.by_ptx_line.get(site.ptx_line, Work()), work))
            self._labels.setdefault(line, "" if site.source else f"PTX line {site.ptx_line}  {site.instruction}")
        self.total = _sum(self._lines.values())

    def __add__(self, other: Counters) -> Counters:
        """The work of two launches."""
        return Counters([*self._counts, *other._counts])

    def __getitem__(self, line: SourceLine) -> Work:
        return self._lines[line]

    def __iter__(self) -> Iterator[SourceLine]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    def __repr__(self) -> str:
        return f"Counters(total={self.total})"

    def __str__(self) -> str:
        """A table, with a column for each kind of work that there was."""
        shown = [column for column, count in enumerate(self.total) if count]
        if not shown:
            return "no shared, global or tensor-core work"
        rows = [[*(_HEADINGS[column] for column in shown), "line"]]
        for label, work in [*((self._label(line), self[line]) for line in sorted(self)), ("total", self.total)]:
            rows.append([*(f"{work[column]:,}" if work[column] else "" for column in shown), label[:_MAX_LABEL]])
        widths = [max(len(row[column]) for row in rows) for column in range(len(shown))]
        return "\n".join("  ".join([*map(str.rjust, row, widths), row[-1]]) for row in rows)

    def _label(self, line: SourceLine) -> str:
        return self._labels[line] or str(line).replace(line.file, Path(line.file).name, 1)
