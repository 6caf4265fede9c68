"""The reference Blackwell kernel's configuration."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from descriptors import InstructionDescriptor, SharedMemoryPlan
from gemm.kernels.configs.base import PersistentConfig, need, plan_ring


@dataclass(frozen=True, kw_only=True)
class BlackwellConfig(PersistentConfig):
    KERNEL = "gemm.kernels.blackwell:blackwell_gemm"
    ACCUMULATORS: ClassVar[int] = 2

    arch: str = "sm_100a"

    def __post_init__(self) -> None:
        need(self.tile_m == 128, f"tile_m is {self.tile_m}, but a tile has one row to a TMEM lane: use 128")
        need(self.cluster_size == 1, f"the cluster has {self.cluster_size} CTAs, but this kernel works alone: use 1")
        super().__post_init__()

    @property
    def epilogue_warps(self) -> int:
        return 4  # a warp can read only its own quarter of the TMEM lanes

    @property
    def threads(self) -> int:
        return 32 * (self.epilogue_warps + 2)

    @property
    def tmem_columns(self) -> int:
        """TMEM is allocated in powers of two."""
        return 1 << (self.ACCUMULATORS * self.tile_n - 1).bit_length()

    @cached_property
    def instruction(self) -> InstructionDescriptor:
        return InstructionDescriptor(
            kind="f16",
            m=self.tile_m,
            n=self.tile_n,
            a=self.dtype,
            b=self.dtype,
            d="f32",
            transpose_a=self.a_major == "mn",
            transpose_b=self.b_major == "mn",
        )

    def _plan_words(self, plan: SharedMemoryPlan) -> None:
        plan_ring(plan, "accumulators", self.ACCUMULATORS)
        plan.raw("tmem_slot", 4)
