"""From fp32 sums to elements of the result: alpha, bias, activation, rounding and plain stores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cutlass import BFloat16, Float16, Float32, Int64, Uint8, Uint32, Uint64

from gemm.kernels.configs import Fusion
from gemm.kernels.parts.activations import activation
from gemm.kernels.parts.scheduler import Shape
from tcgen05.ptx import Global, Handle, Out, TensorMapParameter, emit, memory, threads

TYPES = {"f16": Float16, "bf16": BFloat16, "f32": Float32}


class Output(NamedTuple):
    """Where the result goes, and what is fused into it. Strides are in bytes."""

    tensor_map: TensorMapParameter  # for kernels that store by TMA; the others use the next four
    data: Global[Uint8]
    batch_stride: Int64
    row_stride: Int64
    column_stride: Int64
    bias: Global[Uint8]
    bias_stride: Int64
    alpha: Float32


class Result(Handle):
    """The m x n result, for threads that finish and store single elements."""

    def __init__(self, fusion: Fusion, output: Output, shape: Shape) -> None:
        self.fusion, self.output, self.shape = fusion, output, shape

    def of_batch(self, batch: Uint32) -> "Result":
        data = memory.global_address(self.output.data) + Uint64(Int64(batch) * self.output.batch_stride)
        return Result(self.fusion, self.output._replace(data=data), self.shape)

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
        return Float32(activation(self.fusion)(total))

    def store(self, row: Uint32, column: Uint32, value: Float32, when: Any = True) -> None:
        """Round and store one finished element, unless it lies beyond an edge."""
        inside = (row < self.shape.m) & (column < self.shape.n) & when
        memory.store_global(self._address(row, column), [TYPES[self.fusion.dtype](value)], when=inside)

    def store_pair(self, row: Uint32, column: Uint32, values: Sequence[Float32]) -> None:
        """`store` for an even column and the next, in one access. They must be neighbours in memory, and aligned."""
        words = values if self.fusion.dtype == "f32" else [pack(self.fusion.dtype, *values)]
        memory.store_global(self._address(row, column), words, when=(row < self.shape.m) & (column < self.shape.n))

    def store_words(self, row: Uint32, column: Uint32, words: Sequence[Uint32], when: Any) -> None:
        """Store rounded neighbours in one access, unless the row lies beyond the edge. `when` vouches for the rest."""
        memory.store_global(self._address(row, column), words, when=(row < self.shape.m) & when)

    def has_aligned_rows(self) -> Any:
        """Whether every row is contiguous and starts on a multiple of 16 bytes."""
        low_bits = Uint32(memory.global_address(self.output.data)) | Uint32(self.output.row_stride)
        return (low_bits % 16 == 0) & (self.output.column_stride == TYPES[self.fusion.dtype].width // 8)

    def _address(self, row: Uint32, column: Uint32) -> Uint64:
        offset = Int64(row) * self.output.row_stride + Int64(column) * self.output.column_stride
        return memory.global_address(self.output.data) + Uint64(offset)


def fragment_corner() -> tuple[Uint32, Uint32]:
    """This lane's first row and column in a 16 x 8 accumulator fragment. It also has the next column, and row + 8."""
    lane = threads.lane_index()
    return lane // 4, lane % 4 * 2


def pack(dtype: str, low: Float32, high: Float32) -> Uint32:
    """Round two values to a 16-bit type, and put them in one word."""
    return emit(f"cvt.rn.{dtype}x2.f32", Out(Uint32), high, low, pure=True)


def unpack(dtype: str, word: Uint32) -> list[Float32]:
    """The one or two values in a word, the low half first."""
    if dtype == "f32":
        return [emit("mov.b32", Out(Float32), word, pure=True)]
    if dtype == "bf16":  # it is the upper half of an fp32 already
        return unpack("f32", word << 16) + unpack("f32", word & Uint32(0xFFFF0000))
    return [Float32(half) for half in emit("mov.b32", [Out(Float16)] * 2, word, pure=True)]
