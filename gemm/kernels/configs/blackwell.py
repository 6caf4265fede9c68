"""The reference Blackwell kernel's configuration."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from descriptors import Feature, InstructionDescriptor
from gemm.kernels.configs.base import need
from gemm.kernels.configs.persistent import PersistentConfig
from tcgen05.pipeline import Mma, Pipeline, Ring, Tma


@dataclass(frozen=True, kw_only=True)
class BlackwellConfig(PersistentConfig):
    """The reference kernel. A subclass whose `KERNEL` is "module:function" runs a changed copy of it instead."""

    KERNEL = "gemm.kernels.blackwell:blackwell_gemm"
    FEATURES = (Feature.TCGEN05,)
    FUSES_GATE, GROUPINGS = False, (None,)
    ACCUMULATORS: ClassVar[int] = 2

    arch: str = "sm_100a"

    def _declare(self, pipeline: Pipeline) -> None:
        store = pipeline.role("store", warps=4)  # a warp can read only its own quarter of the TMEM lanes
        load, multiply = pipeline.role("load"), pipeline.role("multiply")
        self._declare_store(store)
        self._declare_operands(pipeline, producers=Tma(load), consumers=Mma(multiply))
        holds = {"sums": self.instruction}
        Ring(pipeline, "accumulators", holds, stages=self.ACCUMULATORS, producers=Mma(multiply), consumers=store)

    @property
    def accumulators(self) -> Ring:
        return self.pipeline.rings["accumulators"]

    @property
    def tmem_columns(self) -> int:
        return self.pipeline.columns.columns

    @cached_property
    def instruction(self) -> InstructionDescriptor:
        return self._tcgen05_instruction()

    def _check(self) -> None:
        need(self.tile_m == 128, f"tile_m is {self.tile_m}, but a tile has one row to a TMEM lane: use 128")
        need(not (self.fusion.residual or self.fusion.sees_place), "the fusion is beyond this kernel: use Sm100Config")
        self._need_no_cluster()
        super()._check()
        _ = self.instruction
