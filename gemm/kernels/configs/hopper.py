"""Configurations of the two wgmma kernels."""

from dataclasses import dataclass
from typing import Any, ClassVar

from descriptors import Feature
from gemm.kernels.configs.base import Job, need, plan_inbox
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.configs.tiled import SplitKConfig, TiledConfig
from gemm.problem.views import has_aligned_rows
from tcgen05.pipeline import Pipeline, Tma, Wgmma
from tcgen05.pipeline.tile_store import CHUNK_ROWS

_REGISTER_FILE = 65536
_MOST_REGISTERS = 240
_BOOKKEEPING_REGISTERS = 44  # what a consumer needs besides sums, so as not to spill


@dataclass(frozen=True, kw_only=True)
class HopperConfig(PersistentConfig):
    KERNEL = "gemm.kernels.sm90.persistent:hopper_gemm"
    FEATURES = (Feature.WGMMA,)
    PRODUCER_REGISTERS: ClassVar[int] = 24

    arch: str = "sm_90a"
    swapped: bool = False
    """The tile and its majors describe the transposed problem, whose rows can be cut in steps of 16 rather than 64."""
    sliced: bool = False
    """The i-th product of a stack sums only the i-th slice of K, for `sum_slices` to add up."""

    def _check(self) -> None:
        _check_wgmma_tile(self)
        need(
            self._spare_registers >= 0,
            f"a {self.tile_m} x {self.tile_n} tile's sums do not fit in the register file: use a smaller one",
        )
        super()._check()

    def _declare(self, pipeline: Pipeline) -> None:
        moves = self.consumer_warps > 4  # a lone consumer has all the registers that it can use already
        compute = pipeline.role("compute", self.consumer_warps, registers=self.consumer_registers if moves else None)
        load = pipeline.role("load", registers=self.PRODUCER_REGISTERS if moves else None)
        self._declare_store(compute)
        self._declare_operands(pipeline, producers=Tma(load), consumers=Wgmma(compute))

    def _arguments(self, job: Job) -> list[Any]:
        return [*super()._arguments(job), self._streams_weights(job)]

    @property
    def consumer_warps(self) -> int:
        return self.tile_m // CHUNK_ROWS

    @property
    def consumer_registers(self) -> int:
        threads = 32 * self.consumer_warps + 128  # registers move between whole warpgroups
        pool = _REGISTER_FILE // threads // 8 * 8 * threads - 128 * self.PRODUCER_REGISTERS
        return min(pool // (32 * self.consumer_warps) // 8 * 8, _MOST_REGISTERS)

    @property
    def takes_turns(self) -> bool:
        """Whether each consumer waits for its own step, so that they alternate and end a tile at different times.

        One's activation then runs beside the other's MMAs. Narrow tiles lose more by the waits than that saves.
        """
        return self.fusion.activation is not None and self.tile_m > 64 and self.tile_n >= 192

    @property
    def deferred_chunks(self) -> int:
        """How many chunks of a tile wait in spare registers until the next tile is under way."""
        return min(len(self.chunk_columns), self._spare_registers // (self.chunk_n // 2 + 1))

    @property
    def _spare_registers(self) -> int:
        return self.consumer_registers - _BOOKKEEPING_REGISTERS - self.tile_n // 2


@dataclass(frozen=True, kw_only=True)
class ClusterSplitKConfig(SplitKConfig):
    """With `swapped`, the tile and its majors describe the transposed problem: `a` is the weights."""

    KERNEL = "gemm.kernels.sm90.split_k:cluster_split_k_gemm"
    FEATURES = (Feature.WGMMA,)
    takes_turns: ClassVar[bool] = False

    arch: str = "sm_90a"
    swapped: bool = False
    clustered: bool = True
    """False for launches with one split: a CTA outside a cluster may not send, even to itself."""
    paired: bool = False
    """An even column of the result and the next may be stored in one access."""

    def _check(self) -> None:
        _check_wgmma_tile(self)
        super()._check()
        need(not (self.swapped and self.paired), "a swapped kernel's lanes hold no neighbouring columns: unset paired")

    def _check_job(self, job: Job) -> None:
        super()._check_job(job)
        pairs_up = job.problem.n % 2 == 0 and has_aligned_rows(job.problem.out)
        need(pairs_up or not self.paired, "the result's columns do not pair up: unset paired")

    @property
    def consumer_warps(self) -> int:
        return self.tile_m // CHUNK_ROWS

    @property
    def fragments(self) -> int:
        return self.consumer_warps * self.tile_n // 8

    def _declare(self, pipeline: Pipeline) -> None:
        compute, load = pipeline.role("compute", self.consumer_warps), pipeline.role("load")
        if self.clustered:
            plan_inbox(pipeline.plan, self.fragments)
        self._declare_operands(pipeline, producers=Tma(load), consumers=Wgmma(compute))


def _check_wgmma_tile(cfg: TiledConfig) -> None:
    need(cfg.tile_m in (64, 128, 192, 256), f"tile_m is {cfg.tile_m}, but each consumer has 64 rows: use 64 to 256")
    need(cfg.tile_n in range(8, 257, 8), f"tile_n is {cfg.tile_n}, but wgmma takes 8 to 256 in steps of 8: round it")
