"""The groups of parameters that every GEMM kernel has, which `arguments.py` fills. This module loads the DSL."""

from typing import Any, NamedTuple

from cutlass import Float32, Int32, Int64, Uint8, Uint32, Uint64

from gemm.kernels.configs.base import Config, Fusion
from tcgen05.ptx import Global, GlobalMatrix, TensorMapParameter, memory
from tcgen05.ptx.parameters import When


class Stack(NamedTuple):
    """Matrices with any strides, in bytes."""

    data: Global[Uint8]
    batch_stride: Int64
    row_stride: Int64
    column_stride: Int64


class Offsets(NamedTuple):
    data: Global[Int32]
    stride: Int64


def when_gated(kind: Any) -> When:
    return When(lambda *constants: _fusion_among(constants).gated, kind)


def _fusion_among(constants: tuple[Any, ...]) -> Fusion:
    fusions = (getattr(constant, "fusion", constant) for constant in constants)
    return next((fusion for fusion in fusions if isinstance(fusion, Fusion)), Fusion())


def _is_grouped(*constants: Any) -> bool:
    return any(getattr(constant, "grouping", None) for constant in constants)


_Offsets: Any = When(_is_grouped, Offsets)
_GroupStride: Any = When(_is_grouped, Int64)
_GateAlpha: Any = when_gated(Float32)
_Residual: Any = When(lambda *constants: _fusion_among(constants).residual, Stack)


class Shape(NamedTuple):
    """The problem: `batches` products of (m, k) by (n, k). With `offsets`, each has only its group's part of M or K."""

    batches: Uint32
    m: Uint32
    n: Uint32
    k: Uint32
    offsets: _Offsets = None

    def seen_by(self, cfg: Config) -> "Shape":
        """The shape as that kernel sees it. A swapped one computes the transposed result, so M and N change places."""
        return Shape(self.batches, *cfg.oriented(self.m, self.n), self.k, self.offsets)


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
    bias_group_stride: _GroupStride = None
    gate_alpha: _GateAlpha = None
    residual: _Residual = None

    def matrix(self, shape: Shape, batch: Uint32, vectors: bool = False) -> GlobalMatrix:
        """One result of the stack, for plain stores."""
        data = memory.global_address(self.data) + Uint64(Int64(batch) * self.batch_stride)
        return GlobalMatrix(data, (shape.m, shape.n), (self.row_stride, self.column_stride), vectors=vectors)
