"""The names of a kernel's shared memory and tensor memory, which its compiler may leave in comments.

Each region is one line, such as `// tcgen05.plan 1 {"space": "shared", "name": "a", ...}`, where 1 is the version.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from descriptors import SharedMemoryPlan, Swizzle, TileLayout

_NOTE = re.compile(r"^[ \t]*// tcgen05\.plan 1 (\{.*\})[ \t\r]*$", re.M)


@dataclass(frozen=True)
class Region:
    """`count` items of `size` bytes or columns. `offset` counts from dynamic shared memory, or from the allocation."""

    space: str  # "shared" or "tensor"
    name: str
    offset: int
    size: int
    stride: int
    count: int
    layout: TileLayout | None = None


def read_notes(text: str) -> Iterator[tuple[int, Region]]:
    """Each region, with its line. A comment cannot be wrong, so one that does not parse is only a comment."""
    line, counted = 1, 0
    for note in _NOTE.finditer(text):
        line, counted = line + text.count("\n", counted, note.start()), note.start()
        try:
            fields = json.loads(note[1])
            tile = fields.pop("layout", None)
            region = Region(**fields, layout=tile and TileLayout(**tile | {"swizzle": Swizzle[tile["swizzle"]]}))
            if min(region.size, region.stride, region.count, region.offset + 1) > 0:
                yield line, region
        except (ValueError, TypeError, KeyError):
            continue


def regions_of(plan: SharedMemoryPlan) -> list[Region]:
    return [Region("shared", r.name, r.offset, r.item_bytes, r.stride, r.count, r.layout) for r in plan]


class Names:
    def __init__(self, regions: Iterable[Region], shared_base: int) -> None:
        self.regions = {(region.space, region.name): region for region in regions}
        self.shared_base = shared_base

    def item_at(self, space: str, place: int) -> str:
        """Such as "operands.full[2]", for a shared address or a column of the allocation; or "" if it has no name."""
        for region in self.regions.values():
            index, within = divmod(place - region.offset - self.shared_base * (space == "shared"), region.stride)
            if region.space == space and 0 <= index < region.count and within < region.size:
                return f"{region.name}[{index}]" if region.count > 1 else region.name
        return ""
