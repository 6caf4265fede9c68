"""What the configurations of the two Blackwell families share: operands that may have block scales."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from descriptors import KINDS, ScaleLayout, Swizzle, TileLayout, element_type
from descriptors.smem import Major
from gemm.kernels.configs import arguments
from gemm.kernels.configs.base import Job, need
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.problem.formats import FORMATS, SCALED_FORMATS, scaled_kind
from tcgen05.pipeline.tile_store import widest_swizzle


@dataclass(frozen=True, kw_only=True)
class ScalableConfig(PersistentConfig):
    """`dtype` is "f16", "bf16" or the name of a format with scales."""

    b_dtype: str | None = None
    """B's format, where it is not A's."""
    cta_group: int = 1
    """With 2, neighbouring CTAs down the cluster share each MMA, and each holds only half of B's tile."""

    def _check_types(self) -> None:
        plain = self.dtype in ("f16", "bf16") and self.b_dtype in (None, self.dtype)
        message = f"the operands are {self.formats}: use f16 or bf16 for both, or two of {', '.join(FORMATS)}"
        need(plain or self.block_scaled or self.fp8, message)

    def _check(self) -> None:
        super()._check()
        if not self.block_scaled:
            return
        depth = 128 if self.kind == "mxf8f6f4" else ScaleLayout.BLOCK_COLUMNS * FORMATS[self.dtype].block
        need(self.tile_k % depth == 0, f"tile_k is {self.tile_k}, but scales come {depth} deep: use a multiple of that")
        need(self.tile_m == 128, f"tile_m is {self.tile_m}, but scales come 128 rows at a time: use 128")
        need(self.a_major == self.b_major == "k", "an operand is MN-major, but blocks run along K: use major 'k'")
        need(not (self.swapped and self.grouping), "groups start within a narrow tile's scales: unset swapped")
        whole_blocks = not self.fusion.gated or self.cover_n == ScaleLayout.BLOCK_ROWS
        need(whole_blocks, f"tile_n is {self.tile_n}, but b and the gate each bring 128 rows of scales: use 256")

    def _check_job(self, job: Job) -> None:
        super()._check_job(job)
        if self.block_scaled and self.tile_n % ScaleLayout.BLOCK_ROWS:
            m = job.problem.m
            need(m <= self.tile_n, f"M = {m}, but a narrow tile has the first rows' scales only: widen it")

    def _operands(self, job: Job) -> list[Any]:
        """Each is a map of its elements, and one of its scales."""
        problem = job.problem
        arrays = self.oriented(arguments.of_each_group(problem.a_scales, problem), problem.b_scales)
        scale_maps = map(self._scale_map, arrays, (self.cover_m, self.cover_n))
        return list(zip(super()._operands(job), scale_maps, strict=True))

    def _gate(self, job: Job) -> list[Any]:
        maps = super()._gate(job)
        return maps and [maps[0], self._scale_map(job.problem.gate_scales, self.cover_n)]

    def _scale_map(self, array: Any, rows: int) -> Any:
        if not self.block_scaled:
            return None
        return arguments.scale_map(array, ScaleLayout(rows, self.scale_tiles["a_scales"].columns))

    @property
    def block_scaled(self) -> bool:
        return self.dtype in FORMATS

    @property
    def row_step(self) -> int:
        return ScaleLayout.BLOCK_ROWS if self.block_scaled else 1

    @property
    def formats(self) -> tuple[str, str]:
        return self.dtype, self.b_dtype or self.dtype

    @property
    def kind(self) -> str:
        return scaled_kind(*self.formats) if self.dtype in SCALED_FORMATS else "f16"

    @cached_property
    def a_tile(self) -> TileLayout:
        return self._operand_tile(self.formats[0], self.tile_m, self.a_major, self.tile_m // self.cluster_n)

    @cached_property
    def b_tile(self) -> TileLayout:
        rows = self.tile_n // self.cta_group
        return self._operand_tile(self.formats[1], rows, self.b_major, min(self.tile_n // self.cluster_m, self.cover_n))

    @cached_property
    def scale_tiles(self) -> dict[str, ScaleLayout]:
        """Each CTA of a pair needs all of B's."""
        if not self.block_scaled:
            return {}
        columns = self.tile_k // FORMATS[self.dtype].block
        return {"a_scales": ScaleLayout(self.tile_m, columns), "b_scales": ScaleLayout(self.tile_n, columns)}

    def _operand_tile(self, dtype: str, rows: int, major: Major, share: int) -> TileLayout:
        """The swizzle is the widest that suits the `share` of its rows that one CTA loads."""
        element = element_type(SCALED_FORMATS[dtype].element if dtype in SCALED_FORMATS else dtype)
        bits = KINDS[self.kind].container_bits
        swizzle = widest_swizzle((self.tile_k if major == "k" else share) * bits // 8)
        need(
            share % 8 == 0 and swizzle is not Swizzle.NONE,
            f"a CTA would load {share} rows of a tile, but TMA fills them {8 if major == 'k' else 16} at a time: "
            "use a wider tile or a smaller cluster",
        )
        return TileLayout(rows, self.tile_k, element.name, major, swizzle, padded=element.bits < bits)
