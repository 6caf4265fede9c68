"""What the kernels share that loop over tiles, and end each with the common epilogue."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

from descriptors import TileLayout
from descriptors.integers import round_up
from gemm.kernels.configs import arguments
from gemm.kernels.configs.base import MAX_SPLITS, Job, need, need_one_of
from gemm.kernels.configs.tiled import TiledConfig
from gemm.problem import Problem, scales
from gemm.problem.formats import FP8_BLOCK, FP8_FORMATS, kernel_format
from gemm.problem.groups import Grouping
from gemm.problem.views import has_aligned_rows, tma_can_store
from tcgen05.pipeline import Bytes, CpAsync, Pipeline, Ring, Role, StaticScheduler, TileStore, Tma
from tcgen05.pipeline.ring import Agents
from tcgen05.pipeline.tile_store import CHUNK_ROWS


@dataclass(frozen=True, kw_only=True)
class PersistentConfig(TiledConfig):
    """A kernel with one CTA to an SM, which loops over tiles and ends each with the shared epilogue."""

    TAKES_STACKS = FUSES_GATE = True
    GROUPINGS: ClassVar[tuple[Grouping, ...]] = (None, "m")
    width_step = store_rows = 0

    cluster_m: int = 1
    cluster_n: int = 1
    tma_store: bool = True
    """Without it the result may have any strides, and goes out by plain stores."""
    staging_buffers: int = 2
    raster: Literal["n", "m"] = "n"
    """The axis along which the bands of the tile order run."""
    grouping: Grouping = None

    @property
    def cluster_size(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    def epilogue_n(self) -> int:
        """The columns of a tile that one epilogue warp finishes."""
        return self.cover_n

    @property
    def row_step(self) -> int:
        """A group's tiles start on multiples of this."""
        return 1

    @property
    def fp8(self) -> bool:
        return self.dtype in FP8_FORMATS

    @property
    def scales_each_block(self) -> bool:
        """Whether FP8's scales change along K. Otherwise they are applied once, to the finished sums."""
        return self.fp8 and any(FP8_FORMATS[name].depth for name in self.formats)

    @property
    def factor_rows(self) -> int:
        """How many rows of a tile are sure to share their scale. A swapped tile slides by one warp's rows."""
        return math.gcd(CHUNK_ROWS, FP8_FORMATS[self.formats[0]].scale_rows) if self.swapped else 1

    @property
    def factor_columns(self) -> int:
        """How many columns of a tile are sure to share their scale."""
        return math.gcd(self.epilogue_n, FP8_FORMATS[self.formats[1]].scale_rows)

    @property
    def factors_in_a_block(self) -> int:
        """A tile's scales for 128 of K: room for each row's, then one for each `factor_columns`, in whole 16 bytes."""
        return self.tile_m + round_up(self.tile_n // self.factor_columns, 4)

    @property
    def factor_blocks(self) -> int:
        """How many such blocks come at once."""
        return self.tile_k // FP8_BLOCK if self.scales_each_block else 1

    @property
    def factors(self) -> Ring:
        """The ring whose stages hold FP8's scales, as `factors`."""
        return self.pipeline.rings["operands" if self.scales_with_operands else "factors"]

    @property
    def scales_with_operands(self) -> bool:
        """Whether they share the operands' stages, which saves a consumer of both one wait and one release."""
        return False

    def run(self, **functions: Callable[[], None]) -> None:
        """In a kernel: `pipeline.run`, without the functions of the roles that this configuration lacks."""
        self.pipeline.run(**{name: function for name, function in functions.items() if name in self.pipeline.roles})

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
        need_one_of("grouping", self.grouping, self.GROUPINGS)
        storable = self.cover_n % 16 == 0 or self.store_rows > 0
        need(storable, f"tile_n is {self.tile_n}, but the epilogue stores 16 columns at once: round it up")
        need(not (self.sliced and self.grouping), "sliced is set, but it is for products with no groups: unset it")
        if self.fusion.gated:
            self._check_gate()
        if self.fp8:
            self._check_fp8()
        need(
            self.cluster_size in (1, 2, 4, MAX_SPLITS),
            f"the cluster is {self.cluster_m} x {self.cluster_n}, but it must be powers of two with at most "
            f"{MAX_SPLITS} CTAs: change it",
        )

    def _check_gate(self) -> None:
        sharing = self.cluster_n if self.swapped else self.cluster_m
        in_turn = sharing == 1 or (sharing == 2 and not (self.swapped and self.cluster_m > 1))
        need(in_turn, "several CTAs share the weights, but a gate's halves go to two neighbours: use a smaller cluster")

    def _check_fp8(self) -> None:
        known = all(name in FP8_FORMATS and name == kernel_format(name) for name in self.formats)
        need(known, f"the operands are {self.formats}: use two fp8 formats, with fp8_row in place of fp8_tensor")
        need(self.tile_k % FP8_BLOCK == 0, f"tile_k is {self.tile_k}, but FP8 is summed {FP8_BLOCK} deep: round it up")
        need(self.a_major == self.b_major == "k", "an operand is MN-major, but FP8 is read along K: use major 'k'")
        in_blocks = FP8_FORMATS[self.formats[1]].scale_rows > 1
        need(not (self.grouping and self.swapped and in_blocks), "groups start within blocks of scales: unset swapped")

    def _check_operands(self, job: Job) -> None:
        super()._check_operands(job)
        if unreadable := job.problem.formats and scales.unreadable(job.problem):
            need(False, f"TMA cannot read {' or '.join(unreadable)} in place: use scaled_matmul, which copies")

    def _check_job(self, job: Job) -> None:
        super()._check_job(job)
        out, residual = job.problem.out, job.problem.residual
        storable = not self.tma_store or (tma_can_store(out) and (residual is None or has_aligned_rows(residual)))
        need(storable, "the result's or the residual's rows do not start and end on 16 bytes: set tma_store to False")

    def _arguments(self, job: Job) -> list[Any]:
        problem = job.problem
        down, across = self._cluster_counts(problem)
        band = min(job.band, down if self.raster == "n" else across)
        output = arguments.output(problem, self.store.layout if self.tma_store else None)
        band = job.band if self.grouping == "m" else band
        return [*self._operands(job), output, arguments.shape(problem), band, *self._gate(job), *self._scales(problem)]

    def _operands(self, job: Job) -> list[Any]:
        problem, (share, _) = job.problem, self.oriented(self.a_share, self.b_share)
        inputs = arguments.tensor_map(arguments.of_each_group(problem.a, problem), share)
        return [*self.oriented(inputs, arguments.tensor_map(problem.b, self.weights_box))]

    def _scales(self, problem: Problem) -> list[Any]:
        arrays = [*self.oriented(problem.a_scales, problem.b_scales), problem.gate_scales]
        return [arguments.stack(array) for array in arrays if self.fp8 and array is not None]

    def _grid(self, job: Job) -> tuple[int, ...]:
        return (self.tiles.grid(self._clusters_of_work(job.problem), job.resident),)

    def _cluster_counts(self, problem: Problem) -> tuple[int, int]:
        return self.tile_counts(problem, self.cluster_m, self.cluster_n)

    def _clusters_of_work(self, problem: Problem) -> int:
        """For groups of rows, the most that any offsets can make: each group may end within a tile, or start in one."""
        down, across = self.oriented(*self._cluster_counts(problem))
        if self.grouping == "m":
            down += min(problem.groups, problem.m) * (1 if self.row_step == 1 else 2)
        return problem.batches * down * across

    def _need_no_cluster(self) -> None:
        need(self.cluster_size == 1, f"the cluster has {self.cluster_size} CTAs, but this kernel works alone: use 1")

    def _declare_store(self, role: Role) -> None:
        options: dict[str, Any] = {"buffers": self.staging_buffers, "chunk_n": self.store_rows or None}
        TileStore(role, self.fusion.dtype, self.epilogue_n, transposed=self.swapped, **options)

    def _declare_rings(
        self, pipeline: Pipeline, producers: Agents, consumers: Agents, scalers: Role, **options: Any
    ) -> None:
        """Add the ring of operands. For FP8, add the scale warp with its `options`, and its ring to the `scalers`."""
        if not self.fp8:
            self._declare_operands(pipeline, producers, consumers)
            return
        scale = CpAsync(pipeline.role("scale", **options))
        nbytes = 4 * self.factor_blocks * self.factors_in_a_block
        holds = {"factors": Bytes(nbytes, alignment=16)}

        def depth(stages: int) -> int:
            return stages if self.scales_each_block else 1

        def spare(stages: int) -> int:
            return depth(stages) * nbytes

        if self.scales_with_operands:
            self._declare_operands(pipeline, [Tma(pipeline.roles["load"], "a", "b"), scale], consumers, spare, **holds)
            return
        self._declare_operands(pipeline, producers, consumers, spare)
        Ring(
            pipeline,
            "factors",
            holds,
            stages=depth(pipeline.rings["operands"].stages),
            producers=scale,
            consumers=scalers,
        )

    @property
    def _multicast(self) -> dict[str, range]:
        """The CTAs across a cluster need the same rows of A, and those down it of B; in pairs, every other one does."""
        return {"a": range(0, self.cluster_size, self.cluster_m), "b": range(0, self.cluster_m, self.cta_group)}
