"""A decoded instruction, and the ways in which it can direct the warp that executes it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from tcgen05.sim.findings import Kind
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.state.warp import Warp


@dataclass(slots=True)
class Wait:
    """Suspend the lanes until `ready()`; then call `finish` and go on to the next instruction."""

    ready: Callable[[], bool]
    describe: Callable[[], str]
    finish: Callable[[], object] | None = None
    is_poll: bool = False  # the kernel spins here rather than blocks, and might yet give up
    kind: Kind = "deadlock"  # the error if it never ends


EXIT = -1

# An instruction returns None to go on, an instruction's index (or EXIT) to jump, lanes by index to split, or a Wait.
Flow = None | int | dict[int, int] | Wait
Execute = Callable[[Warp, int], Flow]


class Meeting(Enum):
    """Which lanes must reach an instruction together."""

    WARP = auto()  # .aligned: all of them, at this instruction
    MEMBERS = auto()  # .sync: those in the member mask, at this instruction
    ANYWHERE = auto()  # barriers: the members, or all, at any instruction of the same kind


@dataclass(slots=True, eq=False)
class Op:
    instruction: Instruction
    execute: Execute
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    carried: frozenset[int] = frozenset()  # registers whose poison the instruction passes on by itself
    pure: bool = False  # registers in, registers out
    guard: int | None = None
    guard_flip: int = 0  # all lanes, for a negated guard
    meeting: Meeting | None = None
    aligned: bool = False  # lanes that do not end may not branch round it
    members: int | None = None  # the register that holds the member mask
    targets: tuple[int, ...] = ()  # where it can jump
    falls_through: bool = True
