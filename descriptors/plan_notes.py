"""A plan's names, as comments in a kernel's PTX. The simulator reads them, to say `operands.full[2]` for an address.

Each region is one line, such as `// tcgen05.plan 1 {"space": "shared", "name": "a", ...}`, where 1 is the version.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

from descriptors.shared_plan import SharedMemoryPlan
from descriptors.swizzle import Swizzle
from descriptors.tile_layout import TileLayout

_PREFIX = "// tcgen05.plan 1 "
_NOTE = re.compile(rf"^[ \t]*{re.escape(_PREFIX)}(\{{.*\}})[ \t\r]*$", re.M)
_SPECIAL = re.compile(r"[$/;]")  # to inline assembly, or to tools that read PTX


@dataclass(frozen=True)
class Note:
    """`count` items of `size` bytes or columns. `offset` counts from dynamic shared memory, or from the allocation."""

    space: str  # "shared" or "tensor"
    name: str
    offset: int
    size: int
    stride: int
    count: int
    layout: TileLayout | None = None

    def __str__(self) -> str:
        tile = self.layout and asdict(self.layout) | {"swizzle": self.layout.swizzle.name}
        text = json.dumps(vars(self) | {"layout": tile})
        return _PREFIX + _SPECIAL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def shared_notes(plan: SharedMemoryPlan) -> list[Note]:
    return [Note("shared", r.name, r.offset, r.item_bytes, r.stride, r.count, r.layout) for r in plan]


def as_comments(notes: Iterable[Note]) -> str:
    return "\n".join(map(str, notes))


def read_notes(ptx: str) -> Iterator[tuple[int, Note]]:
    """Each note, with its line. One that does not parse is only a comment."""
    line, counted = 1, 0
    for found in _NOTE.finditer(ptx):
        line, counted = line + ptx.count("\n", counted, found.start()), found.start()
        try:
            fields = json.loads(found[1])
            tile = fields.pop("layout", None)
            note = Note(**fields, layout=tile and TileLayout(**tile | {"swizzle": Swizzle[tile["swizzle"]]}))
            if min(note.size, note.stride, note.count, note.offset + 1) > 0:
                yield line, note
        except (ValueError, TypeError, KeyError):
            continue
