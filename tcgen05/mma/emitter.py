"""The one emitter of `tcgen05.mma`, under both the typed interface and TileLang's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cutlass import Uint32, Uint64, cute

from tmem.inline import At, emit
from tmem.tracing import group_qualifier
from tmem.values import predicate


@dataclass(frozen=True)
class CheckedMma:
    """The qualifiers and operands of one instruction, already checked. An operand that is None is left out."""

    kind: str
    cta_group: int
    word: Uint32
    d: Uint32
    a: Uint32 | Uint64
    """A tensor-memory address or a shared-memory descriptor; its width tells which."""
    b: Uint64
    accumulate: Any
    ws: bool = False
    metadata: Uint32 | None = None
    scale_block: int | None = None
    scales: tuple[Uint32, ...] = ()
    disabled_lanes: Sequence[Uint32] = ()
    scale_input: int = 0
    zero_columns: Uint64 | None = None
    shift_a: bool = False
    collector: str | None = None
    """The buffer and its use, such as "a::fill" or "b2::lastuse"."""

    def emit(self, elect: bool) -> None:
        qualifiers = (
            (".ws", self.ws),
            (".sp", self.metadata is not None),
            (f"{group_qualifier(self.cta_group)}.kind::{self.kind}", True),
            (f".block_scale.block{self.scale_block}", self.scale_block is not None),
            (".ashift", self.shift_a),
            (f".collector::{self.collector}", self.collector is not None),
        )
        operands = (
            At(self.d),
            At(self.a) if isinstance(self.a, Uint32) else self.a,
            self.b,
            None if self.metadata is None else At(self.metadata),
            self.word,
            *map(At, self.scales),
            list(self.disabled_lanes) or None,
            predicate("accumulate", self.accumulate),
            self.scale_input or None,
            self.zero_columns,
        )
        opcode = "tcgen05.mma" + "".join(text for text, present in qualifiers if present)
        emit(opcode, *(operand for operand in operands if operand is not None), elect=elect)


def issue(mmas: Sequence[CheckedMma], *, elect: bool = True) -> None:
    """Issue `mmas` in order from one lane."""
    if elect and len(mmas) > 1:
        # Under one election the assembler sets up their shared operands once, rather than for each.
        with cute.arch.elect_one():
            issue(mmas, elect=False)
        return
    for mma in mmas:
        mma.emit(elect)
