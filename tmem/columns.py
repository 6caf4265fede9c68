"""Shares the columns of one tensor-memory allocation among accumulators, operands and scales."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from descriptors import DescriptorError, InstructionDescriptor
from descriptors.errors import check_index, integer, one_of, positive
from descriptors.integers import round_up
from tmem.accumulators import AccumulatorLayout
from tmem.addresses import COLUMNS

ALLOCATION_SIZES = (32, 64, 128, 256, 512)


def allocation_size(columns: int) -> int:
    """The smallest allocation that holds `columns` columns."""
    if not 0 <= integer("columns", columns) <= COLUMNS:
        raise DescriptorError(f"columns = {columns} does not fit in tensor memory, which has {COLUMNS}")
    return next(size for size in ALLOCATION_SIZES if size >= columns)


@dataclass(frozen=True)
class ColumnRange:
    """`count` items of `columns` columns each, `stride` apart, from column `offset` of the allocation."""

    name: str
    offset: int
    columns: int
    stride: int
    count: int

    @property
    def end(self) -> int:
        """The first column after the last item."""
        return self.offset + (self.count - 1) * self.stride + self.columns

    def at(self, index: Any) -> Any:
        """The first column of item `index`, which may be a kernel's run-time integer."""
        check_index("index", index, self.count, repr(self.name))
        return self.offset + index * self.stride


class ColumnPlan:
    """Ranges of columns, in the order in which they are added."""

    def __init__(self) -> None:
        self._ranges: dict[str, ColumnRange] = {}

    def add(self, name: str, columns: int, count: int = 1, *, alignment: int = 4) -> ColumnRange:
        """Add `count` items. The default alignment is what CUTLASS keeps for scales and sparsity metadata."""
        if name in self._ranges:
            raise DescriptorError(f"the plan already has a range named {name!r}")
        columns, alignment = positive("columns", columns), positive("alignment", alignment)
        offset, stride = round_up(self.used, alignment), round_up(columns, alignment)
        added = ColumnRange(name, offset, columns, stride, positive("count", count))
        if added.end > COLUMNS:
            raise DescriptorError(
                f"{name!r} ({count} x {columns} columns) would bring tensor memory to {added.end} columns, "
                f"but it has {COLUMNS}; use fewer stages or a smaller n"
            )
        self._ranges[name] = added
        return added

    def accumulator(self, name: str, instruction: InstructionDescriptor, count: int = 1) -> ColumnRange:
        """Add `count` accumulators of `instruction`."""
        return self.add(name, AccumulatorLayout(instruction).columns, count)

    @property
    def used(self) -> int:
        """How many columns the ranges take, before that is rounded up to an allocation."""
        return max((item.end for item in self), default=0)

    @property
    def columns(self) -> int:
        """How many columns to allocate: `used`, rounded up to a legal size."""
        return allocation_size(self.used)

    def __iter__(self) -> Iterator[ColumnRange]:
        return iter(self._ranges.values())

    def __getitem__(self, name: str) -> ColumnRange:
        if name not in self._ranges:
            known = f"; it has {one_of(map(repr, self._ranges))}" if self._ranges else ""
            raise DescriptorError(f"the plan has no range named {name!r}{known}")
        return self._ranges[name]
