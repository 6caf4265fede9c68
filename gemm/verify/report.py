"""The outcomes as one Markdown page, for a person to read or to paste into a bug report."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from gemm.verify.checks import Outcome, Verdict


def summary(outcomes: Sequence[Outcome], planned: int) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes)
    unfinished = [f"{planned - len(outcomes)} not run"] * (len(outcomes) < planned)
    return ", ".join([*(f"{counts[verdict]} {verdict.lower()}" for verdict in Verdict), *unfinished])


def line(outcome: Outcome) -> str:
    return f"{outcome.verdict:<9}{outcome.check.name}" + (f"  ({outcome.remark})" if outcome.remark else "")


def page(gpu: str, machine: Iterable[tuple[str, str]], outcomes: Sequence[Outcome], planned: int) -> str:
    sections = {"Machine": [f"{label:<20}{text}" for label, text in machine]}
    for title, group in itertools.groupby(outcomes, lambda outcome: outcome.check.section):
        sections[title] = "\n".join(map(line, group)).splitlines()
    blocks = (f"## {title}\n\n" + "".join(f"    {text}\n" for text in lines) for title, lines in sections.items())
    return "\n".join([f"# tcgen05 on {gpu}\n\n{summary(outcomes, planned)}.\n", *blocks])
