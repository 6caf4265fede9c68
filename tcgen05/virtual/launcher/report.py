"""What a run found, gathered from its journal."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tcgen05.virtual.journal import Entry
from tcgen05.virtual.launcher.names import readable

FORMAT_VERSION = 1


def say(text: str) -> None:
    print(f"tcgen05: {text}", file=sys.stderr, flush=True)


@dataclass
class RunReport:
    """Prints each finding when it first turns up, and counts its repeats."""

    launches: list[Entry] = field(default_factory=list)
    findings: dict[str, dict[object, Entry]] = field(default_factory=lambda: {"error": {}, "warning": {}, "note": {}})

    def add(self, entry: Entry) -> None:
        topic = entry.pop("topic")
        if topic == "launch":
            return self.launches.append(entry)
        seen, place = self.findings[topic], _place(entry)
        if place in seen:
            seen[place]["count"] += entry.get("count", 1)
            return
        # Shipping kernels have one habit on dozens of lines, so only the first is shown in full.
        is_familiar = topic == "warning" and any(other["message"] == entry["message"] for other in seen.values())
        seen[place] = {"count": 1, **entry}
        where = f" in {readable(entry['kernel'])}" if "kernel" in entry else ""
        if not is_familiar:
            say(f"{topic}{where}: {entry.get('text', entry['message'])}")

    def summary(self) -> Iterator[str]:
        """The lines that end a run."""
        yield from self._further_places()
        placed = [error for error in self.findings["error"].values() if error.get("sites")]
        for error in placed:
            yield f"error: {error['kind']} in {readable(error['kernel'])}, at {_places([error])}"
        if any(not error["sites"][0]["source"] for error in placed):
            yield "note: to see source lines, compile with line information, as `nvcc -lineinfo` does"
        seconds = sum(launch["seconds"] for launch in self.launches)
        errors, warnings = (_counted(len(self.findings[topic]), topic) for topic in ("error", "warning"))
        yield f"{_counted(len(self.launches), 'launch', 'es')} simulated in {seconds:.1f} s, {errors}, {warnings}"

    def _further_places(self) -> Iterator[str]:
        by_message = defaultdict(list)
        for warning in self.findings["warning"].values():
            by_message[warning["message"]].append(warning)
        for first, *others in by_message.values():
            if others:
                yield f"warning: {first['kind']}: {first['message']}, also at {_places(others)}"

    def as_json(self, **about_the_run: Any) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            **about_the_run,
            "errors": list(self.findings["error"].values()),
            "warnings": list(self.findings["warning"].values()),
            "notes": [note["message"] for note in self.findings["note"].values()],
            "launches": self.launches,
        }


def _place(entry: Entry) -> object:
    """Findings of one kind on one source line are one finding, whichever kernel, launch or process met them."""
    if not entry.get("sites"):
        return entry["message"]
    site = entry["sites"][0]
    return entry["kind"], repr(site["source"] or (entry["kernel"], site["ptx_line"]))


def _counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count} {noun}{plural * (count != 1)}"


def _places(findings: list[Entry]) -> str:
    """Such as "gemm.py:10, 25; PTX line 7"."""
    lines = defaultdict(set)
    for site in (finding["sites"][0] for finding in findings if finding["sites"]):
        file, line = site["source"][0] if site["source"] else ("", site["ptx_line"])
        lines[f"{os.path.basename(file)}:" if file else "PTX line "].add(line)
    return "; ".join(file + ", ".join(map(str, sorted(numbers))) for file, numbers in lines.items())
