"""What a run found, gathered from its journal."""

import sys
from dataclasses import dataclass, field
from typing import Any

from tcgen05.virtual.journal import Entry

FORMAT_VERSION = 1


def say(text: str) -> None:
    print(f"tcgen05: {text}", file=sys.stderr, flush=True)


@dataclass
class RunReport:
    """Prints each finding when it first turns up, and counts its repeats."""

    launches: list[Entry] = field(default_factory=list)
    findings: dict[str, dict[object, Entry]] = field(default_factory=lambda: {"error": {}, "warning": {}, "note": {}})

    @property
    def has_errors(self) -> bool:
        return bool(self.findings["error"])

    def add(self, entry: Entry) -> None:
        topic = entry.pop("topic")
        if topic == "launch":
            return self.launches.append(entry)
        seen, place = self.findings[topic], _place(entry)
        if place in seen:
            seen[place]["count"] += entry.get("count", 1)
        else:
            seen[place] = {"count": 1, **entry}
            where = f" in {_shortened(entry['kernel'])}" if "kernel" in entry else ""
            say(f"{topic}{where}: {entry.get('text', entry['message'])}")

    def summary(self) -> str:
        seconds = sum(launch["seconds"] for launch in self.launches)
        errors, warnings = (_counted(len(self.findings[topic]), topic) for topic in ("error", "warning"))
        return f"{_counted(len(self.launches), 'launch', 'es')} simulated in {seconds:.1f} s, {errors}, {warnings}"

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


def _shortened(name: str) -> str:
    return name if len(name) <= 80 else name[:77] + "..."
