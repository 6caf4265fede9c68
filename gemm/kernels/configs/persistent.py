"""What the kernels share that loop over tiles, and end each with the common epilogue."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from descriptors import TileLayout
from gemm.kernels.configs import arguments
from gemm.kernels.configs.base import MAX_SPLITS, Job, need, need_one_of
from gemm.kernels.configs.tiled import TiledConfig
from gemm.problem import Problem
from gemm.problem.views import tma_can_store
from tcgen05.pipeline import Role, StaticScheduler, TileStore


@dataclass(frozen=True, kw_only=True)
class PersistentConfig(TiledConfig):
    """A kernel with one CTA to an SM, which loops over tiles and ends each with the shared epilogue."""

    TAKES_STACKS = True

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
    def epilogue_n(self) -> int:
        """The columns of a tile that one epilogue warp finishes."""
        return self.tile_n

    @property
    def a_share(self) -> TileLayout:
        """The part of A's tile that one CTA of the cluster loads."""
        return self.operands.share("a")

    @property
    def b_share(self) -> TileLayout:
        return self.operands.share("b")

    @cached_property
    def tiles(self) -> StaticScheduler:
        """What hands out the tiles, a cluster's worth at a time."""
        return self.pipeline.scheduler or StaticScheduler(self.pipeline)

    @property
    def store(self) -> TileStore:
        return self.pipeline.stores[0]

    @property
    def staging_tile(self) -> TileLayout:
        """One chunk of the result, on its way from a warp's registers to a TMA store."""
        return self.store.layout

    @property
    def chunk_n(self) -> int:
        return self.store.chunk_n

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
        output = arguments.output(problem, self.store.layout if self.tma_store else None)
        return [*self._operands(job), output, arguments.shape(problem), band]

    def _operands(self, job: Job) -> list[Any]:
        a, b = self.oriented(job.problem.a, job.problem.b)
        a_streamed, b_streamed = self.oriented(False, self._streams_weights(job))
        return [arguments.tensor_map(a, self.a_share, a_streamed), arguments.tensor_map(b, self.b_share, b_streamed)]

    def _grid(self, job: Job) -> tuple[int, ...]:
        return (self.tiles.grid(self._clusters_of_work(job.problem), job.resident),)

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

    def _declare_store(self, role: Role) -> None:
        TileStore(role, self.fusion.dtype, self.epilogue_n, buffers=self.staging_buffers, transposed=self.swapped)

    @property
    def _multicast(self) -> dict[str, range]:
        """The CTAs across a cluster need the same rows of A, and those down it of B; in pairs, every other one does."""
        return {"a": range(0, self.cluster_size, self.cluster_m), "b": range(0, self.cluster_m, self.cta_group)}
