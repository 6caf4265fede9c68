"""What a kernel's plans call the parts of its shared memory and tensor memory."""

from __future__ import annotations

from collections.abc import Iterable

from descriptors.plan_notes import Note


class Names:
    def __init__(self, regions: Iterable[Note], shared_base: int) -> None:
        self.regions = {(region.space, region.name): region for region in regions}
        self.shared_base = shared_base

    def item_at(self, space: str, place: int) -> str:
        """Such as "operands.full[2]", for a shared address or a column of the allocation; or "" if it has no name."""
        for region in self.regions.values():
            index, within = divmod(place - region.offset - self.shared_base * (space == "shared"), region.stride)
            if region.space == space and 0 <= index < region.count and within < region.size:
                return f"{region.name}[{index}]" if region.count > 1 else region.name
        return ""
