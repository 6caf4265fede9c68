"""The choices that several kernels share, and the shared-memory plan that follows from them."""

import abc
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeVar

from descriptors import (
    DescriptorError,
    Feature,
    InstructionDescriptor,
    ScaleLayout,
    SharedMemoryPlan,
    Swizzle,
    TileLayout,
    architecture,
    element_type,
)
from descriptors.errors import one_of
from descriptors.integers import round_up
from descriptors.smem import Major

# The bundled epilogue kernel relies on these positions.
ACTIVATION_CODES = (None, "silu", "relu", "gelu")
TYPE_CODES = ("f16", "bf16", "f32")

CHUNK_ROWS = 16
FRAGMENT_BYTES = 16 * 8 * 4
MAX_SPLITS = 8  # the largest cluster that every GPU can schedule
VECTOR = 8  # 16-bit elements in one 16-byte load

_KIB = 1024

T = TypeVar("T")


class ConfigError(ValueError):
    """No kernel can be built with these choices."""


def need(holds: bool, message: str) -> None:
    if not holds:
        raise ConfigError(message)


def need_one_of(name: str, value: Any, legal: Sequence[Any]) -> None:
    if value not in legal:
        raise ConfigError(f"{name} is {value!r}, which is unknown: use {one_of(map(repr, legal))}")


@dataclass(frozen=True)
class Fusion:
    """What happens to a sum on its way out: `activation(alpha * sum + bias)`, rounded to `dtype`."""

    dtype: str = "bf16"
    scaled: bool = False
    bias: str | None = None
    activation: str | Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        need_one_of("dtype", self.dtype, TYPE_CODES)
        need_one_of("bias", self.bias, (None, *TYPE_CODES))
        if not callable(self.activation):
            need_one_of("activation", self.activation, ACTIVATION_CODES)


@dataclass(frozen=True, kw_only=True)
class Config(abc.ABC):
    """What every kernel is compiled for. A kernel that can transpose or split its problem makes those into fields."""

    KERNEL: ClassVar[str]
    FEATURES: ClassVar[tuple[Feature, ...]] = ()
    swapped = clustered = False

    arch: str
    dtype: str = "bf16"
    fusion: Fusion = Fusion()
    blocks_per_sm: int = 1

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is int):
            value = getattr(self, name)
            need(type(value) is int and value > 0, f"{name} is {value!r}, but it is a count: use an int of 1 or more")
        try:
            object.__setattr__(self, "arch", architecture(self.arch).name)  # one key for all its spellings
            architecture(self.arch).require(*self.FEATURES)
            self._check_types()
            self._check()
            _ = self.plan
        except DescriptorError as error:
            raise ConfigError(str(error)) from None

    def oriented(self, for_a: T, for_b: T) -> tuple[T, T]:
        """Something of each of the problem's operands, in the kernel's order; or back again."""
        return (for_b, for_a) if self.swapped else (for_a, for_b)

    @property
    @abc.abstractmethod
    def threads(self) -> int: ...

    @cached_property
    def plan(self) -> SharedMemoryPlan:
        return SharedMemoryPlan(self.arch)

    def _check_types(self) -> None:
        plain = self.dtype in ("f16", "bf16")
        need(plain, f"dtype is {self.dtype!r}, but this kernel takes 16-bit floats with no scales: use f16 or bf16")

    @abc.abstractmethod
    def _check(self) -> None:
        """Refuse what this kernel cannot be built with."""


@dataclass(frozen=True, kw_only=True)
class TiledConfig(Config):
    """A kernel whose operands come by TMA through a ring of stages, as deep as shared memory allows."""

    tile_m: int = 128
    tile_n: int = 256
    tile_k: int = 64
    a_major: Major = "k"
    b_major: Major = "k"
    max_stages: int = 16

    @property
    def cluster_size(self) -> int:
        """The CTAs that share each stage."""
        return 1

    @cached_property
    def a_tile(self) -> TileLayout:
        return self._tile(self.tile_m, self.a_major)

    @cached_property
    def b_tile(self) -> TileLayout:
        return self._tile(self.tile_n, self.b_major)

    @property
    def stage_bytes(self) -> int:
        return self.a_tile.nbytes + self.b_tile.nbytes

    @property
    def stages(self) -> int:
        return self.plan["a"].count

    @cached_property
    def plan(self) -> SharedMemoryPlan:
        plan = SharedMemoryPlan(self.arch)
        self._plan_scratch(plan)
        # The hardware takes 1 KiB of the SM's memory for each CTA, and we keep another for barriers.
        budget = (architecture(self.arch).shared_bytes + _KIB) // self.blocks_per_sm - 2 * _KIB
        free = budget - round_up(plan.nbytes, _KIB)
        stages = min(self.max_stages, free // self.stage_bytes)
        need(stages >= 2, f"a ring needs two stages of {self.stage_bytes} bytes, in {free} free: use a smaller tile")
        plan.tile("a", self.a_tile, stages)
        plan.tile("b", self.b_tile, stages)
        plan_ring(plan, "operands", stages)
        self._plan_words(plan)
        return plan

    def _check(self) -> None:
        need(self.tile_k % 16 == 0, f"tile_k is {self.tile_k}, but an MMA is 16 deep: round it up")

    def _tcgen05_instruction(self, kind: str = "f16", cta_group: int = 1) -> InstructionDescriptor:
        return InstructionDescriptor(
            kind,
            m=self.tile_m * cta_group,
            n=self.tile_n,
            a=self.a_tile.dtype,
            b=self.b_tile.dtype,
            transpose_a=self.a_major == "mn",
            transpose_b=self.b_major == "mn",
            cta_group=cta_group,
        )

    def _plan_scratch(self, plan: SharedMemoryPlan) -> None:
        """Add the buffers that the ring must leave room for."""

    def _plan_words(self, plan: SharedMemoryPlan) -> None:
        """Add further barriers and slots."""

    def _tile(self, rows: int, major: Major) -> TileLayout:
        line_bytes = 2 * (self.tile_k if major == "k" else rows)
        return TileLayout(rows, self.tile_k, self.dtype, major, widest_swizzle(line_bytes))


@dataclass(frozen=True, kw_only=True)
class PersistentConfig(TiledConfig):
    """A kernel with one CTA to an SM, which loops over tiles and ends each with the shared epilogue."""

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

    def _need_no_cluster(self) -> None:
        need(self.cluster_size == 1, f"the cluster has {self.cluster_size} CTAs, but this kernel works alone: use 1")

    def _plan_scratch(self, plan: SharedMemoryPlan) -> None:
        plan.tile("staging", self.staging_tile, self.epilogue_warps * self.staging_buffers)


def plan_ring(plan: SharedMemoryPlan, name: str, depth: int) -> None:
    """Add the barriers of a `Ring`."""
    plan.barriers(f"{name}.full", depth)
    plan.barriers(f"{name}.empty", depth)


def plan_inbox(plan: SharedMemoryPlan, fragments: int) -> None:
    """Add what a `ClusterSum` needs. Where the splits do not divide the fragments, a CTA has one more from each."""
    plan.raw("inbox", FRAGMENT_BYTES, count=fragments + MAX_SPLITS - 1)
    plan.barriers("inbox.full")


def widest_swizzle(line_bytes: int) -> Swizzle:
    return next((s for s in (Swizzle.B128, Swizzle.B64, Swizzle.B32) if line_bytes % s.bytes == 0), Swizzle.NONE)
