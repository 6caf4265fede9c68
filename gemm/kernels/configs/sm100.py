"""Configurations of the production Blackwell kernel, and of its sibling for a few rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from descriptors import Feature, InstructionDescriptor
from descriptors.integers import ceil_div, round_up
from gemm.kernels.configs.base import Job, need, need_one_of, plan_inbox
from gemm.kernels.configs.scalable import ScalableConfig
from gemm.kernels.configs.tiled import SplitKConfig, TiledConfig
from gemm.problem import Problem
from gemm.problem.formats import FP8_BLOCK
from tcgen05.pipeline import Columns, DynamicScheduler, Mma, Pipeline, Ring, Tma
from tcgen05.runtime.arrays import dense_strides, view
from tmem import COLUMNS, ColumnPlan, ScaleColumns

TIMESTAMPS = ("loads start", "accumulator is free", "epilogue starts", "epilogue ends")
"""The moments of each tile that `Sm100Config(timestamps=True)` records, in order."""


def timestamps_shape(problem: Problem, cfg: TiledConfig) -> tuple[int, ...]:
    """The shape of the array for `gemm_launch`'s `timestamps`: (batches, tiles down, tiles across, events).

    A swapped kernel's tiles are those of the transposed result.
    """
    return problem.batches, *cfg.tile_counts(problem), len(TIMESTAMPS)


@dataclass(frozen=True, kw_only=True)
class Sm100Config(ScalableConfig):
    """The production GEMM for datacenter Blackwell, plain or block-scaled.

    `tile_m` is one CTA's rows, and the cluster's sizes count CTAs, so a pair's MMA is 2 * `tile_m` by `tile_n`.
    """

    KERNEL = "gemm.kernels.sm100.persistent:sm100_gemm"
    FEATURES = (Feature.TCGEN05,)
    SCALE_SLOTS: ClassVar[int] = 2

    arch: str = "sm_100a"
    scheduler: Literal["dynamic", "static"] = "dynamic"
    """Clusters take their next tiles through cluster launch control, or have them dealt out in turn."""
    swapped: bool = False
    """The tile, majors and formats describe the transposed problem, so that a few rows become the MMA's N."""
    timestamps: bool = False
    """Record the `TIMESTAMPS` of each tile."""
    sliced: bool = False
    """The i-th product of a stack sums only the i-th slice of K, for `sum_slices` to add up."""

    def _check(self) -> None:
        group, cluster = self.cta_group, f"{self.cluster_m} x {self.cluster_n}"
        need(group in (1, 2), f"cta_group is {group}, but CTAs work alone or in pairs: use 1 or 2")
        need(self.tile_m in (64, 128), f"tile_m is {self.tile_m}, but an MMA has 64 or 128 rows in a CTA: use one")
        need(group == 1 or self.tile_m == 128, "tile_m is 64, at which a pair folds its accumulator in two: use 128")
        need(
            self.tile_n in range(16, 257, 16),
            f"tile_n is {self.tile_n}, but the MMA and the epilogue take 16 to 256 in steps of 16: round it",
        )
        need(self.cluster_m % group == 0, f"the cluster is {cluster}, but a pair lies down it: use cluster_m = 2")
        need_one_of("scheduler", self.scheduler, ("dynamic", "static"))
        need(self.blocks_per_sm == 1, f"blocks_per_sm is {self.blocks_per_sm}, but a CTA may need all of TMEM: use 1")
        super()._check()
        need(
            not self.block_scaled or self.tile_n % 128 == 0 or (self.swapped and self.tile_n < 128),
            f"tile_n is {self.tile_n}, but scales come 128 rows at a time: use 128 or 256, or less with swapped",
        )
        need(self.gated_side != "a", "a swapped kernel would have a gate's sums in other warps: unset swapped")
        if self.grouping:
            counted = self.scheduler == "static" and not self.timestamps
            need(counted, "only the GPU can count a group's tiles: use scheduler='static', and no timestamps")
        if self.scales_each_block:
            need(self.tile_k == FP8_BLOCK, f"tile_k is {self.tile_k}, but each step has its own scales: use 128")
            need(
                self.tile_n <= 128, f"tile_n is {self.tile_n}, but FP8's totals must fit in registers: use 128 or less"
            )
        _ = self.instruction

    def _check_job(self, job: Job) -> None:
        super()._check_job(job)
        if self.timestamps:
            shape, dtype = timestamps_shape(job.problem, self), np.dtype(np.uint64)
            given = view(job.timestamps) if hasattr(job.timestamps, "__dlpack__") else None
            layout = None if given is None else (given.shape, given.strides, given.dtype)
            need(
                layout == (shape, dense_strides(shape, dtype), dtype),
                f"this kernel records timestamps, and has nowhere to put them: pass a dense uint64 array of {shape}",
            )

    def _arguments(self, job: Job) -> list[Any]:
        return [*super()._arguments(job), job.timestamps]

    def _declare(self, pipeline: Pipeline) -> None:
        store = pipeline.role("store", warps=4)  # a warp can read only its own quarter of the TMEM lanes
        load, multiply = pipeline.role("load"), pipeline.role("multiply")
        self._declare_store(store)
        self._declare_rings(pipeline, producers=Tma(load), consumers=Mma(multiply), scalers=store)
        if self.scheduler == "dynamic":
            DynamicScheduler(pipeline, paced_by=load)
        # The accumulators may overlap, so their ring only keeps their turns: see `Accumulators`.
        Ring(pipeline, "accumulators", {}, stages=1 if self.overlap else 2, producers=Mma(multiply), consumers=store)
        pipeline.columns.add("accumulators", 2 * self.tile_n - self.overlap)
        if self.block_scaled:
            slot = {name: Columns(count) for name, count in self._scale_columns.items()}
            Ring(pipeline, "scale_slots", slot, stages=self.SCALE_SLOTS, producers=(), consumers=Mma(multiply))

    @cached_property
    def instruction(self) -> InstructionDescriptor:
        return self._tcgen05_instruction(self.kind, self.cta_group)

    @property
    def columns(self) -> ColumnPlan:
        """Two accumulators, then the slots for scales."""
        return self.pipeline.columns

    @property
    def overlap(self) -> int:
        """The columns that the two accumulators share, because the scales leave too few for both."""
        excess = 2 * self.tile_n + self.SCALE_SLOTS * sum(self._scale_columns.values()) - COLUMNS
        return min(round_up(max(excess, 0), 16), self.tile_n)

    @property
    def chunks_before_release(self) -> int:
        """How many chunks of an accumulator must be in registers before the MMAs may have the next."""
        return ceil_div(self.overlap or self.cover_n, self.chunk_n)

    @property
    def _scale_columns(self) -> dict[str, int]:
        return {name: ScaleColumns(self.instruction, name[0]).columns(self.tile_k) for name in self.scale_tiles}


@dataclass(frozen=True, kw_only=True)
class Sm100SplitKConfig(SplitKConfig):
    """Datacenter Blackwell's GEMM for a few rows, in which the CTAs of a cluster divide each tile's K.

    The tile and its majors describe the transposed problem: `a` is the weights.
    """

    KERNEL = "gemm.kernels.sm100.split_k:sm100_split_k_gemm"
    FEATURES = (Feature.TCGEN05,)
    EPILOGUE_WARPS: ClassVar[int] = 4
    swapped = True

    arch: str = "sm_100a"
    tile_m: int = 64
    tile_n: int = 16
    tile_k: int = 128
    clustered: bool = True
    """False for launches with one split: a CTA outside a cluster may not send, even to itself."""

    def _check(self) -> None:
        need(self.tile_m == 64, f"tile_m is {self.tile_m}, but each of four warps finishes 16 rows: use 64")
        need(self.tile_n in range(8, 65, 8), f"tile_n is {self.tile_n}, but it takes 8 to 64 in steps of 8: round it")
        super()._check()

    @property
    def fragments(self) -> int:
        return self.EPILOGUE_WARPS * self.tile_n // 8

    @cached_property
    def instruction(self) -> InstructionDescriptor:
        return self._tcgen05_instruction()

    def _declare(self, pipeline: Pipeline) -> None:
        store = pipeline.role("store", self.EPILOGUE_WARPS)
        load, multiply = pipeline.role("load"), pipeline.role("multiply")
        if self.clustered:
            plan_inbox(pipeline.plan, self.fragments)
        self._declare_operands(pipeline, producers=Tma(load), consumers=Mma(multiply))
        Ring(pipeline, "accumulator", {"sums": self.instruction}, stages=1, producers=Mma(multiply), consumers=store)
