"""Configurations of the two wgmma kernels."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from descriptors import Feature
from gemm.kernels.configs.base import Job, need, plan_inbox
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.configs.tiled import SplitKConfig, TiledConfig
from gemm.problem.formats import FP8_BLOCK
from gemm.problem.views import has_aligned_rows
from tcgen05.pipeline import Pipeline, Tma, Wgmma
from tcgen05.pipeline.tile_store import CHUNK_ROWS

_REGISTER_FILE = 65536
_MOST_REGISTERS = 240
_BOOKKEEPING_REGISTERS = 44  # what a consumer needs besides sums, so as not to spill


@dataclass(frozen=True, kw_only=True)
class HopperConfig(PersistentConfig):
    """Hopper's persistent GEMM, in which one warp loads by TMA and warpgroups multiply with `wgmma`."""

    KERNEL = "gemm.kernels.sm90.persistent:hopper_gemm"
    FEATURES = (Feature.WGMMA,)

    arch: str = "sm_90a"
    swapped: bool = False
    """The tile and its majors describe the transposed problem, whose rows can be cut in steps of 8 rather than 64."""
    sliced: bool = False
    """The i-th product of a stack sums only the i-th slice of K, for `sum_slices` to add up."""
    b_dtype: str | None = None
    """B's FP8 format, where it is not A's."""
    slabs: int = 1
    """Each consumer has this many times 64 rows. A swapped kernel needs two for a gate."""
    width_step: int = 0
    """For groups, when swapped: an MMA is only as wide as its tile has rows to fill, in steps of this."""
    store_rows: int = 0
    """When swapped: the result's rows in each store, if not the usual 16 or 32. It must divide `tile_n`."""

    def _check_types(self) -> None:
        if not self.fp8:
            super()._check_types()
            need(self.b_dtype in (None, self.dtype), f"the operands are {self.formats}: use one type for both")

    def _check(self) -> None:
        _check_wgmma_tile(self)
        whole_slabs = self.slabs in (1, 2) and self.tile_m % (64 * self.slabs) == 0
        need(whole_slabs, f"slabs is {self.slabs}, but consumers share {self.tile_m} rows in 1 or 2 of 64: change it")
        need(self.gated_side != "a" or self.slabs == 2, "a swapped kernel has its gate in a second slab: use slabs=2")
        if self.width_step:
            narrows = self.swapped and self.grouping and not self.fp8 and self.cluster_n == 1
            need(bool(narrows), "width_step is set, but it is for swapped 16-bit groups, with cluster_n = 1: unset it")
            need(self.tile_n % self.width_step == 0, f"width_step is {self.width_step}: use a divisor of tile_n")
        super()._check()
        need(
            self._spare_registers >= 0,
            f"a {self.tile_m} x {self.tile_n} tile's sums do not fit in the register file: use a smaller one",
        )

    def _declare(self, pipeline: Pipeline) -> None:
        moves = self.consumer_warps > 4  # a lone consumer has all the registers that it can use already
        compute = pipeline.role("compute", self.consumer_warps, registers=self.consumer_registers if moves else None)
        load = pipeline.role("load", registers=self.producer_registers if moves else None)
        self._declare_store(compute)
        self._declare_rings(pipeline, producers=Tma(load), consumers=Wgmma(compute), scalers=compute)

    def _arguments(self, job: Job) -> list[Any]:
        return [*super()._arguments(job), self._streams_weights(job)]

    def _streams_weights(self, job: Job) -> bool:
        """Whether every CTA that needs a part of the weights reads it at the same time, so that L2 need not keep it."""
        if self.grouping == "m":  # a group of several tiles would lose them too soon, so it must be unlikely
            return self.swapped and self.tile_n <= 64 and job.problem.m <= 0.75 * self.tile_n * job.problem.groups
        if self.sliced:
            return False  # both operands stream, and the CTAs that share one drift apart over so long a K
        tiles_of_rows, _ = self.oriented(*self._cluster_counts(job.problem))
        return tiles_of_rows == 1 or self._clusters_of_work(job.problem) <= job.resident

    @property
    def formats(self) -> tuple[str, str]:
        return self.dtype, self.b_dtype or self.dtype

    @property
    def consumers(self) -> int:
        return self.tile_m // 64 // self.slabs

    @property
    def consumer_warps(self) -> int:
        return 4 * self.consumers

    @property
    def producer_registers(self) -> int:
        return 40 if self.fp8 or self.grouping else 24

    @property
    def consumer_registers(self) -> int:
        threads = 32 * self.consumer_warps + 128  # registers move between whole warpgroups
        pool = _REGISTER_FILE // threads // 8 * 8 * threads - 128 * self.producer_registers
        return min(pool // (32 * self.consumer_warps) // 8 * 8, _MOST_REGISTERS)

    @property
    def takes_turns(self) -> bool:
        """Whether each consumer waits for its own step, so that they alternate and end a tile at different times.

        One's activation then runs beside the other's MMAs. Narrow tiles lose more by the waits than that saves.
        """
        return self.fusion.activation is not None and self.consumers > 1 and self.slabs * self.tile_n >= 192

    @property
    def deferred_chunks(self) -> int:
        """How many chunks of a tile wait in spare registers until the next tile is under way."""
        if self.fp8:  # they wait in the totals' own registers, until the next tile's first part has started
            last_run = min(self.finished_n, self.cover_n) // self.chunk_n
            return last_run * (self.parts_in_flight == 1)
        for_residual = self.chunk_n // 4 if self.fusion.residual else 0
        return min(len(self.chunk_columns), max(self._spare_registers - for_residual, 0) // (self.sums_in_a_chunk + 1))

    @property
    def sums_in_a_chunk(self) -> int:
        """Those of one thread, in all its slabs and with a gate's."""
        return self.chunk_n // 2 * self.slabs * self.tile_n // self.cover_n

    @property
    def column_step(self) -> int:
        """A ragged tile slides by multiples of this."""
        return math.lcm(self.chunk_n, self.factor_columns) if self.fp8 else self.chunk_n

    @property
    def part_n(self) -> int:
        """The columns of an FP8 MMA. Its sums need registers beside the totals', so a wide tile goes in halves."""
        return self.tile_n if self.tile_n <= 192 else self.tile_n // 2

    @property
    def finished_n(self) -> int:
        """The columns of an FP8 tile that are finished together. A gate's sums must wait for the others."""
        apart = not self.fusion.gated and self.part_n % self.chunk_n == 0
        return self.part_n if apart else self.tile_n

    @property
    def scales_with_operands(self) -> bool:
        return self.scales_each_block

    @property
    def parts(self) -> int:
        """How many FP8 MMAs a consumer starts and promotes in a step."""
        return self.tile_k // FP8_BLOCK * self.slabs * self.tile_n // self.part_n

    @property
    def scales_in_a_step(self) -> int:
        """Those that a thread holds: for each block along K, one for each of its rows and each run of its columns."""
        columns = self.tile_n // (4 if self.factor_columns == 1 else self.factor_columns)
        return self.factor_blocks * (2 * self.slabs + columns) if self.scales_each_block else 0

    @property
    def parts_in_flight(self) -> int:
        """A lone consumer has no other to fill its waits, so it starts a stage's next part early if it has room."""
        return 2 if self.consumers == 1 and self.parts > 1 and self.tile_n <= 64 else 1

    @property
    def starts_in_turn(self) -> bool:
        """Whether two consumers start their FP8 parts alternately. Left alone, they would both promote at once."""
        return self.consumers == 2 and self.part_n == self.tile_n

    @property
    def _spare_registers(self) -> int:
        sums = self.slabs * self.tile_n // 2 + (self.parts_in_flight * self.part_n // 2 - 12 if self.fp8 else 0)
        if self.scales_each_block and self.factor_columns == 1:  # this stage's and the next one's
            sums += 2 * self.factor_blocks * self.tile_n // 4
        return self.consumer_registers - _BOOKKEEPING_REGISTERS - sums


@dataclass(frozen=True, kw_only=True)
class ClusterSplitKConfig(SplitKConfig):
    """Hopper's GEMM for too few tiles to fill the GPU, in which the CTAs of a cluster divide each tile's K.

    With `swapped`, the tile and its majors describe the transposed problem: `a` is the weights.
    """

    KERNEL = "gemm.kernels.sm90.split_k:cluster_split_k_gemm"
    FEATURES = (Feature.WGMMA,)
    FUSES_GATE = True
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
        whole = self.cover_m % 64 == self.cover_n % 8 == 0
        need(whole, f"half of a {self.tile_m} x {self.tile_n} tile is the gate's, but is no whole MMA: round it up")
        need(not (self.swapped and self.paired), "a swapped kernel's lanes hold no neighbouring columns: unset paired")

    def _check_job(self, job: Job) -> None:
        super()._check_job(job)
        pairs_up = job.problem.n % 2 == 0 and has_aligned_rows(job.problem.out)
        need(pairs_up or not self.paired, "the result's columns do not pair up: unset paired")

    @property
    def consumer_warps(self) -> int:
        return self.cover_m // CHUNK_ROWS

    @property
    def consumers(self) -> int:
        return self.cover_m // 64

    @property
    def slabs(self) -> int:
        """A swapped kernel has its gate in a second one."""
        return self.tile_m // self.cover_m

    @property
    def fragments(self) -> int:
        return self.consumer_warps * self.cover_n // 8

    def _declare(self, pipeline: Pipeline) -> None:
        compute, load = pipeline.role("compute", self.consumer_warps), pipeline.role("load")
        if self.clustered:
            plan_inbox(pipeline.plan, self.fragments, self.fusion.products)
        self._declare_operands(pipeline, producers=Tma(load), consumers=Wgmma(compute))


def _check_wgmma_tile(cfg: TiledConfig) -> None:
    need(cfg.tile_m in (64, 128, 192, 256), f"tile_m is {cfg.tile_m}, but each consumer has 64 rows: use 64 to 256")
    need(cfg.tile_n in range(8, 257, 8), f"tile_n is {cfg.tile_n}, but wgmma takes 8 to 256 in steps of 8: round it")
