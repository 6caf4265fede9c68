"""The one place where PTX text enters a CuTe DSL kernel, and where intrinsics touch the DSL's private modules.

It sits in `tmem` because that is the lowest package with intrinsics; users reach it as `tcgen05.ptx.emit`.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from traceback import walk_tb
from types import FrameType
from typing import Any

import cutlass
from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm, scf
from cutlass.cutlass_dsl import CuTeDSL

from descriptors import Architecture, DescriptorError, architecture
from tmem.values import predicate

_INTEGER_CONSTRAINTS = {1: "b", 16: "h", 32: "r", 64: "l"}
_FLOAT_CONSTRAINTS = {16: "h", 32: "f", 64: "d"}
_PLACEHOLDER = re.compile(r"\$(\d+)")
_LIBRARY_PACKAGES = ("descriptors", "tmem", "tcgen05", "cutlass", "contextlib")
_LEFT_EARLY = (
    "this run-time loop was left by break or return, but its body is traced once and must reach its end: "
    "use loop_while, with the condition in a Variable"
)
_ESCAPED = "a value made inside a run-time loop or branch is used outside it: carry it out in a Variable"

COMPILED_FOR: ContextVar[Any] = ContextVar("compiled_for", default=None)
"""The `block` and `shared_bytes` of the kernel being traced, if `tcgen05.runtime` is compiling it."""

_unfinished_regions: ContextVar[list[str]] = ContextVar("unfinished_regions")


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
    return assembly(text, *operands, predicate("when", when), pure=pure)


def assembly(template: str, *operands: Any, pure: bool = False) -> Any:
    """Emit free-form PTX in which `$i` stands for the i-th operand. Operands and result are as for `emit`."""
    registers = _Registers(_count_results(operands))
    if pure and not registers.result_count:
        raise DescriptorError("pure is set, so an instruction with no Out or InOut would be dropped: leave it out")
    spelled = [registers.spell(operand) for operand in operands]
    if (last := max(map(int, _PLACEHOLDER.findall(template)), default=-1)) >= len(operands):
        raise DescriptorError(f"the text has ${last}, but {len(operands)} operands follow: number them from $0")
    text = _PLACEHOLDER.sub(lambda match: spelled[int(match[1])], template)
    types = [_carrier(kind).mlir_type for kind in registers.results]
    constraints = [f"={_constraint(kind)}" for kind in registers.results] + registers.constraints
    frame = _author_frame()
    location = ir.Location.file(frame.f_code.co_filename, frame.f_lineno, 0)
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


class Region:
    """The body of a run-time loop or branch. Make one inside the empty body, and trace what it holds in `filled`.

    The DSL's own way in adds to a stack, which an abandoned generator would leave unbalanced for good. This one
    replaces the top of that stack, so nothing that interrupts a body can harm the next kernel.
    """

    def __init__(self, block: Any = None) -> None:
        self._inside = ir.InsertionPoint(ir.InsertionPoint.current.block if block is None else block)

    @classmethod
    def branches(cls, condition: Any, count: int) -> list["Region"]:
        """The body of a new `if` and, with a `count` of 2, that of its `else`. Each must be filled."""
        operation = scf.IfOp(condition.ir_value(), [], has_else=count == 2)
        return [cls(region.blocks[0]) for region in list(operation.regions)[:count]]

    @contextmanager
    def filled(self) -> Iterator[None]:
        unfinished = _unfinished_regions.get([])
        unfinished.append(place := author_line())
        outside = _trace_at(self._inside)
        try:
            yield
            cutlass.yield_out(ip=self._inside)  # without this, the DSL refuses the kernel
            unfinished.remove(place)
        finally:
            with suppress(ValueError):  # an abandoned generator may be collected when nothing is being traced
                if ir.InsertionPoint.current is self._inside:
                    _trace_at(outside)


class Point:
    """The place in the kernel that is being traced now."""

    def __init__(self) -> None:
        self.line, self._block = author_line(), ir.InsertionPoint.current.block

    def has_passed(self) -> bool:
        """Whether every run that reaches the code being traced has been through this point, and not round it."""
        block = ir.InsertionPoint.current.block
        while block != self._block:
            if block.owner.operation.parent is None:
                return False
            block = block.owner.operation.block
        return True


@contextmanager
def explaining_regions() -> Iterator[None]:
    """Wraps a trace: gives each refusal the author's line, and restates the DSL's error for a misused `Region`."""
    unfinished: list[str] = []
    token = _unfinished_regions.set(unfinished)
    try:
        yield
    except DescriptorError as error:
        frames = [(frame, line) for frame, line in walk_tb(error.__traceback__) if not _is_library(frame)]
        if frames and not re.match(r".+?:\d+: ", str(error)):
            error.args = (f"{frames[-1][0].f_code.co_filename}:{frames[-1][1]}: {error}",)
        raise
    except Exception as error:
        report = str(getattr(error, "cause", ""))
        if unfinished and "Verification failed" in report:
            raise DescriptorError(f"{unfinished[-1]}: {_LEFT_EARLY}") from None
        if "does not dominate" in report:
            use = re.search(r'"([^"]+)":(\d+):\d+', report)
            raise DescriptorError((f"{use[1]}:{use[2]}: " if use else "") + _ESCAPED) from None
        raise
    finally:
        _unfinished_regions.reset(token)


def author_line() -> str:
    """The file and line of the kernel's code that is being traced, for an error that is found later."""
    frame = _author_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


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
            case Integral():
                return str(int(operand))
            case list() | tuple():
                return "{" + ", ".join(map(self.spell, operand)) + "}"
            case At(address, offset, coordinates):
                if not isinstance(offset, Integral) or (offset and coordinates):
                    raise DescriptorError(
                        "At's offset must be a constant, and 0 with coordinates: add it to the address"
                    )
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


def _trace_at(point: Any) -> Any:
    """Make `point` the place where operations go, instead of the present one, which is returned."""
    previous, locations = ir.InsertionPoint.current, []
    while ir.InsertionPoint.current is previous:  # locations share the stack, and may lie on top
        locations.append(ir.Location.current)
        previous.__exit__(None, None, None)
    for entry in (point, *reversed(locations[:-1])):
        entry.__enter__()
    return previous


def _is_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARY_PACKAGES


def _author_frame() -> FrameType:
    """The kernel author's line, which is the one that errors and the simulator's reports should quote."""
    frame = sys._getframe()
    while frame.f_back and _is_library(frame):
        if frame.f_globals["__name__"] == "tcgen05.runtime.compiler":  # whoever asked for the kernel is no part of it
            break
        frame = frame.f_back
    return frame
