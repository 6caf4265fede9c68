"""What an instruction family uses to turn one instruction's modifiers and operands into a function of a warp."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tcgen05.sim.decode.op import Execute, Formula, Meeting, Nature, Op
from tcgen05.sim.decode.symbols import Frame
from tcgen05.sim.findings import STUMBLES, SimulationError, own_fault
from tcgen05.sim.lanes import ALL_LANES, Array
from tcgen05.sim.ptx.operands import Group, Name, Number, Operand
from tcgen05.sim.ptx.syntax import TYPE_BITS, Instruction
from tcgen05.sim.state.warp import Warp

Builder = Callable[["Decoder"], Execute]
BUILDERS: dict[str, Builder] = {}
_SINK = Name("_")
_FROM_INTEGER = re.compile(r"cvt\..*f32\.[su]32")
_FLOAT_TYPE = re.compile(r"\.[bt]?f\d")


def instruction(*names: str) -> Callable[[Builder], Builder]:
    """Register the builder of the instructions whose opcodes start with `names`. The longest match wins."""

    def register(builder: Builder) -> Builder:
        BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return register


@dataclass(slots=True)
class Address:
    """`[base + offset]`."""

    base: int
    offset: int

    def at(self, warp: Warp, lane: int) -> int:
        register = warp.registers[self.base]
        return (register.item(lane) + self.offset) & ((1 << 8 * register.itemsize) - 1)


@lru_cache(maxsize=4096)
def _split_opcode(opcode: str) -> tuple[str, tuple[str, ...]]:
    words = opcode.split(".")
    length = next((n for n in range(min(len(words), 5), 0, -1) if ".".join(words[:n]) in BUILDERS), 0)
    return ".".join(words[:length]), tuple(words[length:])


@lru_cache(maxsize=4096)
def _nature_of(opcode: str) -> Nature:
    if _FROM_INTEGER.match(opcode):
        return Nature.CONVERTED
    return Nature.FLOAT if opcode.startswith("mov") or _FLOAT_TYPE.search(opcode) else Nature.INTEGER


def _nothing(warp: Warp, mask: int) -> None:
    return None


class Decoder:
    """Every modifier must be taken by the builder: one that is left over makes the instruction unsupported."""

    def __init__(self, source: Instruction, frame: Frame) -> None:
        self.instruction = source
        self.frame = frame
        self.symbols = frame.symbols
        self.name, modifiers = _split_opcode(source.opcode)
        if not self.name:
            raise self.unsupported()
        self.modifiers = list(modifiers)
        self.op = Op(source, _nothing)

    def decode(self) -> Op:
        op, guard = self.op, self.instruction.guard
        try:
            op.execute = BUILDERS[self.name](self)
        except STUMBLES as error:
            raise own_fault(error, self.instruction.site()) from error
        if self.modifiers:
            raise self.unsupported(f"it does not know .{'.'.join(self.modifiers)} here")
        if guard:
            op.guard, op.guard_flip = self._slot(Name(guard.name), "pred"), ALL_LANES * guard.negated
        return op

    def malformed(self, problem: str) -> SimulationError:
        return SimulationError("syntax", f"{self.instruction.opcode}: {problem}", self.instruction.site())

    def unsupported(self, reason: str = "") -> SimulationError:
        message = f"the simulator does not implement {self.instruction.opcode}" + (f": {reason}" if reason else "")
        return SimulationError("unsupported", message, self.instruction.site())

    def require_target(self, available: bool) -> None:
        if not available:
            message = f"{self.instruction.opcode} does not exist on the PTX's target, {self.symbols.target.name}"
            raise SimulationError("unsupported", message, self.instruction.site())

    # Modifiers

    def take(self, *choices: str) -> str:
        """Take the first modifier that is one of `choices`, or return "" if there is none."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise self.unsupported("expected one of " + ", ".join(f".{choice}" for choice in choices))

    def take_prefixed(self, *prefixes: str) -> list[str]:
        taken = [modifier for modifier in self.modifiers if modifier.startswith(prefixes)]
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in taken]
        return taken

    def take_count(self, letter: str, *counts: int) -> int:
        """The number in `.v4` or `.x2`; 1 if there is none."""
        return int(self.take(*(f"{letter}{count}" for count in counts))[1:] or 1)

    def aligned(self) -> None:
        self.take("sync")
        self.take("aligned")
        self.op.meeting, self.op.aligned = Meeting.WARP, True

    # Operands

    def operands(self, least: int, most: int | None = None) -> tuple[Operand, ...]:
        operands = self.instruction.operands
        if not least <= len(operands) <= (most or least):
            wanted = f"{least} to {most}" if most and most != least else str(least)
            raise self.malformed(f"expected {wanted} operands, not {len(operands)}")
        return operands

    def source(self, operand: Operand, type_: str, wider: bool = False) -> int:
        """The register-file slot to read. Constants, special registers and addresses of variables have slots too."""
        slot = self._slot(operand, type_, wider)
        self.op.reads += (slot,)
        self.op.inputs += (slot,)
        return slot

    def data(self, operand: Operand, type_: str, count: int, wider: bool = False) -> tuple[int, ...]:
        """The slots of a vector whose poison the instruction passes on by itself."""
        slots = tuple(self._slot(item, type_, wider) for item in self.vector(operand, count))
        self.op.reads += slots
        if len({self.symbols.bits[slot] for slot in slots}) > 1:
            slots = tuple(self._widened(slot, max(self.symbols.bits[other] for other in slots)) for slot in slots)
        return slots

    def destination(self, operand: Operand, type_: str, wider: bool = False) -> int:
        if operand == _SINK:
            return self.symbols.sink(TYPE_BITS[type_])
        slot = self._slot(operand, type_, wider)
        if not self.symbols.is_register(slot):
            raise self.malformed("a destination must be a register")
        self.op.writes += (slot,)
        return slot

    def destinations(self, operand: Operand, type_: str, count: int, wider: bool = False) -> tuple[int, ...]:
        return tuple(self.destination(item, type_, wider) for item in self.vector(operand, count))

    def vector(self, operand: Operand, count: int) -> tuple[Operand, ...]:
        items = operand.items if isinstance(operand, Group) and operand.bracket == "{" else (operand,)
        if count > 1 and isinstance(operand, Name):
            items = tuple(Name(f"{operand.name}.{axis}") for axis in "xyzw"[:count])
        if len(items) != count:
            raise self.malformed(f"expected a vector of {count}, not {len(items)}")
        return items

    def pair(self, operand: Operand) -> tuple[Operand, Operand]:
        """`d|p`, where `|p` is optional."""
        if isinstance(operand, Group) and operand.bracket == "|" and len(operand.items) == 2:
            return operand.items[0], operand.items[1]
        return operand, Name("_")

    def condition(self, operand: Operand) -> tuple[int, bool]:
        """`{!}p`: its slot, and whether it is negated."""
        if isinstance(operand, Name) and operand.negated:
            return self.source(Name(operand.name), "pred"), True
        return self.source(operand, "pred"), False

    def integer(self, operand: Operand) -> int:
        if not isinstance(operand, Number) or not isinstance(operand.value, int):
            raise self.malformed("expected an integer constant")
        return operand.value

    def address(self, operand: Operand, items: int = 1) -> Address:
        if not is_address(operand) or not isinstance(operand, Group) or len(operand.items) != items:
            raise self.malformed("expected an address in square brackets")
        base, offset = operand.items[0], 0
        if isinstance(base, Name):
            base, offset = Name(base.name), base.offset
        slot = self.source(base, "b32" if self.register_bits(base) in (16, 32) else "b64")
        if abs(offset) >> 32:
            raise self.malformed(f"the offset {offset} does not fit in 32 bits")
        return Address(slot, offset)

    def member_mask(self, operand: Operand, meeting: Meeting = Meeting.MEMBERS) -> int:
        self.op.meeting, self.op.members = meeting, self.source(operand, "b32")
        return self.op.members

    def register_bits(self, operand: Operand) -> int | None:
        """The declared width, if the operand is a register."""
        slot = self.frame.register(self.instruction.scope, operand.name) if isinstance(operand, Name) else None
        return None if slot is None else self.symbols.bits[slot]

    def _widened(self, slot: int, bits: int) -> int:
        """A vector is read as one array, so a constant in it must be as wide as the registers beside it."""
        if slot in self.symbols.constants:
            return self.symbols.constant(self.symbols.constants[slot], bits)
        if self.symbols.bits[slot] != bits:
            raise self.malformed("the registers of a vector must have one width")
        return slot

    def _slot(self, operand: Operand, type_: str, wider: bool = False) -> int:
        bits = TYPE_BITS[type_]
        if isinstance(operand, Group):
            if operand.bracket == "{" and len(operand.items) == 1:
                return self._slot(operand.items[0], type_, wider)
            raise self.malformed("expected a register or a constant")
        if isinstance(operand, Number):
            return self.symbols.constant(constant_bits(operand, type_), bits)
        slot = self.frame.resolve(self.instruction.scope, operand, bits)
        if slot is None:
            raise self.malformed(f"{operand.name} is not declared, or cannot be used in this way")
        declared = self.symbols.bits[slot]
        if declared != bits and not (wider and bits < declared <= 64 and bits > 1):
            raise self.malformed(f"{operand.name} has {declared} bits, but a .{type_} is needed")
        return slot

    # The commonest shape of instruction

    def elementwise(self, function: Callable[..., Array], result: str, *types: str) -> Execute:
        """`d = function(a, b, ...)` on bit patterns, lane by lane."""
        target, *operands = self.operands(1 + len(types))
        slots = [self.source(operand, type_) for operand, type_ in zip(operands, types, strict=True)]
        return self.compute(function, self.destination(target, result), *slots)

    def compute(self, function: Callable[..., Array], d: int, *slots: int, variant: Hashable = None) -> Execute:
        """`variant` is whatever the function depends on besides the opcode and the registers' widths."""
        opcode, bits = self.instruction.opcode, self.symbols.bits
        family = (opcode, variant, bits[d], bits[slots[0]], len(slots))
        self.op.pure, self.op.formulas = True, (Formula(function, d, slots, family, _nature_of(opcode)),)
        if len(slots) == 1:
            (a,) = slots
            return lambda warp, mask: warp.write(d, function(warp.registers[a]), mask)
        if len(slots) == 2:
            a, b = slots
            return lambda warp, mask: warp.write(d, function(warp.registers[a], warp.registers[b]), mask)
        return lambda warp, mask: warp.write(d, function(*[warp.registers[slot] for slot in slots]), mask)


def is_address(operand: Operand) -> bool:
    return isinstance(operand, Group) and operand.bracket == "["


def constant_bits(number: Number, type_: str) -> int:
    """The bit pattern of a constant that is used as a `type_`."""
    bits = TYPE_BITS[type_]
    if number.bits is not None and len(number.bits) * 8 == bits:
        return int.from_bytes(number.bits, "little")
    if isinstance(number.value, int) and type_ not in ("f32", "f64"):
        return number.value
    with np.errstate(over="ignore"):
        value = np.float64(
            max(min(number.value, 1 << 1000), -1 << 1000) if isinstance(number.value, int) else number.value
        )
        return int.from_bytes(value.astype(f"f{min(max(bits, 16), 64) // 8}").tobytes(), "little")
