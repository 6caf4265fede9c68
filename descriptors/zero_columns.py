"""The zero-column mask of `tcgen05.mma.ws`, which makes some columns of B count as zero."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from descriptors.bits import FLAG, BitLayout, Decoding, Field, assign
from descriptors.errors import DescriptorError
from descriptors.instruction import InstructionDescriptor

_PARTS = range(4)


@dataclass(frozen=True)
class ZeroColumnMask:
    """Runs of `skip_span` zeroed columns that alternate with runs of `use_span` used ones.

    N is divided into 128 / M equal parts. Part i begins with a zeroed run if `skip_first[i]`, and leaves out
    the pattern's first `start_counts[i]` columns.
    """

    # The ISA's table gives the two spans each other's meaning. Its examples and CUTLASS agree with this.
    LAYOUT: ClassVar[BitLayout] = BitLayout(
        "zero-column mask descriptor",
        64,
        (
            *(Field(f"start_count{i}", 8 * i, 8, f"columns left out of the start of part {i}") for i in _PARTS),
            *(Field(f"skip_first{i}", 32 + i, 1, f"part {i} begins with zeros", codes=FLAG) for i in _PARTS),
            Field("enabled", 39, 1, "any column is zeroed at all", codes=FLAG),
            Field("skip_span", 40, 8, "zeroed columns in a run", bias=1),
            Field("use_span", 48, 8, "used columns in a run", bias=1),
            Field("column_shift", 56, 6, "column of B at which the MMA starts"),
        ),
    )
    """The word's fields."""

    skip_span: int = 1
    use_span: int = 1
    _: KW_ONLY
    start_counts: tuple[int, ...] = (0, 0, 0, 0)
    skip_first: tuple[bool, ...] = (False, False, False, False)
    column_shift: int = 0
    enabled: bool = True

    def __post_init__(self) -> None:
        for name in ("start_counts", "skip_first"):
            if np.shape(getattr(self, name)) != (len(_PARTS),):
                raise DescriptorError(f"{name} must have {len(_PARTS)} entries, not {getattr(self, name)!r}")
        assign(self, _grouped(self.LAYOUT.plain(self._fields())))
        if self.column_shift > 32:
            raise DescriptorError(f"column_shift = {self.column_shift} must be at most 32")

    def pack(self) -> int:
        """The 64-bit word."""
        return self.LAYOUT.pack(self._fields())

    @classmethod
    def unpack(cls, word: int) -> Self:
        """The descriptor that packs to `word`; raises if there is none."""
        return cls.decode(word).strict()

    @classmethod
    def decode(cls, word: int) -> Decoding[Self]:
        """Like `unpack`, but reports what is wrong with the word instead of raising."""
        return cls.LAYOUT.decode(word, lambda **fields: cls(**_grouped(fields)))

    def check(self, instruction: InstructionDescriptor) -> None:
        """Raise unless `instruction` can take this mask."""
        if not instruction.ws:
            raise DescriptorError("a zero-column mask needs an instruction with ws = True")
        if instruction.m == 32 and self.column_shift > 16:
            raise DescriptorError(f"column_shift = {self.column_shift} must be at most 16 when m = 32")
        if self.column_shift > instruction.max_shift:
            raise DescriptorError(
                f"column_shift = {self.column_shift} is more than the instruction's max_shift = "
                f"{instruction.max_shift}; raise that to 8, 16 or 32"
            )

    def zeroed(self, instruction: InstructionDescriptor) -> np.ndarray:
        """For each of the instruction's N columns, whether it counts as zero."""
        self.check(instruction)
        part, column = np.divmod(np.arange(instruction.n), instruction.n * instruction.m // 128)
        first_zero = np.where(self.skip_first, 0, self.use_span)
        phase = (column + np.array(self.start_counts)[part] - first_zero[part]) % (self.skip_span + self.use_span)
        return (phase < self.skip_span) & self.enabled

    def _fields(self) -> dict[str, Any]:
        counts = {f"start_count{i}": self.start_counts[i] for i in _PARTS}
        return vars(self) | counts | {f"skip_first{i}": self.skip_first[i] for i in _PARTS}


def _grouped(fields: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments, from one value a field."""
    counts = tuple(fields.pop(f"start_count{i}") for i in _PARTS)
    firsts = tuple(fields.pop(f"skip_first{i}") for i in _PARTS)
    return fields | {"start_counts": counts, "skip_first": firsts}
