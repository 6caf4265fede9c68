"""Straight runs of arithmetic, each executed as one step.

A NumPy call costs about as much for 32 lanes as for a thousand, so a run makes as few as it can. Moves only rename.
Like instructions that do not depend on each other share one call. Index arithmetic repeats from warp to warp and from
lap to lap, so its results are looked up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tcgen05.sim.decode.op import Formula, Op
from tcgen05.sim.lanes import ALL_LANES, WARP_SIZE, Array, joined_bytes
from tcgen05.sim.state.registers import RegisterFile

_MAX_REMEMBERED = 100_000  # registers, of about 300 bytes each
_MISSES_FORGIVEN = 500  # beyond twice its hits, before a run's results are no longer remembered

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

    def __init__(self, ops: list[Op]) -> None:
        inputs: dict[int, _Value] = {}
        latest: dict[int, _Value] = {}
        groups: dict[tuple[bool, int, Hashable], list[_Value]] = {}
        for formula in (formula for op in ops for formula in op.formulas):
            operands = [latest.get(slot) or inputs.setdefault(slot, _Value()) for slot in formula.sources]
            value = latest[formula.target] = _Value(formula, operands) if formula.function else operands[0]
            if formula.function:
                groups.setdefault((value.on_data, value.depth, formula.family), []).append(value)

        ordered = [groups[key] for key in sorted(groups, key=itemgetter(0, 1))]
        for place, value in enumerate([*inputs.values(), *(value for group in ordered for value in group)]):
            value.place = place
        on_indices = [group for group in ordered if not group[0].on_data]
        used = {operand.place for group in on_indices for value in group for operand in value.operands}
        self.inputs, self.pick_inputs = frozenset(inputs), _picker(list(inputs))
        self.pick_key = _picker([value.place for value in inputs.values() if value.place in used])
        self.index_calls = [call for group in on_indices for call in _calls(group)]
        self.data_calls = [call for group in ordered[len(on_indices) :] for call in _calls(group)]
        self.outputs, self.pick_outputs = tuple(latest), _picker([value.place for value in latest.values()])


def _calls(group: list[_Value]) -> Iterator[_Call]:
    assert group[0].formula and group[0].formula.function
    function, places = group[0].formula.function, [[operand.place for operand in each.operands] for each in group]
    if len(group) < (2 if group[0].on_data else 6):  # gathering would cost more than it saves
        yield from (_Call(function, [_picker(row)], 1) for row in places)
    else:
        yield _Call(function, [_picker(column) for column in zip(*places, strict=True)], len(group))


class Memo:
    """The results of index arithmetic that a launch has met."""

    def __init__(self) -> None:
        self._results: dict[tuple[_Schedule, bytes], list[Array]] = {}
        self._size = 0
        self._misses: Counter[_Schedule] = Counter()  # less twice the hits

    def extend(self, schedule: _Schedule, values: list[Array]) -> None:
        misses = self._misses[schedule]
        if misses > _MISSES_FORGIVEN:
            return _evaluate(schedule.index_calls, values)
        key = (schedule, joined_bytes(schedule.pick_key(values)))
        if results := self._results.get(key):
            self._misses[schedule] = misses - 2
            return values.extend(results)
        if self._size > _MAX_REMEMBERED:
            self._results, self._size = {}, 0
        _evaluate(schedule.index_calls, values)
        self._results[key] = values[len(schedule.inputs) :]
        self._size += len(values)
        self._misses[schedule] = misses + 1
        return None


class Run:
    def __init__(self, ops: list[Op], readers: Counter[int]) -> None:
        self.ops = ops
        self.borrows = frozenset().union(*(op.borrows for op in ops))
        self._readers = readers

    @cached_property
    def schedule(self) -> _Schedule:
        return _Schedule(self.ops)

    @cached_property
    def _temporaries(self) -> set[int]:
        """Registers that nothing reads outside the run, so that what idle lanes hold in them does not matter."""
        inside = Counter(slot for op in self.ops for slot in op.reads)
        return {slot for slot in self.schedule.outputs if inside[slot] == self._readers[slot]} - self.schedule.inputs

    def execute(self, warp: RegisterFile, mask: int, memo: Memo) -> None:
        """None of the inputs may be poison."""
        schedule, registers = self.schedule, warp.registers
        values = list(schedule.pick_inputs(registers))
        if schedule.index_calls:
            memo.extend(schedule, values)
        if schedule.data_calls:
            _evaluate(schedule.data_calls, values)
        if mask == ALL_LANES:
            warp.replace(schedule.outputs, schedule.pick_outputs(values))
        else:
            temporaries = self._temporaries
            for slot, value in zip(schedule.outputs, schedule.pick_outputs(values), strict=True):
                warp.write(slot, value, ALL_LANES if slot in temporaries else mask)


def find_runs(code: list[Op], blocks: list[range]) -> list[Run | None]:
    """For each instruction, the run that starts there. No branch leads into the middle of one."""
    readers = Counter(slot for op in code for slot in (*op.reads, op.guard) if slot is not None)
    runs: list[Run | None] = [None] * len(code)
    for block in blocks:
        start = block.start
        for pc in range(block.start, block.stop + 1):
            if pc == block.stop or not code[pc].formulas or code[pc].guard is not None or code[pc].meeting:
                if pc - start > 1:
                    runs[start] = Run(code[start:pc], readers)
                start = pc + 1
    return runs
