"""Where each element of an MMA's result lies in tensor memory: the ISA's data-path layouts A to G."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from descriptors import InstructionDescriptor
from descriptors.errors import check_index
from tmem.addresses import LANES, WARP_LANES


@dataclass(frozen=True)
class AccumulatorLayout:
    """The accumulator of `instruction`. Every element takes a whole cell; an f16 is in its low half.

    A CTA with fewer than 128 rows either leaves the upper 16 lanes of each warp unused, or cuts N into
    `column_groups` parts and stacks them down the lanes.
    """

    instruction: InstructionDescriptor

    @property
    def rows(self) -> int:
        """The rows that each CTA holds."""
        return self.instruction.m // self.instruction.cta_group

    @property
    def half_lanes(self) -> bool:
        """Whether only 16 lanes of each warp are used, so that a second accumulator fits at lane 16."""
        instruction = self.instruction
        return self.rows == 64 and not instruction.ws and (instruction.cta_group == 1 or instruction.sparse)

    @property
    def column_groups(self) -> int:
        """Into how many parts N is cut, each of which lies in lanes of its own."""
        return 1 if self.half_lanes else LANES // self.rows

    @property
    def columns(self) -> int:
        """The columns of tensor memory that it takes."""
        return self.instruction.n // self.column_groups

    @property
    def name(self) -> str:
        """The layout's letter in the PTX ISA."""
        if self.instruction.cta_group == 2:
            return "A" if self.rows == 128 else "C" if self.half_lanes else "B"
        return "F" if self.half_lanes else {128: "D", 64: "E", 32: "G"}[self.rows]

    def lane(self, row: Any, group: Any = 0) -> Any:
        """The lane of `row` for one of the column groups. A, its scales and its metadata follow the same rule."""
        row = row % self.rows
        return row // 16 * WARP_LANES + row % 16 if self.half_lanes else group * self.rows + row

    def cell(self, row: Any, column: Any) -> tuple[Any, Any, Any]:
        """(CTA within the pair, lane, column) of D[`row`, `column`]. Takes ints or NumPy arrays."""
        check_index("row", row, self.instruction.m, "the accumulator")
        check_index("column", column, self.instruction.n, "the accumulator")
        return row // self.rows, self.lane(row, column // self.columns), column % self.columns

    def element(self, lane: Any, column: Any, cta: Any = 0) -> tuple[Any, Any]:
        """(row, column) of D in a used cell: the inverse of `cell`. Also takes a kernel's run-time integers."""
        if self.half_lanes:
            return cta * self.rows + lane // WARP_LANES * 16 + lane % 16, column
        return cta * self.rows + lane % self.rows, lane // self.rows * self.columns + column

    def gather(self, cells: np.ndarray) -> np.ndarray:
        """The M x N matrix in `cells`, a dump of tensor memory indexed by (CTA, lane, column)."""
        return cells[self.cell(*np.indices((self.instruction.m, self.instruction.n)))]
