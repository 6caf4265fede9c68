"""Where a load's value can go. It excuses two ways of updating memory in place that look like mistakes."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import cached_property

from tcgen05.sim.decode.op import Nature, Op
from tcgen05.sim.ptx.operands import Group
from tcgen05.sim.ptx.syntax import Instruction

_DEPTH = 6  # of the arithmetic in which two addresses are compared
_ADDRESS_ARITHMETIC: dict[str, Callable[..., int | None]] = {
    "mov": lambda a: a,
    "cvt": lambda a, *others: None if others else a,
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "mad": lambda a, b, c: a * b + c,
    "shl": lambda a, b: a << b if 0 <= b < 64 else None,
}


class ValueFlow:
    def __init__(self, code: list[Op], constants: dict[int, int]) -> None:
        self._code, self._constants = code, constants
        self._ends: dict[Instruction, list[tuple[Instruction, bool]]] = {}

    def is_only_stored_back(self, load: Instruction, store: Instruction) -> bool:
        """Whether `store` writes back to the load's address, and a thread that skips it makes no use of the value.

        Where a block has fewer elements than threads, Triton lets every thread load, and guards only the store. The
        spare threads' loads then race with that store, and nothing depends on what they find.
        """
        if not load.opcode.startswith("ld.") or load.guard == store.guard:
            return False
        if self._address(load) != self._address(store):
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

    @cached_property
    def _writers(self) -> dict[int, list[Op]]:
        writers: dict[int, list[Op]] = {}
        for op in self._code:
            for slot in op.writes:
                writers.setdefault(slot, []).append(op)
        return writers

    def _address(self, access: Instruction) -> object:
        op = next(op for op in self._code if op.instruction is access)
        place = next((each for each in access.operands if isinstance(each, Group) and each.bracket == "["), None)
        return place and self._fingerprint(op.inputs[0], _DEPTH) + getattr(place.items[0], "offset", 0)

    def _fingerprint(self, slot: int, depth: int) -> int:
        """A register's value if every unknown is some large number, since a compiler may work one address out twice."""
        unknown = random.Random(slot).getrandbits(64)
        values = {self._result(op, depth - 1) for op in self._writers.get(slot, ())} if depth else set()
        value = values.pop() if len(values) == 1 else self._constants.get(slot)
        return unknown if value is None else value

    def _result(self, op: Op, depth: int) -> int | None:
        name = op.instruction.opcode.partition(".")[0]
        on_integers = [each.nature for each in op.formulas] == [Nature.INTEGER]
        if name not in _ADDRESS_ARITHMETIC or not on_integers or op.guard is not None:
            return None
        return _ADDRESS_ARITHMETIC[name](*(self._fingerprint(slot, depth) for slot in op.formulas[0].sources))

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
