"""A decoded instruction, and the ways in which it can direct the warp that executes it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from tcgen05.sim.counters import Work
from tcgen05.sim.findings import Kind
from tcgen05.sim.lanes import Array
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.state.warp import Warp


class Cause(NamedTuple):
    """A guess at why a wait never ends. Of a deadlock's guesses, the one of lowest rank leads its report."""

    rank: int
    text: str


@dataclass(slots=True)
class Wait:
    """Suspend the lanes until `ready()`; then call `finish` and go on to the next instruction."""

    ready: Callable[[], bool]
    describe: Callable[[], str]
    finish: Callable[[], object] | None = None
    is_poll: bool = False  # the kernel spins here rather than blocks, and might yet give up
    kind: Kind = "deadlock"  # the error if it never ends
    cause: Callable[[], Cause | None] | None = None


EXIT = -1

# An instruction returns None to go on, an instruction's index (or EXIT) to jump, lanes by index to split, or a Wait.
Flow = None | int | dict[int, int] | Wait
Execute = Callable[[Warp, int], Flow]


class Meeting(Enum):
    """Which lanes must reach an instruction together."""

    WARP = auto()  # .aligned: all of them, at this instruction
    MEMBERS = auto()  # .sync: those in the member mask, at this instruction
    ANYWHERE = auto()  # barriers: the members, or all, at any instruction of the same kind


class Nature(Enum):
    """What a formula's results are like, which decides whether they are worth remembering."""

    INTEGER = auto()  # index arithmetic, unless an operand is data
    CONVERTED = auto()  # an integer as a float: kernels divide indices that way
    FLOAT = auto()  # or packed halves: data, unless it is computed from such a float


class Formula(NamedTuple):
    """`target = function(*sources)`, lane by lane. The function takes any number of lanes."""

    function: Callable[..., Array] | None  # None copies the one source
    target: int
    sources: tuple[int, ...]
    family: Hashable = None  # formulas of one family have the same function
    nature: Nature = Nature.INTEGER
    piece_of: int | None = None  # in place of sources: the target of an earlier formula of the same instruction


class StoreForm(NamedTuple):
    """How a store lays its registers out. Stores that do so alike have equal forms."""

    registers: int
    storage: np.dtype[Any]  # of each
    size: int  # bytes for each lane that names a place
    lanes: int  # those that do
    manner: str  # "store" or "matrix"
    arrange: Callable[[Array], Array]  # the registers, as rows, to each lane's bytes


@dataclass(slots=True, eq=False)
class SharedStore:
    """A plain store to shared memory, which a run can leave to its end."""

    instruction: Instruction
    address: int
    offset: int
    data: tuple[int, ...]
    form: StoreForm


@dataclass(slots=True, eq=False)
class Op:
    instruction: Instruction
    execute: Execute
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    inputs: tuple[int, ...] = ()  # the reads, but for those whose poison the instruction passes on by itself
    pure: bool = False  # registers in, registers out
    formulas: tuple[Formula, ...] = ()  # all that it does to registers, if that is arithmetic
    whole_warp: bool = False  # the formulas hold only if all 32 lanes execute it, and are given whole warps
    store: SharedStore | None = None
    work: Work | None = None  # to be counted when its formulas stand in for it
    lends: tuple[int, ...] = ()  # registers that asynchronous work goes on using afterwards
    borrows: frozenset[int] = frozenset()  # registers that it uses, and that may be lent to such work
    copies: bool = False  # it only moves or regroups registers, which the assembler does by renaming them
    sets_constant: bool = False  # a move of a number, an address or a special register, which no renaming can do
    guard: int | None = None
    guard_flip: int = 0  # all lanes, for a negated guard
    meeting: Meeting | None = None
    aligned: bool = False  # lanes that do not end may not branch round it
    members: int | None = None  # the register that holds the member mask
    targets: tuple[int, ...] = ()  # where it can jump
    falls_through: bool = True
