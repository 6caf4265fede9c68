"""Which cell of tensor memory each register of each thread holds in a `tcgen05.ld` or `tcgen05.st`."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

from descriptors import DescriptorError
from descriptors.bits import assign
from descriptors.errors import check_index, integer, one_of, positive
from tmem.addresses import COLUMNS

_MAX_REGISTERS = 128  # in one instruction


class Shape(NamedTuple):
    """One repeat (`.x1`) of a shape: its size, and (thread, register) -> (lane, column)."""

    lanes: int
    columns: int
    registers: int
    cell: Callable[[Any, Any], tuple[Any, Any]]


SHAPES = {
    "32x32b": Shape(32, 1, 1, lambda thread, register: (thread, register)),
    "16x64b": Shape(16, 2, 1, lambda thread, register: (thread // 4 + thread % 2 * 8, thread // 2 % 2)),
    "16x128b": Shape(16, 4, 2, lambda thread, register: (thread // 4 + register * 8, thread % 4)),
    "16x256b": Shape(
        16, 8, 4, lambda thread, register: (thread // 4 + register // 2 * 8, thread % 4 * 2 + register % 2)
    ),
    "16x32bx2": Shape(16, 1, 1, lambda thread, register: (thread % 16, register)),
}


@dataclass(frozen=True)
class Fragment:
    """`count` repeats of `shape`, side by side. Lanes and columns count from the address that is given."""

    shape: str = "32x32b"
    count: int = 1
    _: KW_ONLY
    packed: bool = False
    """A register holds the low halves of two neighbouring cells, the first in its low bits."""
    half_offset: int | None = None
    """For 16x32bx2, the column at which threads 16 to 31 start. Left out, it is where the first 16 end."""

    def __post_init__(self) -> None:
        if self.shape not in SHAPES:
            raise DescriptorError(f"shape must be {one_of(SHAPES)}, not {self.shape!r}")
        assign(self, {"count": positive("count", self.count)})
        if self.shape == "16x32bx2":
            offset = self._width if self.half_offset is None else integer("half_offset", self.half_offset)
            if offset < 0:
                raise DescriptorError(f"half_offset = {offset} must not be negative")
            assign(self, {"half_offset": offset})
        elif self.half_offset is not None:
            raise DescriptorError(f"half_offset is for shape 16x32bx2, not {self.shape}; leave it out")
        if self.columns > COLUMNS:
            raise DescriptorError(
                f"count = {self.count} of {self.shape} covers {self.columns} columns, but tensor memory has {COLUMNS}"
            )

    @property
    def registers(self) -> int:
        """32-bit registers in each thread."""
        return SHAPES[self.shape].registers * self.count

    @property
    def lanes(self) -> int:
        """How many lanes of tensor memory one warp's load or store covers."""
        return SHAPES[self.shape].lanes

    @property
    def columns(self) -> int:
        """Columns from the first that it touches to the last."""
        return self._width + (self.half_offset or 0)

    def cell(self, thread: Any, register: Any) -> tuple[Any, Any]:
        """(lane, column) that `register` of `thread` holds; when `packed`, the column of its low half.

        Takes ints, NumPy arrays or a kernel's run-time integers.
        """
        check_index("thread", thread, 32, "the fragment")
        check_index("register", register, self.registers, "the fragment")
        shape = SHAPES[self.shape]
        lane, column = shape.cell(thread, register % shape.registers)
        column = (column + register // shape.registers * shape.columns) * (2 if self.packed else 1)
        return lane, column + thread // 16 * self.half_offset if self.half_offset else column

    def instructions(self) -> Iterator[tuple[int, "Fragment"]]:
        """(first column, part) for each instruction that it takes: their counts are powers of two."""
        most = _MAX_REGISTERS // SHAPES[self.shape].registers
        done = 0
        while done < self.count:
            count = min(most, 1 << (self.count - done).bit_length() - 1)
            yield done * self._width // self.count, replace(self, count=count)
            done += count

    @property
    def _width(self) -> int:
        return SHAPES[self.shape].columns * self.count * (2 if self.packed else 1)
