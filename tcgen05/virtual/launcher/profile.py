"""`--profile`: the work of each kernel's source lines, summed over a run's launches."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tcgen05.virtual.journal import Entry
from tcgen05.virtual.launcher.names import readable


def tables(launches: list[Entry]) -> Iterator[str]:
    """One for each kernel, from the `work` that its launches recorded."""
    from tcgen05 import sim  # only a run with --profile waits for this

    counts = defaultdict(list)
    for launch in launches:
        for row in launch["work"]:
            site = sim.Site(0, "", (sim.SourceLine(row["file"], row["line"]),))
            counts[launch["kernel"]].append((site, sim.Work(*(row[name] for name in sim.Work._fields)), 1))
    for kernel, times in Counter(launch["kernel"] for launch in launches).items():
        yield f"the work of {readable(kernel)}, in {times} launch{'es' * (times != 1)}:\n{sim.Counters(counts[kernel])}"
