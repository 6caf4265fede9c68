"""From fp32 sums to elements of the result: alpha, bias, activation, gate, residual, rounding and plain stores."""

from collections.abc import Sequence
from typing import Any

from cutlass import BFloat16, Float16, Float32, Int64, Uint32, Uint64

from gemm.kernels.configs import Fusion, Output, Shape
from gemm.kernels.parts.scheduler import Rows
from gemm.kernels.parts.strided import address
from tcgen05.ptx import At, Handle, Out, convert, emit, memory, threads

TYPES = {"f16": Float16, "bf16": BFloat16, "f32": Float32}


class Result(Handle):
    """One m x n result of the stack, or some `rows` of a group, for threads that finish and store single elements."""

    def __init__(self, fusion: Fusion, output: Output, shape: Shape, batch: Any = 0, rows: Rows | None = None) -> None:
        self.fusion, self.output, self.shape, self.batch, self.rows = fusion, output, shape, batch, rows

    def part(self, batch: Uint32, rows: Rows | None = None) -> "Result":
        return Result(self.fusion, self.output, self.shape, batch, rows)

    def has(self, row: Uint32, column: Uint32) -> Any:
        inside = row < self.shape.m if self.rows is None else (row >= self.rows.first) & (row < self.rows.end)
        return inside & (column < self.shape.n)

    def bias(self, column: Uint32) -> Any:
        """The column's bias in its own type, zero beyond the edge, or None if there is no bias."""
        if self.fusion.bias is None:
            return None
        offset = Int64(column) * self.output.bias_stride
        if self.output.bias_group_stride is not None:
            offset += Int64(self.batch) * self.output.bias_group_stride
        place = memory.global_address(self.output.bias) + Uint64(offset)
        return memory.load_global(place, TYPES[self.fusion.bias], when=column < self.shape.n)[0]

    def residual(self, row: Uint32, column: Uint32, when: Any = True) -> Float32 | None:
        """The element's residual, zero beyond an edge, or None if there is no residual."""
        if self.fusion.residual is None:
            return None
        place, inside = address(self.output.residual, self.batch, row, column), self.has(row, column) & when
        return Float32(memory.load_global(place, TYPES[self.fusion.residual], when=inside)[0])

    def residual_pair(self, row: Uint32, column: Uint32, ahead: int) -> list[Float32]:
        """`residual` of an even column, `ahead` of `column`, and of the next. Rows must be contiguous and aligned."""
        dtype = str(self.fusion.residual)
        size = TYPES[dtype].width // 8
        place = address(self.output.residual, self.batch, row, 0) + Uint64(column) * size + ahead * size
        return convert.unpack(dtype, memory.load_global(place, Uint32, size // 2, when=self.has(row, column + ahead)))

    def prefetch_residual(self, row: Uint32, column: Uint32) -> None:
        """Have L2 fetch the 128 bytes round this element."""
        place = address(self.output.residual, self.batch, row, column)
        emit("prefetch.global.L2", At(place), when=self.has(row, column))

    def finish(
        self, total: Float32, bias: Any, row: Uint32, column: Uint32, gate: Any = None, residual: Any = None
    ) -> Float32:
        """One element by the `Fusion`'s formula. `gate` is the other sum. A `residual` that is not given is loaded."""
        if self.fusion.scaled:
            total = total * self.output.alpha
        if bias is not None:
            total = total + Float32(bias)
        if self.fusion.gated:
            total = (
                self.fusion.activate(gate * self.output.gate_alpha if self.fusion.scaled else gate, row, column) * total
            )
        else:
            total = self.fusion.activate(total, row, column)
        if self.fusion.residual is None:
            return total
        residual = self.residual(row, column) if residual is None else residual
        return emit("add.rn.f32", Out(Float32), total, residual, pure=True)  # never fused, so the same in every kernel

    def store(self, row: Uint32, column: Uint32, value: Float32, when: Any = True) -> None:
        """Round and store one finished element, unless it lies beyond an edge."""
        inside = self.has(row, column) & when
        memory.store_global(self._address(row, column), [TYPES[self.fusion.dtype](value)], when=inside)

    def store_pair(self, row: Uint32, column: Uint32, values: Sequence[Float32]) -> None:
        """`store` for an even column and the next, in one access. They must be neighbours in memory, and aligned."""
        words = convert.pack(self.fusion.dtype, values)
        memory.store_global(self._address(row, column), words, when=self.has(row, column))

    def _address(self, row: Uint32, column: Uint32) -> Uint64:
        offset = Int64(row) * self.output.row_stride + Int64(column) * self.output.column_stride
        return memory.global_address(self.output.data) + Uint64(offset)


def fragment_corner() -> tuple[Uint32, Uint32]:
    """This lane's first row and column in a 16 x 8 accumulator fragment. It also has the next column, and row + 8."""
    lane = threads.lane_index()
    return lane // 4, lane % 4 * 2
