"""Straight runs of arithmetic, each executed as one step.

A NumPy call costs about as much for 32 lanes as for a thousand, so a run makes as few as it can. Moves only rename.
Like instructions that do not depend on each other share one call. Index arithmetic repeats from warp to warp and from
lap to lap, so its results are looked up. Stores to shared memory wait for the end, and go there together.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tcgen05.sim.decode.op import Formula, Op
from tcgen05.sim.decode.symbols import Symbols
from tcgen05.sim.lanes import ALL_LANES, WARP_SIZE, Array, joined_bytes
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.state.registers import RegisterFile

_MAX_REMEMBERED = 100_000  # registers, of about 300 bytes each
_MAX_CASES = 2048  # of one run

Pick = Callable[[Sequence[Array]], Sequence[Array]]


def _picker(places: Sequence[int]) -> Pick:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class _Call(NamedTuple):
    """One NumPy call. If it serves several formulas, each operand is a pick of one value for each."""

    function: Callable[..., Array]
    operands: list[Pick]
    formulas: int


def _evaluate(calls: list[_Call], values: list[Array]) -> None:
    for function, operands, formulas in calls:
        if formulas == 1:
            values.append(function(*operands[0](values)))
        else:
            columns = [pick(values) for pick in operands]
            blocks = [np.frombuffer(joined_bytes(column), column[0].dtype) for column in columns]
            values.extend(function(*blocks).reshape(formulas, WARP_SIZE))


class _Value:
    """What a register holds at one point of a run."""

    __slots__ = ("depth", "formula", "on_data", "operands", "place")

    def __init__(self, formula: Formula | None = None, operands: Sequence[_Value] = ()) -> None:
        self.formula, self.operands = formula, operands
        self.depth, self.on_data = 0, bool(formula and formula.on_data)
        for operand in operands:
            self.depth, self.on_data = max(self.depth, operand.depth + 1), self.on_data or operand.on_data
        self.place = 0  # in the list of values


class _Schedule:
    """A run's values lie in one list: its inputs, then the results of index arithmetic, then those on data."""

    def __init__(self, ops: list[Op], constants: Container[int]) -> None:
        inputs: dict[int, _Value] = {}
        latest: dict[int, _Value] = {}
        groups: dict[tuple[bool, int, Hashable], list[_Value]] = {}
        addresses: list[_Value] = []
        stored: list[_Value] = []

        def values_of(slots: Sequence[int]) -> list[_Value]:
            return [latest.get(slot) or inputs.get(slot) or inputs.setdefault(slot, _Value()) for slot in slots]

        for op in ops:
            if op.store:
                addresses += values_of([op.store.address])
                stored += values_of(op.store.data)
            results: dict[int, _Value] = {}  # an instruction reads all its operands before it writes
            for formula in op.formulas:
                operands = values_of(formula.sources) if formula.piece_of is None else [results[formula.piece_of]]
                value = results[formula.target] = _Value(formula, operands) if formula.function else operands[0]
                if formula.function:
                    groups.setdefault((value.on_data, value.depth, formula.family), []).append(value)
            latest |= results

        ordered = [groups[key] for key in sorted(groups, key=itemgetter(0, 1))]
        for place, value in enumerate([*inputs.values(), *(value for group in ordered for value in group)]):
            value.place = place
        on_indices = [group for group in ordered if not group[0].on_data]
        used = {operand.place for group in on_indices for value in group for operand in value.operands}
        self.inputs, self.pick_inputs = frozenset(inputs), _picker(list(inputs))
        self.pick_key = _picker([v.place for slot, v in inputs.items() if v.place in used and slot not in constants])
        self.index_calls = [call for group in on_indices for call in _calls(group)]
        self.data_calls = [call for group in ordered[len(on_indices) :] for call in _calls(group)]
        self.outputs, self.pick_outputs = tuple(latest), _picker([value.place for value in latest.values()])
        self.pick_addresses, self.pick_stored = (_picker([v.place for v in each]) for each in (addresses, stored))


def _calls(group: list[_Value]) -> Iterator[_Call]:
    assert group[0].formula and group[0].formula.function
    function, places = group[0].formula.function, [[operand.place for operand in each.operands] for each in group]
    if len(group) < (2 if group[0].on_data else 6):  # gathering would cost more than it saves
        yield from (_Call(function, [_picker(row)], 1) for row in places)
    else:
        yield _Call(function, [_picker(column) for column in zip(*places, strict=True)], len(group))


class Memo:
    """The results of index arithmetic that a launch has met: for each run, by the bytes of the inputs."""

    def __init__(self) -> None:
        self.results: defaultdict[Run, dict[bytes, list[Array]]] = defaultdict(dict)
        self._size = 0

    def work_out(self, run: Run, schedule: _Schedule, key: bytes, values: list[Array]) -> None:
        _evaluate(schedule.index_calls, values)
        if self._size > _MAX_REMEMBERED:
            self.results.clear()
            self._size = 0
        if len(known := self.results[run]) < _MAX_CASES:
            known[key] = values[len(schedule.inputs) :]
            self._size += len(values)


class Run:
    def __init__(self, ops: list[Op], readers: Counter[int | None], symbols: Symbols) -> None:
        self.ops, self.length = ops, len(ops)
        self.borrows = frozenset().union(*[op.borrows for op in ops])
        self.stores = tuple(op.store for op in ops if op.store)
        self.work = [(op.instruction, op.work) for op in ops if op.work]
        self.schedule: _Schedule | None = None  # made when it is first needed
        self._readers, self._symbols = readers, symbols
        self._temporaries: set[int] = set()

    def scheduled(self) -> _Schedule:
        self.schedule = schedule = _Schedule(self.ops, self._symbols.constants)
        # Nothing reads these outside the run, so it does not matter what idle lanes hold in them.
        inside = Counter(itertools.chain.from_iterable([op.reads for op in self.ops]))
        self._temporaries = {slot for slot in schedule.outputs if inside[slot] == self._readers[slot]} - schedule.inputs
        return schedule

    def evaluate(self, schedule: _Schedule, warp: RegisterFile, memo: Memo) -> list[Array]:
        """All the values. None of the inputs may be poison."""
        values = list(schedule.pick_inputs(warp.registers))
        if schedule.index_calls:
            key = b"".join(map(np.ndarray.tobytes, schedule.pick_key(values)))
            if results := memo.results[self].get(key):
                values += results
            else:
                memo.work_out(self, schedule, key, values)
        if schedule.data_calls:
            _evaluate(schedule.data_calls, values)
        return values

    def write_some_lanes(self, schedule: _Schedule, warp: RegisterFile, mask: int, values: list[Array]) -> None:
        for slot, value in zip(schedule.outputs, schedule.pick_outputs(values), strict=True):
            warp.write(slot, value, ALL_LANES if slot in self._temporaries else mask)

    def replay(self, registers: list[Array], until: Instruction) -> None:
        """Bring registers from the run's start to one of its stores, to show them as they are there."""
        for op in itertools.takewhile(lambda op: op.instruction is not until, self.ops):
            before = {slot: registers[slot] for slot in op.reads}
            for function, target, sources, _, _, whole in op.formulas:
                operands = [before[slot] for slot in sources] if whole is None else [registers[whole]]
                registers[target] = function(*operands) if function else operands[0]


def find_runs(code: list[Op], blocks: list[range], symbols: Symbols, whole_warp: bool) -> list[Run | None]:
    """For each instruction, the run that starts there. No branch leads into the middle of one.

    Unless they are for a `whole_warp`, runs leave out the instructions that need one, and stores.
    """
    readers = Counter(itertools.chain.from_iterable([(*op.reads, op.guard) for op in code]))
    runs: list[Run | None] = [None] * len(code)

    def fits(op: Op) -> bool:
        if op.whole_warp or op.store:
            return op.guard is None and whole_warp
        return op.guard is None and bool(op.formulas) and not op.meeting

    for block in blocks:
        for fitting, group in itertools.groupby(block, lambda pc: fits(code[pc])):
            if fitting and len(pcs := list(group)) > 1:
                runs[pcs[0]] = Run(code[pcs[0] : pcs[-1] + 1], readers, symbols)
    return runs
