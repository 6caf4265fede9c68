"""A kernel that is ready to run: its instructions decoded, with calls expanded in place."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from tcgen05.sim.decode.decoder import Decoder
from tcgen05.sim.decode.flow import ControlFlow, mark_borrowers
from tcgen05.sim.decode.layout import Layout
from tcgen05.sim.decode.op import EXIT, Op
from tcgen05.sim.decode.runs import Run, count_uses, find_runs
from tcgen05.sim.decode.symbols import Frame, Symbols
from tcgen05.sim.decode.value_flow import ValueFlow
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.ptx.operands import Group, Name
from tcgen05.sim.ptx.syntax import Function, Instruction, ParsedModule
from tcgen05.sim.ptx.target import Target

_MAX_INSTRUCTIONS = 1_000_000
_MAX_CALL_DEPTH = 32


class Program:
    def __init__(self, module: ParsedModule, entry: Function) -> None:
        self.module = module
        self.entry = entry
        self.target = Target.named(module.target)
        self.symbols = Symbols(self.target)
        self._listing: list[tuple[Instruction, Frame, Frame | None]] = []
        self._expand(Frame(self.symbols, entry), depth=0)
        self.code = [self._decode(*item) for item in self._listing]
        end = Instruction("exit", (), None, entry.scope, self.code[-1].instruction.line if self.code else 1, "}")
        self.code.append(Op(end, lambda warp, mask: EXIT, targets=(EXIT,), falls_through=False))
        self.layout = Layout(self.symbols)
        self.flow = flow = ControlFlow(self.code)
        self.meeting_points = flow.meeting_points()
        self.unwritten = sorted(flow.read_before_written() & self.symbols.register_names.keys())
        mark_borrowers(self.code)
        self._uses = count_uses(self.code)
        self.value_flow = ValueFlow(self.code, self.symbols.constants)

    @cached_property
    def runs(self) -> list[Run | None]:
        """For any set of lanes."""
        return find_runs(self.code, self.flow.blocks, self._uses, self.symbols.constants, whole_warp=False)

    @cached_property
    def whole_warp_runs(self) -> list[Run | None]:
        return find_runs(self.code, self.flow.blocks, self._uses, self.symbols.constants, whole_warp=True)

    def _expand(self, frame: Frame, depth: int) -> None:
        for instruction in frame.function.instructions:
            frame.positions.append(len(self._listing))
            callee = self._callee(instruction, frame) if instruction.opcode in ("call", "call.uni") else None
            self._listing.append((instruction, frame, callee))
            if callee:
                if depth == _MAX_CALL_DEPTH or len(self._listing) > _MAX_INSTRUCTIONS:
                    message = "calls are recursive, or expand to more than a million instructions"
                    raise SimulationError("unsupported", message, instruction.site())
                self._expand(callee, depth + 1)
        frame.positions.append(len(self._listing))

    def _callee(self, call: Instruction, caller: Frame) -> Frame | None:
        """A new frame for a function that the module defines, whose parameters are the caller's own variables."""
        name = next((operand.name for operand in call.operands if isinstance(operand, Name)), "")
        function = self.module.functions.get(name)
        if function is None or function.is_entry:
            return None
        passed = [item for operand in call.operands if isinstance(operand, Group) for item in operand.items]
        storages = [caller.storage(call.scope, item.name) if isinstance(item, Name) else None for item in passed]
        formal = function.results + function.parameters
        if len(formal) != len(storages) or None in storages:
            message = f"{name} must be called with one .param variable for each of its parameters"
            raise SimulationError("unsupported", message, call.site())
        arguments = {variable: storage for variable, storage in zip(formal, storages, strict=True) if storage}
        return Frame(self.symbols, function, len(self._listing) + 1, arguments)

    @staticmethod
    def _decode(instruction: Instruction, frame: Frame, callee: Frame | None) -> Op:
        if callee is None:
            return Decoder(instruction, frame).decode()
        # The body follows the call, so all that is left to do is to skip it where the guard is false.
        op, guard, end = Op(instruction, lambda warp, mask: None), instruction.guard, callee.positions[-1]
        if guard:
            skip = replace(instruction, opcode="nop", operands=(), guard=guard._replace(negated=not guard.negated))
            op = Decoder(skip, frame).decode()
            op.execute, op.targets = lambda warp, mask: end, (end,)
        return op
