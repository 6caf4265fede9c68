"""The one place where PTX text enters a CuTe DSL kernel.

It sits in `tmem` because that is the lowest package with intrinsics; users reach it as `tcgen05.ptx.emit`.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cutlass
from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm
from cutlass.cutlass_dsl import CuTeDSL

from descriptors import Architecture, architecture

_INTEGER_CONSTRAINTS = {1: "b", 16: "h", 32: "r", 64: "l"}
_FLOAT_CONSTRAINTS = {16: "h", 32: "f", 64: "d"}
_LIBRARY_PACKAGES = ("tmem", "tcgen05", "cutlass", "contextlib")


class Handle:
    """Base of objects that kernels use inside run-time `if`s and loops.

    The DSL wants to thread such an object's values through the control flow. A handle has none to thread: its
    fields never change once made, and what does change lives in memory or in a `tcgen05.ptx.Variable`.
    """

    def __extract_mlir_values__(self) -> list[Any]:
        return []

    def __new_from_mlir_values__(self, values: list[Any]) -> Self:
        return self


@dataclass(frozen=True)
class Out:
    """A register that the instruction writes; `emit` returns its value."""

    type: Any


@dataclass(frozen=True)
class InOut:
    """A register that the instruction reads and writes; `emit` returns its new value."""

    value: Any


@dataclass(frozen=True)
class At:
    """A memory operand: `[address+offset]`, or `[address, {coordinates}]` for a tensor map."""

    address: Any
    offset: int = 0
    coordinates: Sequence[Any] = ()


def emit(opcode: str, *operands: Any, elect: bool = False, when: Any = True, pure: bool = False) -> Any:
    """Emit one instruction, and return its `Out` and `InOut` values: None, one value, or a list of several.

    An operand is a DSL number (a register of its width; a Boolean is a predicate), a Python int (an immediate),
    a string (as written), a list of these (a vector), `At`, `Out` or `InOut`.

    `elect` has one lane execute it, so a whole warp must call. `when` is a run-time guard. `pure` says that the
    instruction only computes, so that the compiler may move, merge or drop it.
    """
    text = f"{opcode} {', '.join(f'${index}' for index in range(len(operands)))}".rstrip() + ";"
    if when is True:
        if elect:
            text = f"{{ .reg .pred leader; elect.sync _|leader, 0xffffffff; @leader {text} }}"
        return assembly(text, *operands, pure=pure)
    guard = f"${len(operands)}"
    if elect:
        choose = f"elect.sync _|leader, 0xffffffff; and.pred leader, leader, {guard};"
        text = f"{{ .reg .pred leader; {choose} @leader {text} }}"
    else:
        text = f"@{guard} {text}"
    return assembly(text, *operands, cutlass.Boolean(when), pure=pure)


def assembly(template: str, *operands: Any, pure: bool = False) -> Any:
    """Emit free-form PTX in which `$i` stands for the i-th operand. Operands and result are as for `emit`."""
    registers = _Registers(_count_results(operands))
    spelled = [registers.spell(operand) for operand in operands]
    text = re.sub(r"\$(\d+)", lambda match: spelled[int(match[1])], template)
    types = [_carrier(kind).mlir_type for kind in registers.results]
    constraints = [f"={_constraint(kind)}" for kind in registers.results] + registers.constraints
    location = _caller_location()
    result = llvm.inline_asm(
        llvm.StructType.get_literal(types) if len(types) > 1 else next(iter(types), None),
        registers.inputs,
        text,
        ",".join(constraints if pure else [*constraints, "~{memory}"]),
        has_side_effects=not pure,
        asm_dialect=llvm.AsmDialect.AD_ATT,
        loc=location,
    )
    if len(types) <= 1:
        return _as(registers.results[0], result) if types else None
    return [
        _as(kind, llvm.extractvalue(types[index], result, [index], loc=location))
        for index, kind in enumerate(registers.results)
    ]


def shared_address(place: Any) -> cutlass.Uint32:
    """The 32-bit shared-memory address of a pointer, a tensor, an integer or anything with an `.address`."""
    place = getattr(place, "address", place)
    place = getattr(place, "iterator", place)
    return cutlass.Uint32(place.toint() if hasattr(place, "toint") else place)


def target() -> Architecture:
    """The architecture that the kernel being traced is compiled for."""
    return architecture(CuTeDSL._get_dsl().get_arch_enum().name)


class _Registers:
    """Numbers the operands as LLVM does: every result first, then the inputs."""

    def __init__(self, result_count: int) -> None:
        self.result_count = result_count
        self.results: list[Any] = []
        self.inputs: list[Any] = []
        self.constraints: list[str] = []

    def spell(self, operand: Any) -> str:
        match operand:
            case str():
                return operand
            case int():
                return str(int(operand))
            case list() | tuple():
                return "{" + ", ".join(map(self.spell, operand)) + "}"
            case At(address, offset, coordinates):
                rest = f", {self.spell(coordinates)}" if coordinates else f"+{offset}" if offset else ""
                return f"[{self.spell(address)}{rest}]"
            case Out(kind):
                self.results.append(kind)
                return f"${len(self.results) - 1}"
            case InOut(value):
                self._add_input(value, str(len(self.results)))
                return self.spell(Out(type(value)))
            case cutlass.Numeric():
                self._add_input(operand, _constraint(type(operand)))
                return f"${self.result_count + len(self.inputs) - 1}"
        raise TypeError(f"{operand!r} cannot be a PTX operand: give it a DSL type, such as Uint32(...) or Float32(...)")

    def _add_input(self, value: Any, constraint: str) -> None:
        self.inputs.append(_as(_carrier(type(value)), value.ir_value()).ir_value())
        self.constraints.append(constraint)


def _count_results(operand: Any) -> int:
    if isinstance(operand, list | tuple):
        return sum(map(_count_results, operand))
    return int(isinstance(operand, Out | InOut))


def _carrier(kind: Any) -> Any:
    """The type in which a value crosses into assembly, where NVVM allows no 16-bit floats."""
    return cutlass.Uint16 if kind.is_float and kind.width == 16 else kind


def _as(kind: Any, value: Any) -> Any:
    return kind(value if value.type == kind.mlir_type else llvm.bitcast(kind.mlir_type, value))


def _constraint(kind: Any) -> str:
    constraint = (_FLOAT_CONSTRAINTS if kind.is_float else _INTEGER_CONSTRAINTS).get(kind.width)
    if constraint is None:
        raise TypeError(f"PTX has no {kind.width}-bit register for {kind.__name__}: widen it to 16, 32 or 64 bits")
    return constraint


def _caller_location() -> Any:
    """The kernel author's line, which is the one that the simulator's reports should quote."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARY_PACKAGES:
        if frame.f_globals["__name__"] == "tcgen05.runtime.compiler":  # whoever asked for the kernel is no part of it
            break
        frame = frame.f_back
    return ir.Location.file(frame.f_code.co_filename, frame.f_lineno, 0)
