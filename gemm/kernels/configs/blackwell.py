"""The reference Blackwell kernel's configuration."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from descriptors import Feature, InstructionDescriptor, SharedMemoryPlan
from gemm.kernels.configs.base import need, plan_ring
from gemm.kernels.configs.persistent import PersistentConfig
from tmem import allocation_size


@dataclass(frozen=True, kw_only=True)
class BlackwellConfig(PersistentConfig):
    KERNEL = "gemm.kernels.blackwell:blackwell_gemm"
    FEATURES = (Feature.TCGEN05,)
    ACCUMULATORS: ClassVar[int] = 2

    arch: str = "sm_100a"

    @property
    def epilogue_warps(self) -> int:
        return 4  # a warp can read only its own quarter of the TMEM lanes

    @property
    def threads(self) -> int:
        return 32 * (self.epilogue_warps + 2)

    @property
    def tmem_columns(self) -> int:
        return allocation_size(self.ACCUMULATORS * self.tile_n)

    @cached_property
    def instruction(self) -> InstructionDescriptor:
        return self._tcgen05_instruction()

    def _check(self) -> None:
        need(self.tile_m == 128, f"tile_m is {self.tile_m}, but a tile has one row to a TMEM lane: use 128")
        self._need_no_cluster()
        super()._check()
        _ = self.instruction

    def _plan_words(self, plan: SharedMemoryPlan) -> None:
        plan_ring(plan, "accumulators", self.ACCUMULATORS)
        plan.tmem_slot()
