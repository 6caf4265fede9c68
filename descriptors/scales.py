"""The blocked order in which block-scaled MMAs keep their scale factors, in global and shared memory."""

from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import numpy as np

from descriptors.arrays import check_plain
from descriptors.bits import assign
from descriptors.errors import DescriptorError, check_index, integer
from descriptors.integers import ceil_div
from descriptors.smem import SmemDescriptor
from descriptors.swizzle import Swizzle


@dataclass(frozen=True)
class ScaleLayout:
    """`rows` by `columns` one-byte scales, padded to whole blocks of 128 rows by 4 columns.

    Blocks are in row-major order. Each is 32 lines of 16 bytes: line i holds rows i, i + 32, i + 64 and i + 96.
    This is the order that cuBLASLt takes, and one `tcgen05.cp` moves one block.
    """

    BLOCK_ROWS: ClassVar[int] = 128
    """The rows in one block."""
    BLOCK_COLUMNS: ClassVar[int] = 4
    """The scales of each row in one block."""
    BLOCK_BYTES: ClassVar[int] = 512
    """The size of one block."""

    rows: int
    columns: int
    """Scales in a row: K divided by the 16 or 32 elements that share one."""

    def __post_init__(self) -> None:
        assign(self, {name: integer(name, value) for name, value in vars(self).items()})
        if min(self.rows, self.columns) < 0:
            raise DescriptorError(f"rows = {self.rows} and columns = {self.columns} must not be negative")

    @property
    def blocks(self) -> tuple[int, int]:
        """How many blocks there are down and across."""
        return ceil_div(self.rows, self.BLOCK_ROWS), ceil_div(self.columns, self.BLOCK_COLUMNS)

    @property
    def blocked_shape(self) -> tuple[int, ...]:
        """The shape of what `to_blocked` returns. Its five axes tell it apart from row-major scales."""
        return (*self.blocks, 32, 4, self.BLOCK_COLUMNS)

    @property
    def nbytes(self) -> int:
        """The size of the scales in blocked order, padding included."""
        return prod(self.blocked_shape)

    def byte_of(self, row: Any, column: Any) -> Any:
        """Where scale (`row`, `column`) is. Takes ints, NumPy arrays or a kernel's run-time integers."""
        check_index("row", row, self.blocks[0] * self.BLOCK_ROWS, "the padded scales")
        check_index("column", column, self.blocks[1] * self.BLOCK_COLUMNS, "the padded scales")
        block = row // self.BLOCK_ROWS * self.blocks[1] + column // self.BLOCK_COLUMNS
        return block * self.BLOCK_BYTES + row % 32 * 16 + row // 32 % 4 * 4 + column % self.BLOCK_COLUMNS

    def to_blocked(self, scales: np.ndarray) -> np.ndarray:
        """Row-major `scales` in blocked order. Padding is zero bytes, which is a NaN in neither scale type."""
        self._check(scales, "row-major", [(self.rows, self.columns)])
        down, across = self.blocks
        padded = np.zeros((down * self.BLOCK_ROWS, across * self.BLOCK_COLUMNS), np.uint8).view(scales.dtype)
        padded[: self.rows, : self.columns] = scales
        return np.ascontiguousarray(padded.reshape(down, 4, 32, across, self.BLOCK_COLUMNS).transpose(0, 3, 2, 1, 4))

    def from_blocked(self, blocked: np.ndarray) -> np.ndarray:
        """The row-major scales in `blocked`, which has `blocked_shape` or is flat. Padding is dropped."""
        self._check(blocked, "blocked", [self.blocked_shape, (self.nbytes,)])
        down, across = self.blocks
        padded = blocked.reshape(self.blocked_shape).transpose(0, 3, 2, 1, 4)
        return padded.reshape(down * self.BLOCK_ROWS, across * self.BLOCK_COLUMNS)[: self.rows, : self.columns].copy()

    @staticmethod
    def descriptor(address: int = 0) -> SmemDescriptor:
        """The descriptor with which `tcgen05.cp.32x128b.warpx4` reads the block at shared `address`."""
        return SmemDescriptor(address, 0, 8 * 16, Swizzle.NONE)

    def _check(self, array: np.ndarray, order: str, shapes: list[tuple[int, ...]]) -> None:
        check_plain("scales", array)
        if array.dtype.itemsize != 1:
            raise DescriptorError(f"scales take one byte each, but these are {array.dtype}; convert them first")
        if array.shape not in shapes:
            raise DescriptorError(
                f"{order} scales for {self.rows} x {self.columns} have shape {' or '.join(map(str, shapes))}, "
                f"not {array.shape}; check which order these are in"
            )
