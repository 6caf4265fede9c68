"""What the kernels share whose operands come a tile at a time, through a ring of stages in shared memory."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from descriptors import InstructionDescriptor, ScaleLayout, SharedMemoryPlan, TileLayout, architecture
from descriptors.integers import ceil_div, round_up
from descriptors.smem import Major
from gemm.kernels.configs import arguments
from gemm.kernels.configs.base import Config, Job, need, need_aligned_rows
from gemm.problem import Problem
from gemm.problem.formats import FP8_FORMATS
from tcgen05.pipeline import Bytes, Pipeline, Ring
from tcgen05.pipeline.items import loaded_bytes
from tcgen05.pipeline.ring import Agents
from tcgen05.pipeline.tile_store import widest_swizzle

_KIB = 1024


@dataclass(frozen=True, kw_only=True)
class TiledConfig(Config):
    """A kernel whose operands come by TMA through a ring of stages, as deep as shared memory allows."""

    cta_group = 1

    tile_m: int = 128
    tile_n: int = 256
    tile_k: int = 64
    a_major: Major = "k"
    b_major: Major = "k"
    max_stages: int = 16

    @cached_property
    def a_tile(self) -> TileLayout:
        return self._tile(self.formats[0], self.tile_m, self.a_major, self.cover_m)

    @cached_property
    def b_tile(self) -> TileLayout:
        return self._tile(self.formats[1], self.tile_n, self.b_major, self.cover_n)

    @property
    def gated_side(self) -> str | None:
        """The name of the tile whose first half is the weights, and whose second is the gate."""
        return self.oriented("a", "b")[1] if self.fusion.gated else None

    @property
    def cover_m(self) -> int:
        """The rows that a tile covers in the result, as the kernel sees that."""
        return self.tile_m // (2 if self.gated_side == "a" else 1)

    @property
    def cover_n(self) -> int:
        return self.tile_n // (2 if self.gated_side == "b" else 1)

    @property
    def weights_box(self) -> TileLayout:
        """What one CTA loads of the weights at a time."""
        share = self.operands.share(self.oriented("a", "b")[1])
        return replace(share, rows=self.oriented(self.cover_m, self.cover_n)[1]) if self.fusion.gated else share

    @property
    def scale_tiles(self) -> dict[str, ScaleLayout]:
        """A stage's block scales, by their names in the ring."""
        return {}

    @property
    def stage_bytes(self) -> int:
        return sum(item.nbytes for item in self._stage.values())

    @property
    def loaded_bytes(self) -> int:
        """What TMA counts for one CTA's stage."""
        return sum(map(loaded_bytes, self._stage.values()))

    @cached_property
    def pipeline(self) -> Pipeline:
        """The kernel's roles, rings and memory."""
        shape = {"cluster": self.cluster_size, "cta_group": self.cta_group, "blocks_per_sm": self.blocks_per_sm}
        pipeline = Pipeline(self.arch, **shape)
        self._declare(pipeline)
        if self.scale_tiles and (padding := -pipeline.plan.nbytes % 128):
            pipeline.plan.raw("padding", padding, alignment=1)  # the size is part of a bundled kernel's key
        return pipeline

    @property
    def operands(self) -> Ring:
        """The ring whose stages hold the tiles `a` and `b`, and any scales."""
        return self.pipeline.rings["operands"]

    @property
    def stages(self) -> int:
        return self.operands.stages

    @property
    def threads(self) -> int:
        return self.pipeline.threads

    @cached_property
    def plan(self) -> SharedMemoryPlan:
        return self.pipeline.plan

    @abc.abstractmethod
    def _declare(self, pipeline: Pipeline) -> None:
        """Add the roles, then any large buffers, then `_declare_operands`, and last any further rings."""

    def _declare_operands(
        self,
        pipeline: Pipeline,
        producers: Agents,
        consumers: Agents,
        spare: Callable[[int], int] = lambda _: 0,
        **further: Bytes,
    ) -> None:
        """Add the ring of operands, with as many stages as leave `spare(stages)` bytes for all else.

        That is a later ring, or `further` items in each stage of this one.
        """
        # The hardware takes 1 KiB of the SM's memory for each CTA, and we keep another for barriers.
        budget = (architecture(self.arch).shared_bytes + _KIB) // self.blocks_per_sm - 2 * _KIB
        free = budget - round_up(pipeline.plan.nbytes, _KIB)
        fitting = (
            n
            for n in range(self.max_stages, 0, -1)
            if n * self.stage_bytes + spare(n) <= free + _KIB // 4 * bool(spare(n))
        )
        stages = next(fitting, 0)
        need(stages >= 2, f"a ring needs two stages of {self.stage_bytes} bytes, in {free} free: use a smaller tile")
        sides = {"producers": producers, "consumers": consumers}
        Ring(pipeline, "operands", {**self._stage, **further}, stages=stages, multicast=self._multicast, **sides)

    @property
    def _stage(self) -> dict[str, TileLayout | ScaleLayout]:
        return {"a": self.a_tile, "b": self.b_tile, **self.scale_tiles}

    @property
    def _multicast(self) -> dict[str, range]:
        """For each tile, the ranks of the cluster that need the same one as rank 0."""
        return {}

    def _check(self) -> None:
        need(self.tile_k % 16 == 0, f"tile_k is {self.tile_k}, but an MMA is 16 deep: round it up")

    def tile_counts(self, problem: Problem, down: int = 1, across: int = 1) -> tuple[int, int]:
        """How many groups of `down` by `across` tiles cover the result, each way."""
        m, n = self.oriented(problem.m, problem.n)
        return ceil_div(m, self.cover_m * down), ceil_div(n, self.cover_n * across)

    def _check_operands(self, job: Job) -> None:
        k, splits = job.problem.k, job.problem.batches if self.sliced else job.splits
        steps = ceil_div(k, self.tile_k)
        need(splits <= steps, f"K = {k} is {steps} steps, too few for {splits} splits: use another kernel")
        need_aligned_rows(job.problem, self.oriented(self.a_major, self.b_major))

    def _gate(self, job: Job) -> list[Any]:
        """The fields of an `Operand`, if there is a gate."""
        gate = job.problem.gate
        return [] if gate is None else [arguments.tensor_map(gate, self.weights_box), None]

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

    def _tile(self, dtype: str, rows: int, major: Major, cover: int) -> TileLayout:
        """The swizzle is the widest that suits `cover` of its rows, which are half of them beside a gate."""
        if dtype in FP8_FORMATS:
            return TileLayout(rows, self.tile_k, FP8_FORMATS[dtype].element, major)
        line_bytes = 2 * (self.tile_k if major == "k" else cover)
        return TileLayout(rows, self.tile_k, dtype, major, widest_swizzle(line_bytes))


@dataclass(frozen=True, kw_only=True)
class SplitKConfig(TiledConfig):
    """A kernel with one cluster to a tile, whose CTAs each take a range of K."""

    def _arguments(self, job: Job) -> list[Any]:
        problem, (tile, _) = job.problem, self.oriented(self.a_tile, self.b_tile)
        maps = self.oriented(arguments.tensor_map(problem.a, tile), arguments.tensor_map(problem.b, self.weights_box))
        return [*maps, arguments.output(problem), arguments.shape(problem), *self._gate(job)]

    def _grid(self, job: Job) -> tuple[int, ...]:
        down, across = self.oriented(*self.tile_counts(job.problem))
        return job.splits, across, down
