"""What the kernels share whose operands come a tile at a time, through a ring of stages in shared memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from descriptors import InstructionDescriptor, SharedMemoryPlan, TileLayout, architecture
from descriptors.integers import ceil_div, round_up
from descriptors.smem import Major
from gemm.kernels.configs import arguments
from gemm.kernels.configs.base import Config, Job, need, need_aligned_rows, plan_ring, widest_swizzle
from gemm.problem import Problem

_KIB = 1024


@dataclass(frozen=True, kw_only=True)
class TiledConfig(Config):
    """A kernel whose operands come by TMA through a ring of stages, as deep as shared memory allows."""

    tile_m: int = 128
    tile_n: int = 256
    tile_k: int = 64
    a_major: Major = "k"
    b_major: Major = "k"
    max_stages: int = 16

    @cached_property
    def a_tile(self) -> TileLayout:
        return self._tile(self.tile_m, self.a_major)

    @cached_property
    def b_tile(self) -> TileLayout:
        return self._tile(self.tile_n, self.b_major)

    @property
    def stage_bytes(self) -> int:
        return self.a_tile.nbytes + self.b_tile.nbytes

    @property
    def stages(self) -> int:
        return self.plan["a"].count

    @cached_property
    def plan(self) -> SharedMemoryPlan:
        plan = SharedMemoryPlan(self.arch)
        self._plan_scratch(plan)
        # The hardware takes 1 KiB of the SM's memory for each CTA, and we keep another for barriers.
        budget = (architecture(self.arch).shared_bytes + _KIB) // self.blocks_per_sm - 2 * _KIB
        free = budget - round_up(plan.nbytes, _KIB)
        stages = min(self.max_stages, free // self.stage_bytes)
        need(stages >= 2, f"a ring needs two stages of {self.stage_bytes} bytes, in {free} free: use a smaller tile")
        plan.tile("a", self.a_tile, stages)
        plan.tile("b", self.b_tile, stages)
        plan_ring(plan, "operands", stages)
        self._plan_words(plan)
        return plan

    def _check(self) -> None:
        need(self.tile_k % 16 == 0, f"tile_k is {self.tile_k}, but an MMA is 16 deep: round it up")

    def tile_counts(self, problem: Problem, down: int = 1, across: int = 1) -> tuple[int, int]:
        """How many groups of `down` by `across` tiles cover the result, each way."""
        m, n = self.oriented(problem.m, problem.n)
        return ceil_div(m, self.tile_m * down), ceil_div(n, self.tile_n * across)

    def _check_operands(self, job: Job) -> None:
        k, splits = job.problem.k, job.splits
        steps = ceil_div(k, self.tile_k)
        need(splits <= steps, f"K = {k} is {steps} steps, too few for {splits} splits: use another kernel")
        need_aligned_rows(job.problem, self.oriented(self.a_major, self.b_major))

    def _tcgen05_instruction(self, kind: str = "f16", cta_group: int = 1) -> InstructionDescriptor:
        return InstructionDescriptor(
            kind,
            m=self.tile_m * cta_group,
            n=self.tile_n,
            a=self.a_tile.dtype,
            b=self.b_tile.dtype,
            transpose_a=self.a_major == "mn",
            transpose_b=self.b_major == "mn",
            cta_group=cta_group,
        )

    def _plan_scratch(self, plan: SharedMemoryPlan) -> None:
        """Add the buffers that the ring must leave room for."""

    def _plan_words(self, plan: SharedMemoryPlan) -> None:
        """Add further barriers and slots."""

    def _tile(self, rows: int, major: Major) -> TileLayout:
        line_bytes = 2 * (self.tile_k if major == "k" else rows)
        return TileLayout(rows, self.tile_k, self.dtype, major, widest_swizzle(line_bytes))


@dataclass(frozen=True, kw_only=True)
class SplitKConfig(TiledConfig):
    """A kernel with one cluster to a tile, whose CTAs each take a range of K."""

    def _arguments(self, job: Job) -> list[Any]:
        problem = job.problem
        a, b = self.oriented(problem.a, problem.b)
        maps = arguments.tensor_map(a, self.a_tile, streamed=True), arguments.tensor_map(b, self.b_tile, streamed=True)
        return [*maps, arguments.output(problem), arguments.shape(problem)]

    def _grid(self, job: Job) -> tuple[int, ...]:
        down, across = self.oriented(*self.tile_counts(job.problem))
        return job.splits, across, down
