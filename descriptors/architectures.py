"""What each compilation target has: one row per architecture."""

import enum
import re
from dataclasses import dataclass

from descriptors.errors import DescriptorError, one_of


class Feature(enum.Enum):
    """Something that only some targets have. The value is how an error message names it."""

    TMA = "TMA"
    """Asynchronous copies of boxes between global and shared memory."""
    CLUSTERS = "thread-block clusters"
    """CTAs that run together and reach each other's shared memory."""
    WGMMA = "wgmma"
    """Hopper's asynchronous MMA, which a warpgroup issues."""
    TCGEN05 = "tcgen05"
    """Tensor memory, and the MMAs that keep their sums there."""
    TMA_SUB_BYTE = "4-bit and 6-bit tensor maps"
    """TMA copies of elements that are narrower than a byte."""
    TMA_ATOM32 = "the 128-byte swizzle with 32-byte atoms"
    """`Swizzle.B128_ATOM32`."""
    MMA_I8 = "tcgen05.mma of kind i8"
    """MMAs of 8-bit integers in tensor memory."""
    MMA_SPARSE_FP4 = "sparse tcgen05.mma of kind mxf4 or mxf4nvf4"
    """A sparse A in the block-scaled FP4 kinds."""
    MMA_K96 = "tcgen05.mma with K = 96"
    """An `InstructionDescriptor`'s `k96`."""
    MMA_SCALE_INPUT = "tcgen05.mma with scale-input-d"
    """The `scale_input` option of an MMA."""
    ABSOLUTE_LEADING = "descriptors with an absolute leading address"
    """A `SmemDescriptor`'s `leading_absolute`."""
    TMEM_SHIFT = "tcgen05.shift"
    """`tmem.shift`."""
    TMEM_LOAD_REDUCE = "tcgen05.ld.red"
    """`tmem.load_reduce`."""
    LAUNCH_CONTROL = "cluster launch control"
    """Cancelling a cluster that has not started, to take its work."""
    MMA_SYNC_SCALED = "block-scaled mma.sync"
    """`mma_sync.block_scaled`, on consumer Blackwell."""


@dataclass(frozen=True)
class Architecture:
    """A compilation target, such as sm_100a."""

    name: str
    capability: tuple[int, int]
    shared_bytes: int
    """The most shared memory that one CTA can have."""
    features: frozenset[Feature]

    def __str__(self) -> str:
        return self.name

    @property
    def has_tma(self) -> bool:
        """Whether it can copy tiles by TMA."""
        return Feature.TMA in self.features

    @property
    def has_clusters(self) -> bool:
        """Whether it can launch CTAs in clusters."""
        return Feature.CLUSTERS in self.features

    @property
    def has_wgmma(self) -> bool:
        """Whether it has Hopper's warpgroup MMA."""
        return Feature.WGMMA in self.features

    @property
    def has_tcgen05(self) -> bool:
        """Whether it has tensor memory and the `tcgen05` instructions."""
        return Feature.TCGEN05 in self.features

    def require(self, *features: Feature) -> None:
        """Raise unless this target has all of `features`, naming the targets that do."""
        for feature in features:
            if feature not in self.features:
                able = one_of(row for row in ARCHITECTURES if feature in row.features)
                raise DescriptorError(f"{self.name} does not have {feature.value}; compile for {able}")

    @staticmethod
    def for_capability(major: int, minor: int) -> "Architecture":
        """The target that makes the most of a GPU with this compute capability."""
        for row in ARCHITECTURES:
            if row.capability == (major, minor):
                return row
        known = one_of(dict.fromkeys("{}.{}".format(*row.capability) for row in ARCHITECTURES))
        raise DescriptorError(f"no target is known for compute capability {major}.{minor}; it must be {known}")


_HOPPER = frozenset({Feature.TMA, Feature.CLUSTERS})
_BLACKWELL = _HOPPER | {Feature.TMA_SUB_BYTE, Feature.TMA_ATOM32, Feature.LAUNCH_CONTROL}
_SM100_FAMILY = _BLACKWELL | {Feature.TCGEN05, Feature.MMA_SCALE_INPUT}
_SM103_FAMILY = _SM100_FAMILY | {Feature.TMEM_LOAD_REDUCE}
_SM110_FAMILY = _BLACKWELL | {Feature.TCGEN05, Feature.TMEM_LOAD_REDUCE}
_SM120_FAMILY = _BLACKWELL | {Feature.MMA_SYNC_SCALED}
_CHIP_ONLY = {Feature.MMA_SPARSE_FP4, Feature.TMEM_SHIFT}  # on every "a" target with tcgen05, and no "f" target

# Within a compute capability, the richest target comes first.
ARCHITECTURES = (
    Architecture("sm_80", (8, 0), 166_912, frozenset()),
    Architecture("sm_86", (8, 6), 101_376, frozenset()),
    Architecture("sm_87", (8, 7), 166_912, frozenset()),
    Architecture("sm_89", (8, 9), 101_376, frozenset()),
    Architecture("sm_90a", (9, 0), 232_448, _HOPPER | {Feature.WGMMA}),
    Architecture("sm_90", (9, 0), 232_448, _HOPPER),
    Architecture("sm_100a", (10, 0), 232_448, _SM100_FAMILY | _CHIP_ONLY | {Feature.MMA_I8}),
    Architecture("sm_100f", (10, 0), 232_448, _SM100_FAMILY),
    Architecture("sm_100", (10, 0), 232_448, _BLACKWELL),
    Architecture("sm_103a", (10, 3), 232_448, _SM103_FAMILY | _CHIP_ONLY | {Feature.MMA_K96, Feature.ABSOLUTE_LEADING}),
    Architecture("sm_103f", (10, 3), 232_448, _SM103_FAMILY),
    Architecture("sm_103", (10, 3), 232_448, _BLACKWELL),
    Architecture("sm_110a", (11, 0), 232_448, _SM110_FAMILY | _CHIP_ONLY | {Feature.MMA_I8}),
    Architecture("sm_110f", (11, 0), 232_448, _SM110_FAMILY),
    Architecture("sm_110", (11, 0), 232_448, _BLACKWELL),
    Architecture("sm_120a", (12, 0), 101_376, _SM120_FAMILY),
    Architecture("sm_120f", (12, 0), 101_376, _SM120_FAMILY),
    Architecture("sm_120", (12, 0), 101_376, _BLACKWELL),
    Architecture("sm_121a", (12, 1), 101_376, _SM120_FAMILY),
    Architecture("sm_121f", (12, 1), 101_376, _SM120_FAMILY),
    Architecture("sm_121", (12, 1), 101_376, _BLACKWELL),
)
"""Every target that this release knows, oldest first."""

_BY_NAME = {row.name: row for row in ARCHITECTURES}
_BY_NAME |= {"sm_101a": _BY_NAME["sm_110a"], "sm_101f": _BY_NAME["sm_110f"]}  # their names before PTX ISA 9.0
_SPELLING = re.compile(r"(?P<prefix>(?:sm|compute)[_ -]?)?(?P<major>\d{1,2})\.?(?P<minor>\d)(?P<suffix>[af]?)")


def architecture(name: str | Architecture) -> Architecture:
    """The row for a target name such as "sm_90a", in either case. An `Architecture` is returned as it is.

    "sm90a" and "9.0a" spell the same target. Only the full name "sm_90" means the target with no suffix: "sm90" and
    "9.0" name a GPU, and give the target that makes the most of it.
    """
    if isinstance(name, Architecture):
        return name
    text = str(name).strip().lower()
    if text not in _BY_NAME and (spelled := _SPELLING.fullmatch(text)):
        text = "sm_{major}{minor}{suffix}".format_map(spelled.groupdict())
        if spelled["prefix"] != "compute_" and f"{text}a" in _BY_NAME:
            text += "a"
    if text not in _BY_NAME:
        raise DescriptorError(f"unknown architecture {name!r}; it must be {one_of(ARCHITECTURES)}")
    return _BY_NAME[text]
