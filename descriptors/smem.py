"""The 64-bit words that tell a tensor core where an operand is in shared memory."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from descriptors.architectures import Feature
from descriptors.bits import FLAG, BitLayout, Decoding, Field, assign
from descriptors.errors import DescriptorError
from descriptors.swizzle import Swizzle

Major = Literal["k", "mn"]

_ADDRESSING = (
    Field("start_address", 0, 14, "shared address of the first element", unit=16),
    Field("leading_byte_offset", 16, 14, "LBO: bytes between atoms along the leading dimension", unit=16),
    Field("stride_byte_offset", 32, 14, "SBO: bytes between atoms along the other dimension", unit=16),
)
_BASE_OFFSET = Field("base_offset", 49, 3, "128-byte line on which the swizzle pattern starts")


@dataclass(frozen=True)
class MatrixDescriptor:
    """What the tcgen05 and wgmma descriptors have in common. Addresses and offsets are in bytes."""

    LAYOUT: ClassVar[BitLayout]

    start_address: int
    leading_byte_offset: int
    stride_byte_offset: int
    swizzle: Swizzle
    base_offset: int = 0

    def __post_init__(self) -> None:
        assign(self, self.LAYOUT.plain(vars(self)))

    def pack(self) -> int:
        """The 64-bit word."""
        return self.LAYOUT.pack(vars(self))

    @classmethod
    def unpack(cls, word: int) -> Self:
        """The descriptor that packs to `word`; raises if there is none."""
        return cls.decode(word).strict()

    @classmethod
    def decode(cls, word: int) -> Decoding[Self]:
        """Like `unpack`, but reports what is wrong with the word instead of raising."""
        return cls.LAYOUT.decode(word, cls)

    def advance(self, nbytes: int) -> Self:
        """The same descriptor, starting `nbytes` further on."""
        return replace(self, start_address=self.start_address + nbytes)

    def address_of(self, row: Any, k: Any, *, bits: int, major: Major = "k") -> Any:
        """The shared address from which an MMA reads element (`row`, `k`); ints or NumPy arrays.

        `row` counts along M or N, and `k` within one instruction. An element takes `bits` bits.
        """
        if major not in ("k", "mn"):
            raise DescriptorError(f"major must be 'k' or 'mn', not {major!r}")
        along, line = (k * bits // 8, row) if major == "k" else (row * bits // 8, k)
        return self.swizzle.apply(self._unswizzled(along, line, major), self.base_offset)

    def _unswizzled(self, along: Any, line: Any, major: Major) -> Any:
        """The canonical layouts: byte `along` of the contiguous dimension, in `line` of the other."""
        span, atom_rows = self.swizzle.bytes, self.swizzle.atom_rows
        next_span, next_lines = self.leading_byte_offset, self.stride_byte_offset
        # The ISA calls the leading offset unused when a K-major operand is swizzled. An H100 does use it
        # once an instruction's K is wider than the swizzle, as a sparse B's is under Swizzle.B32.
        if major == "mn" and self.swizzle is Swizzle.NONE:
            next_span, next_lines = next_lines, next_span
        within_atom = line % atom_rows * span + along % span
        return self.start_address + along // span * next_span + line // atom_rows * next_lines + within_atom


@dataclass(frozen=True)
class SmemDescriptor(MatrixDescriptor):
    """The shared-memory descriptor of `tcgen05.mma` and `tcgen05.cp`.

    With `leading_absolute`, `leading_byte_offset` is the address at which a 48-byte K continues once it
    has reached the end of its 128-byte line.
    """

    LAYOUT: ClassVar[BitLayout] = BitLayout(
        "shared-memory descriptor",
        64,
        (
            *_ADDRESSING,
            Field("version", 46, 3, "constant", constant=1),
            _BASE_OFFSET,
            Field("leading_absolute", 52, 1, "the leading offset is an address", codes=FLAG),
            Field(
                "swizzle",
                61,
                3,
                "swizzle mode",
                codes={Swizzle.NONE: 0, Swizzle.B128_ATOM32: 1, Swizzle.B128: 2, Swizzle.B64: 4, Swizzle.B32: 6},
            ),
        ),
    )
    """The word's fields."""

    leading_absolute: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.leading_absolute and (self.swizzle is not Swizzle.B128 or self.base_offset):
            raise DescriptorError(
                f"leading_absolute needs swizzle = Swizzle.B128 and base_offset = 0, "
                f"not {self.swizzle} and {self.base_offset}"
            )

    @property
    def features(self) -> tuple[Feature, ...]:
        """What an architecture needs in order to use this descriptor."""
        return (Feature.TCGEN05, Feature.ABSOLUTE_LEADING) if self.leading_absolute else (Feature.TCGEN05,)

    def _unswizzled(self, along: Any, line: Any, major: Major) -> Any:
        address = super()._unswizzled(along, line, major)
        if not self.leading_absolute:
            return address
        if major != "k":
            raise DescriptorError("a descriptor with leading_absolute can only be read K-major")
        first_part = self.swizzle.bytes - self.start_address % self.swizzle.bytes
        return address + (along >= first_part) * (self.leading_byte_offset - self.start_address - first_part)


@dataclass(frozen=True)
class WgmmaDescriptor(MatrixDescriptor):
    """The shared-memory descriptor of Hopper's `wgmma.mma_async`."""

    LAYOUT: ClassVar[BitLayout] = BitLayout(
        "wgmma descriptor",
        64,
        (
            *_ADDRESSING,
            _BASE_OFFSET,
            Field(
                "swizzle",
                62,
                2,
                "swizzle mode",
                codes={Swizzle.NONE: 0, Swizzle.B128: 1, Swizzle.B64: 2, Swizzle.B32: 3},
            ),
        ),
    )
    """The word's fields."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base_offset and self.swizzle is Swizzle.NONE:
            raise DescriptorError(f"base_offset must be 0 without a swizzle, not {self.base_offset}")

    @property
    def features(self) -> tuple[Feature, ...]:
        """What an architecture needs in order to use this descriptor."""
        return (Feature.WGMMA,)
