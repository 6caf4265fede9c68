"""Configurations of the kernels for a few rows that read global memory directly, and so run on any architecture."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from descriptors import Feature, SharedMemoryPlan, architecture
from descriptors.integers import ceil_div
from gemm.kernels.configs import arguments
from gemm.kernels.configs.base import (
    FRAGMENT_BYTES,
    MAX_GRID_Y,
    VECTOR,
    Config,
    Job,
    need,
    need_aligned_rows,
    plan_inbox,
)


@dataclass(frozen=True, kw_only=True)
class FewRowsConfig(Config):
    SUMS_IN_ORDER = False  # lanes and warps share K out

    def _check_operands(self, job: Job) -> None:
        k, name = job.problem.k, type(self).__name__
        need(k % VECTOR == 0, f"K = {k}, but {name} loads {VECTOR} at a time: use a TMA kernel")
        need_aligned_rows(job.problem, ("k", "k"))

    def _arguments(self, job: Job) -> list[Any]:
        problem = job.problem
        return [
            arguments.rows(problem.a),
            arguments.rows(problem.b),
            arguments.output(problem),
            arguments.shape(problem),
        ]


@dataclass(frozen=True, kw_only=True)
class DirectConfig(FewRowsConfig):
    """The GEMM for one or two rows, in which each warp streams a row of the weights and uses no tensor core."""

    KERNEL = "gemm.kernels.few_rows.direct:direct_gemm"

    tile_m: int = 1
    warps: int = 4
    loads: int = 8
    """How many 16-byte loads of each row a lane has in flight."""

    @property
    def threads(self) -> int:
        return 32 * self.warps

    def _check(self) -> None:
        _check_warps(self.warps)

    def _grid(self, job: Job) -> tuple[int, ...]:
        return ceil_div(job.problem.n, self.warps), min(ceil_div(job.problem.m, self.tile_m), MAX_GRID_Y)


@dataclass(frozen=True, kw_only=True)
class WarpSplitKConfig(FewRowsConfig):
    """The GEMM for a few rows by small weights, in which a CTA's warps divide K among themselves."""

    KERNEL = "gemm.kernels.few_rows.warp_split_k:warp_split_k_gemm"
    TILE_N: ClassVar[int] = 16

    tile_m: int = 8
    warps: int = 8
    loads: int = 4
    """How many 16-byte loads of each row a lane has in flight."""
    clustered: bool = False

    def _check(self) -> None:
        _check_warps(self.warps)
        need(
            self.tile_m % 8 == 0 and 0 < self.fragments <= self.warps,
            f"tile_m is {self.tile_m}, but a warp finishes every 8 rows: use a multiple of 8 up to {8 * self.warps}",
        )

    @property
    def threads(self) -> int:
        return 32 * self.warps

    @property
    def fragments(self) -> int:
        return self.tile_m // 8

    @cached_property
    def plan(self) -> SharedMemoryPlan:
        plan = SharedMemoryPlan(self.arch)
        plan.raw("partials", FRAGMENT_BYTES, count=self.fragments * self.warps)
        if self.clustered:
            architecture(self.arch).require(Feature.CLUSTERS)
            plan_inbox(plan, self.fragments)
        return plan

    def _grid(self, job: Job) -> tuple[int, ...]:
        return job.splits, ceil_div(job.problem.n, self.TILE_N), ceil_div(job.problem.m, self.tile_m)


def _check_warps(warps: int) -> None:
    need(warps <= 32, f"warps is {warps}, but a CTA has at most 32: use fewer")
