"""What the kernels share that loop over tiles, and end each with the common epilogue."""

import abc
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from descriptors import ScaleLayout, SharedMemoryPlan, TileLayout, element_type
from gemm.kernels.configs import arguments
from gemm.kernels.configs.base import CHUNK_ROWS, MAX_SPLITS, Job, need, need_one_of, widest_swizzle
from gemm.kernels.configs.tiled import TiledConfig
from gemm.problem import Problem
from gemm.problem.views import tma_can_store


@dataclass(frozen=True, kw_only=True)
class PersistentConfig(TiledConfig):
    """A kernel with one CTA to an SM, which loops over tiles and ends each with the shared epilogue."""

    TAKES_STACKS = True
    cta_group = 1

    cluster_m: int = 1
    cluster_n: int = 1
    tma_store: bool = True
    """Without it the result may have any strides, and goes out by plain stores."""
    staging_buffers: int = 2
    raster: Literal["n", "m"] = "n"
    """The axis along which the bands of the tile order run."""

    @property
    def cluster_size(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    @abc.abstractmethod
    def epilogue_warps(self) -> int: ...

    @property
    def loaded_bytes(self) -> int:
        """What TMA counts for one CTA's stage."""
        return self.stage_bytes

    @property
    def scale_tiles(self) -> dict[str, ScaleLayout]:
        """A stage's block scales, by their names in the plan."""
        return {}

    @property
    def epilogue_n(self) -> int:
        """The columns of a tile that one epilogue warp finishes."""
        return self.tile_n

    @cached_property
    def a_share(self) -> TileLayout:
        """The part of A's tile that one CTA of the cluster loads."""
        return replace(self.a_tile, rows=self.tile_m // self.cluster_n)

    @cached_property
    def b_share(self) -> TileLayout:
        return replace(self.b_tile, rows=self.tile_n // self.cluster_m)

    @cached_property
    def staging_tile(self) -> TileLayout:
        """One chunk of the result, on its way from a warp's registers to a TMA store."""
        size = element_type(self.fusion.dtype).bits // 8
        if self.swapped:
            return TileLayout(self.chunk_n, CHUNK_ROWS, self.fusion.dtype, "k", widest_swizzle(CHUNK_ROWS * size))
        swizzle = widest_swizzle(self.epilogue_n * size)
        return TileLayout(CHUNK_ROWS, swizzle.bytes // size, self.fusion.dtype, "k", swizzle)

    @property
    def chunk_n(self) -> int:
        return math.gcd(self.epilogue_n, 32) if self.swapped else self.staging_tile.k

    @property
    def chunk_columns(self) -> range:
        return range(0, self.epilogue_n, self.chunk_n)

    def _check(self) -> None:
        super()._check()
        need_one_of("raster", self.raster, ("n", "m"))
        need(self.tile_n % 16 == 0, f"tile_n is {self.tile_n}, but the epilogue stores 16 columns at once: round it up")
        need(
            self.cluster_size in (1, 2, 4, MAX_SPLITS),
            f"the cluster is {self.cluster_m} x {self.cluster_n}, but it must be powers of two with at most "
            f"{MAX_SPLITS} CTAs: change it",
        )

    def _check_job(self, job: Job) -> None:
        super()._check_job(job)
        storable = not self.tma_store or tma_can_store(job.problem.out)
        need(storable, "the result's rows do not start and end on 16 bytes: set tma_store to False")

    def _arguments(self, job: Job) -> list[Any]:
        problem = job.problem
        down, across = self._cluster_counts(problem)
        band = min(job.band, down if self.raster == "n" else across)
        output = arguments.output(problem, self.staging_tile if self.tma_store else None)
        return [*self._operands(job), output, arguments.shape(problem), band]

    def _operands(self, job: Job) -> list[Any]:
        a, b = self.oriented(job.problem.a, job.problem.b)
        a_streamed, b_streamed = self.oriented(False, self._streams_weights(job))
        return [arguments.tensor_map(a, self.a_share, a_streamed), arguments.tensor_map(b, self.b_share, b_streamed)]

    def _grid(self, job: Job) -> tuple[int, ...]:
        clusters = self._clusters_of_work(job.problem)
        return ((clusters if self._has_a_cta_for_each_tile else min(clusters, job.resident)) * self.cluster_size,)

    @property
    def _has_a_cta_for_each_tile(self) -> bool:
        """Otherwise the grid is one wave, whose CTAs share the tiles out."""
        return False

    def _streams_weights(self, job: Job) -> bool:
        """Whether every CTA that needs a part of the weights reads it at the same time, so that L2 need not keep it."""
        tiles_of_rows, _ = self.oriented(*self._cluster_counts(job.problem))
        return tiles_of_rows == 1 or self._clusters_of_work(job.problem) <= job.resident

    def _cluster_counts(self, problem: Problem) -> tuple[int, int]:
        return self.tile_counts(problem, self.cluster_m, self.cluster_n)

    def _clusters_of_work(self, problem: Problem) -> int:
        return problem.batches * math.prod(self._cluster_counts(problem))

    def _need_no_cluster(self) -> None:
        need(self.cluster_size == 1, f"the cluster has {self.cluster_size} CTAs, but this kernel works alone: use 1")

    def _plan_scratch(self, plan: SharedMemoryPlan) -> None:
        plan.tile("staging", self.staging_tile, self.epilogue_warps * self.staging_buffers)
