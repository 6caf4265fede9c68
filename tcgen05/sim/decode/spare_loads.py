"""Finds the loads whose values some threads throw away.

Where a block has fewer elements than threads, Triton lets every thread load, and predicates only the store. In an
update in place, the spare threads' loads then race with that store, and nothing depends on what they find.
"""

from __future__ import annotations

from functools import cached_property

from tcgen05.sim.decode.op import Op
from tcgen05.sim.ptx.operands import Group, Operand
from tcgen05.sim.ptx.syntax import Instruction


class SpareLoads:
    def __init__(self, code: list[Op]) -> None:
        self._code = code
        self._known: dict[tuple[Instruction, Instruction], bool] = {}

    def feeds_only(self, load: Instruction, store: Instruction) -> bool:
        """Whether `store` writes back to the load's address, and a thread that skips it makes no use of the value."""
        if (load, store) not in self._known:
            in_place = load.opcode.startswith("ld.") and _is_guarded_store(store) and load.guard != store.guard
            self._known[load, store] = in_place and _address(load) == _address(store) and store in self._stores_fed_by(load)
        return self._known[load, store]

    @cached_property
    def _readers(self) -> dict[int | None, list[Op]]:
        readers: dict[int | None, list[Op]] = {}
        for op in self._code:
            for slot in (*op.reads, op.guard):
                readers.setdefault(slot, []).append(op)
        return readers

    def _stores_fed_by(self, load: Instruction) -> set[Instruction]:
        """None at all, if its value goes anywhere but through arithmetic into guarded stores."""
        stores = set()
        frontier = reached = {slot for op in self._code if op.instruction is load for slot in op.writes}
        while frontier:
            users = [op for slot in frontier for op in self._readers.get(slot, ())]
            for op in users:
                stored = _is_guarded_store(op.instruction) and frontier.isdisjoint(op.inputs)
                if op.guard in frontier or not (op.formulas or stored):
                    return set()
                if stored:
                    stores.add(op.instruction)
            frontier = {slot for op in users for slot in op.writes} - reached
            reached = reached | frontier
        return stores


def _is_guarded_store(instruction: Instruction) -> bool:
    return instruction.opcode.startswith("st.") and instruction.guard is not None


def _address(instruction: Instruction) -> Operand | None:
    return next((each for each in instruction.operands if isinstance(each, Group) and each.bracket == "["), None)
