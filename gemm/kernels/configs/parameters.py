"""The groups of parameters that every GEMM kernel has, which `arguments.py` fills. This module loads the DSL."""

from typing import NamedTuple

from cutlass import Float32, Int64, Uint8, Uint32, Uint64

from gemm.kernels.configs.base import Config
from tcgen05.ptx import Global, GlobalMatrix, TensorMapParameter, memory


class Shape(NamedTuple):
    """The problem: `batches` products of (m, k) by (n, k)."""

    batches: Uint32
    m: Uint32
    n: Uint32
    k: Uint32

    def seen_by(self, cfg: Config) -> "Shape":
        """A swapped kernel computes the transposed result."""
        return Shape(self.batches, *cfg.oriented(self.m, self.n), self.k)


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

    def matrix(self, shape: Shape, batch: Uint32, vectors: bool = False) -> GlobalMatrix:
        """One result of the stack, for plain stores."""
        data = memory.global_address(self.data) + Uint64(Int64(batch) * self.batch_stride)
        return GlobalMatrix(data, (shape.m, shape.n), (self.row_stride, self.column_stride), vectors=vectors)
