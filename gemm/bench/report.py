"""A benchmark's results, as a table, as JSON and as a plot."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.table import Table

from gemm.bench.cases import Case

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Ceilings:
    gpu: str
    teraflops: float
    terabytes_per_second: float

    def floor(self, case: Case) -> float:
        """The microseconds that the case would take at whichever ceiling binds it."""
        return max(case.flops / self.teraflops, case.nbytes / self.terabytes_per_second) / 1e6

    def binding(self, case: Case) -> str:
        return "compute" if case.flops / self.teraflops > case.nbytes / self.terabytes_per_second else "bandwidth"


@dataclass(frozen=True)
class Measurement:
    case: Case
    microseconds: dict[str, float]
    against_cublas: dict[str, float]
    """The time of the case's `RIVAL` over each one's: above 1 is faster."""


@dataclass(frozen=True)
class Results:
    ceilings: Ceilings
    dtype: str
    suites: dict[str, list[Measurement]]

    def share(self, row: Measurement) -> float:
        """How much of the binding ceiling our kernel reaches."""
        return self.ceilings.floor(row.case) / row.microseconds["ours"]

    def table(self, suite: str) -> Table:
        rows, rivals, baseline = self.suites[suite], self._rivals(suite), self.suites[suite][0].case.RIVAL
        table = Table(title=f"{suite}: {self.dtype} on {self.ceilings.gpu}; ratios above 1 beat {baseline}")
        for heading in ("M, N, K", "ours, us", f"{baseline}, us", *rivals, "of ceiling"):
            table.add_column(heading, justify="right")
        for row in rows:
            times = (f"{row.microseconds[name]:.1f}" for name in ("ours", baseline))
            ratios = (f"{row.against_cublas[name]:.3f}" if name in row.against_cublas else "" for name in rivals)
            table.add_row(row.case.label, *times, *ratios, f"{self.share(row):.0%} {self.ceilings.binding(row.case)}")
        table.add_section()
        for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
            table.add_row(label, "", "", *(f"{summary(self._ratios(suite, name)):.3f}" for name in rivals))
        return table

    def write_json(self, path: Path) -> None:
        suites = {
            name: [
                {**asdict(row), "ceiling": self.ceilings.binding(row.case), "share": self.share(row)} for row in rows
            ]
            for name, rows in self.suites.items()
        }
        content = {"version": FORMAT_VERSION, "ceilings": asdict(self.ceilings), "dtype": self.dtype, "suites": suites}
        path.write_text(json.dumps(content, indent=1) + "\n")

    def write_plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(11, 3.4 * len(self.suites)), layout="constrained")
        figure.suptitle(f"{self.dtype} on {self.ceilings.gpu}; labels give our share of the measured ceiling")
        for position, (suite, rows) in enumerate(self.suites.items(), 1):
            axes, rivals = figure.add_subplot(len(self.suites), 1, position), self._rivals(suite)
            width = 0.8 / len(rivals)
            for offset, name in enumerate(rivals):
                places = [index + (offset + 0.5) * width - 0.4 for index in range(len(rows))]
                bars = axes.bar(places, [row.against_cublas.get(name, 0) for row in rows], width, label=name)
                if name == "ours":
                    axes.bar_label(bars, [f"{self.share(row):.0%}" for row in rows], fontsize=7)
            axes.axhline(1, color="black", linewidth=0.8)
            axes.set_xticks(range(len(rows)), [row.case.label for row in rows], rotation=40, ha="right", fontsize=7)
            axes.set(title=suite, ylabel=f"speed against {rows[0].case.RIVAL}")
            axes.margins(x=0.01, y=0.25)
            axes.legend(loc="upper left", ncols=len(rivals), fontsize=8)
        figure.savefig(path, dpi=110)

    def _rivals(self, suite: str) -> list[str]:
        names = (name for row in self.suites[suite] for name in row.against_cublas)
        return [name for name in dict.fromkeys(names) if name != self.suites[suite][0].case.RIVAL]

    def _ratios(self, suite: str, name: str) -> list[float]:
        return [row.against_cublas[name] for row in self.suites[suite] if name in row.against_cublas]
