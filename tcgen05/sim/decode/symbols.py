"""Names to register-file slots and addresses."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from tcgen05.sim.ptx.operands import Name
from tcgen05.sim.ptx.syntax import TYPE_BITS, Function, Scope, Variable
from tcgen05.sim.ptx.target import Target
from tcgen05.sim.state.special import SPECIAL_REGISTERS


@dataclass(frozen=True)
class Storage:
    """A variable, in one call of its function."""

    variable: Variable
    space: str  # a called function's parameters live in local memory
    frame: int = 0


class Symbols:
    """The register file of a program: its registers, then whatever else an operand can name."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.bits: list[int] = []
        self.register_names: dict[int, str] = {}
        self.register_types: dict[int, str] = {}
        self.named_slots: dict[str, int] = {}  # the first register of each name
        self.constants: dict[int, int] = {}
        self.specials: dict[int, str] = {}
        self.addresses: dict[int, tuple[Storage, int]] = {}
        self.cta_groups: set[int] = set()  # the .cta_group of every tcgen05 instruction
        self.register_requests: set[int] = set()  # the count of every setmaxnreg.inc
        self._slots: dict[Hashable, int] = {}

    def slot(self, key: Hashable, bits: int) -> int:
        slot = self._slots.setdefault((key, bits), len(self.bits))
        if slot == len(self.bits):
            self.bits.append(bits)
        return slot

    def constant(self, value: int, bits: int) -> int:
        slot = self.slot(value, bits)
        self.constants[slot] = value
        return slot

    def sink(self, bits: int) -> int:
        return self.slot("_", bits)

    def carry(self) -> int:
        slot = self.slot("carry", 1)
        self.register_names[slot] = "the carry flag"
        return slot

    def is_register(self, slot: int) -> bool:
        return slot in self.register_names


@dataclass(eq=False)
class Frame:
    """One copy of a function. Calls are expanded in place, so each has its own registers and labels."""

    symbols: Symbols
    function: Function
    number: int = 0
    arguments: dict[Variable, Storage] = field(default_factory=dict)
    positions: list[int] = field(default_factory=list)  # where each instruction lies in the program, and the end
    _registers: dict[tuple[Scope, str], int | None] = field(default_factory=dict)

    def register(self, scope: Scope, name: str) -> int | None:
        if (slot := self._registers.get((scope, name))) is None:
            if type_ := scope.register_type(name):
                slot = self.symbols.slot((self.number, scope, name), TYPE_BITS[type_])
                self.symbols.register_names[slot], self.symbols.register_types[slot] = name, type_
                self.symbols.named_slots.setdefault(name, slot)
            elif scope.parent and name not in scope.variables:
                slot = self.register(scope.parent, name)
            self._registers[scope, name] = slot
        return slot

    def storage(self, scope: Scope, name: str) -> Storage | None:
        variable = next((outer.variables[name] for outer in scope.chain() if name in outer.variables), None)
        if variable is None:
            return None
        if variable in self.arguments:
            return self.arguments[variable]
        if variable.space == "local" or (variable.space == "param" and variable not in self.function.parameters):
            return Storage(variable, "local", self.number)
        return Storage(variable, variable.space)

    def resolve(self, scope: Scope, operand: Name, bits: int) -> int | None:
        slot = self.register(scope, operand.name)
        if operand.negated:
            return None
        if slot is not None:
            return None if operand.offset else slot
        if operand.name in SPECIAL_REGISTERS and bits <= 64:
            slot = self.symbols.slot(operand.name, bits)
            self.symbols.specials[slot] = operand.name
        elif (storage := self.storage(scope, operand.name)) and bits in (32, 64):
            slot = self.symbols.slot((storage, operand.offset), bits)
            self.symbols.addresses[slot] = (storage, operand.offset)
        return slot

    def label(self, scope: Scope, name: str) -> int | None:
        return next((self.positions[outer.labels[name]] for outer in scope.chain() if name in outer.labels), None)
