"""Where a load's value can go. It excuses two ways of updating memory in place that look like mistakes."""

from __future__ import annotations

from functools import cached_property

from tcgen05.sim.decode.op import Op
from tcgen05.sim.ptx.operands import Group, Operand
from tcgen05.sim.ptx.syntax import Instruction


class ValueFlow:
    def __init__(self, code: list[Op]) -> None:
        self._code = code
        self._ends: dict[Instruction, list[tuple[Instruction, bool]]] = {}

    def is_only_stored_back(self, load: Instruction, store: Instruction) -> bool:
        """Whether `store` writes back to the load's address, and a thread that skips it makes no use of the value.

        Where a block has fewer elements than threads, Triton lets every thread load, and guards only the store. The
        spare threads' loads then race with that store, and nothing depends on what they find.
        """
        if not load.opcode.startswith("ld.") or load.guard == store.guard or _address(load) != _address(store):
            return False
        ends = self._ends_of(load)
        return (store, True) in ends and all(end.opcode.startswith("st.") and end.guard and data for end, data in ends)

    def is_staged(self, load: Instruction) -> bool:
        """Whether the value goes into shared memory, so that the load is over before any copy from there."""
        return any(end.opcode.startswith(("st.shared", "stmatrix")) for end, _ in self._ends_of(load))

    @cached_property
    def _readers(self) -> dict[int | None, list[Op]]:
        readers: dict[int | None, list[Op]] = {}
        for op in self._code:
            for slot in (*op.reads, op.guard):
                readers.setdefault(slot, []).append(op)
        return readers

    def _ends_of(self, load: Instruction) -> list[tuple[Instruction, bool]]:
        """The instructions beyond plain arithmetic that the value reaches, and whether it is only data to them."""
        if load not in self._ends:
            ends = self._ends[load] = []
            frontier = reached = {slot for op in self._code if op.instruction is load for slot in op.writes}
            while frontier:
                users = {op for slot in frontier for op in self._readers.get(slot, ())}
                for op in (op for op in users if not op.formulas or op.whole_warp or op.guard in frontier):
                    ends.append((op.instruction, frontier.isdisjoint((*op.inputs, op.guard))))
                frontier = {slot for op in users if op.formulas for slot in op.writes} - reached
                reached = reached | frontier
        return self._ends[load]


def _address(instruction: Instruction) -> Operand | None:
    return next((each for each in instruction.operands if isinstance(each, Group) and each.bracket == "["), None)
