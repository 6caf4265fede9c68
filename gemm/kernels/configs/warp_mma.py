"""Configurations of the two kernels whose warps multiply with `mma.sync`."""

from dataclasses import dataclass
from typing import Any

from descriptors import Feature, ScaleLayout, architecture
from descriptors.integers import ceil_div
from gemm.kernels.configs import arguments
from gemm.kernels.configs.base import VECTOR, Job, need
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.configs.scalable import ScalableConfig
from gemm.problem.formats import FP8_BLOCK
from gemm.problem.views import LOAD_BYTES, line_alignment
from tcgen05.pipeline import Pipeline, Tma

_QUARTER_OF_REGISTERS = 16384  # a warp lives in one quarter of an SM
_MOST_REGISTERS = 255
_BOOKKEEPING_REGISTERS = 40  # what a thread needs besides sums and two slices of operands, so as not to spill


@dataclass(frozen=True, kw_only=True)
class WarpMmaConfig(PersistentConfig):
    """A grid of warps covers the tile, each with `warp_m` by `warp_n` sums in its registers."""

    tile_n: int = 128
    tile_k: int = 32
    warp_m: int = 64
    warp_n: int = 64
    staging_buffers: int = 1

    def _check(self) -> None:
        self._need_no_cluster()
        super()._check()
        for axis, part, whole in (("m", self.warp_m, self.tile_m), ("n", self.warp_n, self.tile_n)):
            need(
                part > 0 and part % 16 == 0 and whole % part == 0,
                f"warp_{axis} is {part}, but it must be a multiple of 16 that divides tile_{axis} = {whole}: change it",
            )
        need(self.epilogue_n % 16 == 0, f"warp_n is {self.warp_n}, but half of it is the gate's: use 32 or more")
        warps_in_quarter = ceil_div(self.threads // 32 * self.blocks_per_sm, 4)
        registers = min(_QUARTER_OF_REGISTERS // (32 * warps_in_quarter), _MOST_REGISTERS)
        need(
            self.warp_m * self.warp_n // 32 + (self.warp_m + self.warp_n) // 2 + _BOOKKEEPING_REGISTERS <= registers,
            f"a warp's {self.warp_m} x {self.warp_n} sums leave too few of a thread's {registers} registers: "
            "use a smaller tile, or fewer blocks_per_sm",
        )

    @property
    def warps_n(self) -> int:
        return self.tile_n // self.warp_n

    @property
    def warps(self) -> int:
        return self.tile_m // self.warp_m * self.warps_n

    @property
    def epilogue_n(self) -> int:
        return self.cover_n // self.warps_n


@dataclass(frozen=True, kw_only=True)
class AmpereConfig(WarpMmaConfig):
    """The GEMM of `cp.async` and `mma.sync`, for Ampere and Ada, and on any GPU for operands that TMA cannot read."""

    KERNEL = "gemm.kernels.mma_sync.ampere:ampere_gemm"
    GROUPINGS = None, "m", "k"

    arch: str = "sm_80"
    max_stages: int = 4
    tma_store: bool = False
    a_alignment: int = 16
    """The bytes that one load of A takes. Each of its lines must start on a multiple; with 2, any strides will do."""
    b_alignment: int = 16

    def _check(self) -> None:
        super()._check()
        need(not self.tma_store, "tma_store is set, but this kernel does without TMA: leave it out")
        for tile, alignment in ((self.a_tile, self.a_alignment), (self.weights_box, self.b_alignment)):
            need(alignment in LOAD_BYTES, f"an alignment is {alignment}, but loads take {LOAD_BYTES} bytes: use one")
            vectors = (tile.k if tile.major == "k" else tile.rows) // VECTOR
            need(
                self.threads % vectors == 0 and tile.nbytes % (16 * self.threads) == 0,
                f"{self.threads} threads cannot share the lines of a {tile.rows} x {tile.k} tile evenly, "
                "16 bytes each: use powers of two, or a deeper tile",
            )

    def _declare(self, pipeline: Pipeline) -> None:
        """For its memory alone: Ampere has no TMA to run a pipeline with, so the kernel keeps the stages in order."""
        compute = pipeline.role("compute", self.warps)
        self._declare_store(compute)
        self._declare_operands(pipeline, producers=compute, consumers=compute)

    def _grid(self, job: Job) -> tuple[int, ...]:
        return (self._clusters_of_work(job.problem),)

    def _check_operands(self, job: Job) -> None:
        problem = job.problem
        for operand, major, size in (
            (problem.a, self.a_major, self.a_alignment),
            *((getattr(problem, name), self.b_major, self.b_alignment) for name in problem.operands[1:]),
        ):
            fits = problem.k == 0 or line_alignment(operand, major) >= size
            need(fits, f"an operand with strides {operand.strides} has no {size}-byte {major}-major loads: use fewer")

    def _operands(self, job: Job) -> list[Any]:
        return [arguments.strided(job.problem.a, self.a_major), arguments.strided(job.problem.b, self.b_major)]

    def _gate(self, job: Job) -> list[Any]:
        return [] if job.problem.gate is None else [arguments.strided(job.problem.gate, self.b_major)]


@dataclass(frozen=True, kw_only=True)
class Sm120Config(WarpMmaConfig, ScalableConfig):
    """The persistent GEMM of TMA and `mma.sync`, plain or block-scaled, for consumer Blackwell."""

    KERNEL = "gemm.kernels.mma_sync.sm120:sm120_gemm"

    arch: str = "sm_120a"

    def _check(self) -> None:
        architecture(self.arch).require(Feature.MMA_SYNC_SCALED if self.block_scaled else Feature.TMA)
        super()._check()
        need(not self.fp8 or self.tile_k == FP8_BLOCK, f"tile_k is {self.tile_k}, but FP8 is summed 128 deep: use that")
        need(self.cta_group == 1, f"cta_group is {self.cta_group}, but only tcgen05 has CTA pairs: use 1")
        need(
            not self.block_scaled or self.tile_n % ScaleLayout.BLOCK_ROWS == 0,
            f"tile_n is {self.tile_n}, but scales come 128 rows at a time: use 128",
        )

    def _declare(self, pipeline: Pipeline) -> None:
        compute, load = pipeline.role("compute", self.warps), pipeline.role("load")
        self._declare_store(compute)
        self._declare_rings(pipeline, producers=Tma(load), consumers=compute, scalers=compute)
