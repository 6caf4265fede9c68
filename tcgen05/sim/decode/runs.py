"""Straight runs of arithmetic, each executed as one step.

Index arithmetic repeats from warp to warp and from lap to lap, so its results are looked up. Stores to shared memory
wait for the end, and go there together.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from tcgen05.sim.decode.op import Op
from tcgen05.sim.decode.schedules import Blocks, Schedule, Stage
from tcgen05.sim.lanes import Array
from tcgen05.sim.ptx.syntax import Instruction

_MAX_REMEMBERED = 100_000  # registers, of about 300 bytes each
_MAX_CASES = 2048  # of one run


class Memo:
    """The results of index arithmetic that a launch has met: for each run, by the bytes of the inputs."""

    def __init__(self) -> None:
        self.results: defaultdict[Stage, dict[bytes, Blocks]] = defaultdict(dict)
        self._size = 0

    def work_out(self, stage: Stage, key: bytes, blocks: Blocks) -> None:
        inputs = len(blocks)
        stage.evaluate(blocks)
        if self._size > _MAX_REMEMBERED:
            self.results.clear()
            self._size = 0
        if len(known := self.results[stage]) < _MAX_CASES:
            known[key] = blocks[inputs:]
            self._size += inputs + stage.rows


class Run:
    def __init__(self, ops: list[Op], uses: Counter[int | None], constants: Container[int]) -> None:
        self.ops, self.length, self.last = ops, len(ops), ops[-1].instruction
        self.borrows = frozenset().union(*[op.borrows for op in ops])
        self.stores = tuple(op.store for op in ops if op.store)
        self.work = [(op.instruction, op.work) for op in ops if op.work]
        self.schedule: Schedule | None = None  # made when it is first needed
        self._uses, self._constants = uses, constants

    def scheduled(self) -> Schedule:
        inside = count_uses(self.ops)
        written = [formula.target for op in self.ops for formula in op.formulas]
        local = {slot for slot in written if inside[slot] == self._uses[slot]}
        self.schedule = Schedule(self.ops, local, self._constants)
        return self.schedule

    def replay(self, registers: list[Array], until: Instruction) -> None:
        """Bring registers from the run's start to one of its stores, to show them as they are there."""
        for op in itertools.takewhile(lambda op: op.instruction is not until, self.ops):
            before = {slot: registers[slot] for slot in op.reads}
            for function, target, sources, _, _, whole in op.formulas:
                operands = [before[slot] for slot in sources] if whole is None else [registers[whole]]
                registers[target] = function(*operands) if function else operands[0]


def count_uses(ops: Iterable[Op]) -> Counter[int | None]:
    """How often each register is named."""
    return Counter(itertools.chain.from_iterable([(*op.reads, *op.writes, op.guard) for op in ops]))


def find_runs(
    code: list[Op], blocks: list[range], uses: Counter[int | None], constants: Container[int], whole_warp: bool
) -> list[Run | None]:
    """For each instruction, the run that starts there. No branch leads into the middle of one.

    Unless they are for a `whole_warp`, runs leave out the instructions that need one, and stores.
    """
    runs: list[Run | None] = [None] * len(code)

    def fits(op: Op) -> bool:
        if op.whole_warp or op.store:
            return op.guard is None and whole_warp
        return op.guard is None and bool(op.formulas) and not op.meeting

    for block in blocks:
        for fitting, group in itertools.groupby(block, lambda pc: fits(code[pc])):
            if fitting and len(pcs := list(group)) > 1:
                runs[pcs[0]] = Run(code[pcs[0] : pcs[-1] + 1], uses, constants)
    return runs
