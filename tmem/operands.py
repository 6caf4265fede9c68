"""Where an MMA expects what it reads from tensor memory: A, its sparsity metadata, and block scales.

Each layout has `cell`, which places one value, and `image`, which builds the cells for a whole matrix as a uint32
array indexed by (CTA, lane, column). `step` is where the n-th of several instructions along K starts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from descriptors import KINDS, DescriptorError, InstructionDescriptor, element_type
from descriptors.integers import ceil_div
from tmem.accumulators import AccumulatorLayout
from tmem.addresses import LANES, WARP_LANES

_CELL_BITS = 32
# Kinds f8f6f4 and mxf8f6f4 give each element a byte, and want e2m1 in bits 2-5 of it.
_FP4_IN_BYTE_SHIFT = 2


@dataclass(frozen=True)
class OperandLayout:
    """A in tensor memory: a row to a lane, its stored elements packed along the columns.

    Where the accumulator has several column groups, each group's lanes need their own copy of A.
    """

    instruction: InstructionDescriptor

    def __post_init__(self) -> None:
        if self.instruction.transpose_a:
            raise DescriptorError("A in tensor memory is always K-major, so transpose_a must be False")

    @property
    def columns(self) -> int:
        """The columns that one instruction reads."""
        return self.instruction.stored_k * self._bits // _CELL_BITS

    def cell(self, row: Any, k: Any, group: Any = 0) -> tuple[Any, Any, Any, Any]:
        """(CTA, lane, column, lowest bit) of stored element (`row`, `k`), in the copy for column group `group`."""
        rows = AccumulatorLayout(self.instruction)
        in_byte = _FP4_IN_BYTE_SHIFT if self.instruction.a == "e2m1" and self._bits == 8 else 0
        column, bit = divmod(k * self._bits, _CELL_BITS)
        return row // rows.rows, rows.lane(row, group), column, bit + in_byte

    def image(self, a: np.ndarray) -> np.ndarray:
        """The cells for `a`, an array of M rows in A's NumPy type."""
        expected = element_type(self.instruction.a).numpy
        if a.dtype != expected:
            raise DescriptorError(f"a must be an array of {expected}, not {a.dtype}")
        copies = AccumulatorLayout(self.instruction).column_groups
        return _image(self, a.view(f"u{a.itemsize}"), self.instruction.m, copies)

    @property
    def _bits(self) -> int:
        return KINDS[self.instruction.kind].container_bits


@dataclass(frozen=True)
class MetadataLayout:
    """A sparse A's metadata: one 4-bit code for each group of a row, as `descriptors.compress_sparse` gives."""

    instruction: InstructionDescriptor

    def __post_init__(self) -> None:
        if not self.instruction.sparse:
            raise DescriptorError("only an instruction with sparse = True has metadata")

    @property
    def columns(self) -> int:
        """The columns that one instruction reads."""
        return 1 if self.instruction.kind in ("f16", "tf32") else 2

    def step(self, index: int) -> tuple[int, int]:
        """(column of the address, sparsity selector). The address is even, and the selector picks an odd column."""
        selector = self.instruction.sparsity_selector
        if index == 0:
            return 0, selector
        pair, odd = divmod(selector + index * self.columns, 2)
        return 2 * pair, odd

    def cell(self, row: Any, index: Any, group: Any = 0) -> tuple[Any, Any, Any, Any]:
        """(CTA, lane, column, lowest bit) of the code for group `index` of `row`."""
        rows = AccumulatorLayout(self.instruction)
        lane, column, code = rows.lane(row, group), index // 8, index % 8
        if self.columns == 1:
            # Rows r and r + 8 share their two lanes: one has the first four codes of both, the other the rest.
            lane, code = lane // 16 * 16 + code // 4 * 8 + lane % 8, lane // 8 % 2 * 4 + code % 4
        return row // rows.rows, lane, column, 4 * code

    def image(self, codes: np.ndarray) -> np.ndarray:
        """The cells for `codes`, a uint8 array of M rows."""
        return _image(self, codes, self.instruction.m, AccumulatorLayout(self.instruction).column_groups)


@dataclass(frozen=True)
class ScaleColumns:
    """The scales of `operand` "a" or "b". A cell holds four scales of one row, and a column holds 32 rows.

    Every warp's lanes get a copy. Each further four scales of the rows start `stride` columns on, which is
    where `tmem.copy_scales` puts them.
    """

    instruction: InstructionDescriptor
    operand: str

    def __post_init__(self) -> None:
        if not self.instruction.block_scaled:
            raise DescriptorError(f"kind {self.instruction.kind} has no scales")
        if self.operand not in ("a", "b"):
            raise DescriptorError(f"operand must be 'a' or 'b', not {self.operand!r}")

    @property
    def rows(self) -> int:
        """The rows whose scales one warp's lanes hold. A CTA has its own rows of A, and all of B's."""
        layout = AccumulatorLayout(self.instruction)
        return layout.rows if self.operand == "a" else layout.columns

    @property
    def stride(self) -> int:
        """The columns from one word of a row's scales to its next."""
        return ceil_div(self.rows, LANES) * (LANES // WARP_LANES)

    def columns(self, k: int) -> int:
        """The columns that the scales for a depth of `k` take."""
        return ceil_div(k // self.instruction.k * self.instruction.scales_per_row, 4) * self.stride

    def step(self, index: int) -> tuple[int, int]:
        """(column of the address, scale id). The instruction's own id is the first scale that step 0 reads."""
        first = getattr(self.instruction, f"scale_{self.operand}_id") + index * self.instruction.scales_per_row
        return first // 4 * self.stride, first % 4

    def cell(self, row: Any, index: Any, warp: Any = 0) -> tuple[Any, Any, Any, Any]:
        """(CTA, lane, column, lowest bit) of scale `index` of `row`. For B, both CTAs of a pair need it."""
        part, row = divmod(row, self.rows)
        if self.operand == "b" and AccumulatorLayout(self.instruction).column_groups == 2:
            warp = part * 2 + warp % 2  # each half of the lanes computes one half of N
        column = index // 4 * self.stride + row // WARP_LANES
        return part if self.operand == "a" else 0 * part, warp * WARP_LANES + row % WARP_LANES, column, index % 4 * 8

    def image(self, scales: np.ndarray) -> np.ndarray:
        """The cells for `scales`, a row-major array of one-byte scales with M or N rows."""
        rows = self.instruction.m if self.operand == "a" else self.instruction.n
        cells = _image(self, scales.view(np.uint8), rows, LANES // WARP_LANES)
        if self.operand == "b":
            cells[1:] = cells[0]
        return cells


def _image(
    layout: OperandLayout | MetadataLayout | ScaleColumns, values: np.ndarray, rows: int, copies: int
) -> np.ndarray:
    if values.ndim != 2 or len(values) != rows or not values.size:
        raise DescriptorError(f"the instruction needs a matrix of {rows} rows here, not one of shape {values.shape}")
    row, index = np.indices(values.shape)
    places = [layout.cell(row, index, copy) for copy in range(copies)]
    cells = np.zeros((layout.instruction.cta_group, LANES, places[0][2].max() + 1), np.uint32)
    for cta, lane, column, bit in places:
        np.bitwise_or.at(cells, (cta, lane, column), values.astype(np.uint32) << bit.astype(np.uint32))
    return cells
