"""A parsed PTX module, before any meaning is given to its instructions."""

from __future__ import annotations

from dataclasses import dataclass, field

from descriptors.plan_notes import Note
from tcgen05.sim.findings import Site, SourceLine
from tcgen05.sim.ptx.operands import Name, Operand

# Width in bits of everything that a register or a variable can be declared as, and an instruction can be typed with.
TYPE_BITS = {
    "pred": 1,
    **{f"{letter}{bits}": bits for letter in "bus" for bits in (8, 16, 32, 64)},
    **{"b128": 128, "f16": 16, "bf16": 16, "f32": 32, "tf32": 32, "f64": 64},
    **{"f16x2": 32, "bf16x2": 32, "f32x2": 64, "u16x2": 32, "s16x2": 32},
    **dict.fromkeys(("e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "ue8m0x2"), 16),
    "e2m1x2": 8,
}


@dataclass(eq=False)
class Variable:
    """Storage in a state space other than `.reg`. A size of zero is an unsized `extern` array."""

    name: str
    space: str
    type: str
    size: int
    alignment: int
    is_array: bool = False
    initial: tuple[Operand, ...] = ()


@dataclass(eq=False)
class Scope:
    """The names declared between one pair of braces."""

    parent: Scope | None = None
    registers: dict[str, str] = field(default_factory=dict)  # name -> type
    register_ranges: dict[str, tuple[int, str]] = field(default_factory=dict)  # `%r<8>`: prefix -> count, type
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)  # name -> index into the function's instructions
    branch_tables: dict[str, list[str]] = field(default_factory=dict)

    def chain(self) -> list[Scope]:
        """This scope, then each one round it."""
        return [self, *self.parent.chain()] if self.parent else [self]

    def register_type(self, name: str) -> str | None:
        if name in self.registers:
            return self.registers[name]
        for split in range(len(name.rstrip("0123456789")), len(name)):
            count, type_ = self.register_ranges.get(name[:split], (0, ""))
            if len(name) - split < 10 and int(name[split:]) < count:
                return type_
        return None


@dataclass(eq=False, slots=True)
class Instruction:
    opcode: str  # with its modifiers, as written
    operands: tuple[Operand, ...]
    guard: Name | None
    scope: Scope
    line: int
    text: str
    source: tuple[SourceLine, ...] = ()

    def site(self) -> Site:
        return Site(self.line, self.text, self.source)


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool
    scope: Scope
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, tuple[int, ...]]  # `.reqntid 128` and the like
    instructions: list[Instruction] = field(default_factory=list)
    regions: list[Note] = field(default_factory=list)


@dataclass
class ParsedModule:
    target: str = ""
    scope: Scope = field(default_factory=Scope)
    functions: dict[str, Function] = field(default_factory=dict)
