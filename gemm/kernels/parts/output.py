"""From fp32 sums to elements of the result: alpha, bias, activation, rounding and plain stores."""

from collections.abc import Sequence
from typing import Any

from cutlass import BFloat16, Float16, Float32, Int64, Uint32, Uint64

from gemm.kernels.configs import Fusion, Output, Shape
from tcgen05.ptx import Handle, convert, memory, threads

TYPES = {"f16": Float16, "bf16": BFloat16, "f32": Float32}


class Result(Handle):
    """The m x n result, for threads that finish and store single elements."""

    def __init__(self, fusion: Fusion, output: Output, shape: Shape) -> None:
        self.fusion, self.output, self.shape = fusion, output, shape

    def bias(self, column: Uint32) -> Any:
        """The column's bias in its own type, zero beyond the edge, or None if there is no bias."""
        if self.fusion.bias is None:
            return None
        address = memory.global_address(self.output.bias) + Uint64(Int64(column) * self.output.bias_stride)
        return memory.load_global(address, TYPES[self.fusion.bias], when=column < self.shape.n)[0]

    def finish(self, total: Float32, bias: Any) -> Float32:
        """activation(alpha * total + bias)"""
        if self.fusion.scaled:
            total = total * self.output.alpha
        if bias is not None:
            total = total + Float32(bias)
        return Float32(self.fusion.activate(total))

    def store(self, row: Uint32, column: Uint32, value: Float32, when: Any = True) -> None:
        """Round and store one finished element, unless it lies beyond an edge."""
        inside = (row < self.shape.m) & (column < self.shape.n) & when
        memory.store_global(self._address(row, column), [TYPES[self.fusion.dtype](value)], when=inside)

    def store_pair(self, row: Uint32, column: Uint32, values: Sequence[Float32]) -> None:
        """`store` for an even column and the next, in one access. They must be neighbours in memory, and aligned."""
        words = convert.pack(self.fusion.dtype, values)
        memory.store_global(self._address(row, column), words, when=(row < self.shape.m) & (column < self.shape.n))

    def _address(self, row: Uint32, column: Uint32) -> Uint64:
        offset = Int64(row) * self.output.row_stride + Int64(column) * self.output.column_stride
        return memory.global_address(self.output.data) + Uint64(offset)


def fragment_corner() -> tuple[Uint32, Uint32]:
    """This lane's first row and column in a 16 x 8 accumulator fragment. It also has the next column, and row + 8."""
    lane = threads.lane_index()
    return lane // 4, lane % 4 * 2
