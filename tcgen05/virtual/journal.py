"""The record of a run. Each process appends lines of JSON to one file, and `tcgen05 run` reads and prints them.

A test runner that captures a program's output therefore cannot hide a finding.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

Entry = dict[str, Any]
Topic = Literal["launch", "error", "warning", "note"]


class Journal:
    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._position = 0

    def write(self, topic: Topic, **fields: Any) -> None:
        if self._path.exists():  # a daemon may outlive the run
            with self._path.open("ab", buffering=0) as file:
                file.write(json.dumps({"topic": topic, **fields}).encode() + b"\n")

    def read_new(self) -> Iterator[Entry]:
        with self._path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if line.endswith(b"\n"):  # otherwise it is still being written
                    self._position += len(line)
                    yield json.loads(line)
