"""What a heuristic is told about a problem."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from descriptors.smem import Major
from gemm.kernels.configs import ConfigError, Fusion
from gemm.kernels.configs.base import fusion_for
from gemm.problem import Problem
from gemm.problem.definition import operand_types
from gemm.problem.formats import FORMATS, FP8_FORMATS
from gemm.problem.groups import Grouping
from gemm.problem.views import has_aligned_rows, operand_access, tma_can_store

TYPICAL_SM_COUNT = 132  # for choices that are made with no GPU at hand

C = TypeVar("C")


@dataclass(frozen=True)
class Request:
    """All of a problem that the choice of kernel depends on."""

    m: int
    n: int
    k: int
    dtype: str = "bf16"
    a_major: Major = "k"
    b_major: Major = "k"
    fusion: Fusion = Fusion()
    tma_store: bool = True
    """The result's rows start and end on multiples of 16 bytes, and any residual's start on them."""
    batches: int = 1
    a_alignment: int = 16
    """The bytes that one load of A may take, as `gemm.problem.views.operand_access` finds them. TMA needs 16."""
    b_alignment: int = 16
    b_dtype: str | None = None
    """B's block-scaled format, where it is not A's."""
    batch_invariant: bool = False
    grouping: Grouping = None
    groups: int = 0
    gpu: str = ""
    """Its name, by which the time model finds the costs that were fitted to it."""

    @property
    def aligned(self) -> bool:
        return self.a_alignment == self.b_alignment == 16

    @property
    def block_scaled(self) -> bool:
        return self.dtype in FORMATS

    @property
    def fp8(self) -> bool:
        return self.dtype in FP8_FORMATS

    @property
    def is_extended(self) -> bool:
        """Whether it needs what only some of the kernels have."""
        return self.fp8 or self.grouping is not None or self.fusion.gated

    def transposed(self) -> "Request":
        """The request as a kernel with swapped operands sees it."""
        swapped = replace(self, m=self.n, n=self.m, a_major=self.b_major, b_major=self.a_major)
        swapped = replace(swapped, a_alignment=self.b_alignment, b_alignment=self.a_alignment)
        return replace(swapped, dtype=self.b_dtype, b_dtype=self.dtype) if self.b_dtype else swapped

    def without_sizes(self) -> "Request":
        """What decides which kernels can serve it: the types, the layouts, N's parity, and whether it is a stack."""
        sizeless = replace(self, m=0, n=self.n % 2, k=0, batches=min(self.batches, 2), groups=0)
        return replace(sizeless, gpu="", batch_invariant=False)

    def as_slices(self) -> "Request":
        """The request for the fp32 sums of slices of its K."""
        return replace(self, fusion=Fusion("f32"), tma_store=self.n % 4 == 0)

    @property
    def persistent_options(self) -> dict[str, Any]:
        """The fields of a `PersistentConfig` that the problem dictates."""
        names = "dtype", "a_major", "b_major", "fusion", "tma_store", *["grouping"] * bool(self.grouping)
        return {name: getattr(self, name) for name in names}


def request_for(problem: Problem, gpu: str = "") -> Request:
    (a_major, a_alignment), (b_major, b_alignment) = operand_access(problem.a), operand_access(problem.b)
    a_type, b_type = operand_types(problem)
    return Request(
        problem.m,
        problem.n,
        problem.k,
        a_type,
        a_major,
        b_major,
        fusion_for(problem),
        tma_can_store(problem.out) and (problem.residual is None or has_aligned_rows(problem.residual)),
        problem.batches,
        a_alignment,
        b_alignment,
        None if b_type == a_type else b_type,
        batch_invariant=problem.batch_invariant,
        grouping=problem.grouping,
        groups=problem.groups,
        gpu=gpu,
    )


def buildable(kind: type[C], candidates: Iterable[dict[str, Any]]) -> list[C]:
    """The configurations with these options, apart from those that their own checks refuse."""
    configs = []
    for options in candidates:
        with suppress(ConfigError):
            configs.append(kind(**options))
    return configs


def stock_fusions(dtype: str) -> tuple[Fusion, ...]:
    """The epilogues for which a bundle has every tile."""
    if dtype in FORMATS:  # alpha carries the operands' tensor scales
        return Fusion(scaled=True), Fusion(scaled=True, bias="bf16", activation="silu")
    return Fusion(dtype), Fusion(dtype, bias=dtype, activation="silu")


def stock_requests(dtype: str) -> list[Request]:
    """One request for each order of the weights and each epilogue that a bundle serves."""
    majors: tuple[Major, ...] = ("k",) if dtype in FORMATS else ("k", "mn")
    return [Request(1, 1, 1, dtype, "k", major, fusion) for major in majors for fusion in stock_fusions(dtype)]
