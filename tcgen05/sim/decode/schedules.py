"""The NumPy calls that a straight run of arithmetic comes to.

A call costs about as much for 32 lanes as for a thousand, so a run makes as few as it can. Moves only rename. Like
instructions that do not depend on each other share one call, whose result stays one block until a register needs a row.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from operator import itemgetter

import numpy as np

from tcgen05.sim.decode.op import Formula, Nature, Op
from tcgen05.sim.lanes import WARP_SIZE, Array, joined_bytes, picker

Blocks = list[Array]  # each has the lanes of one value, or of several in turn
Pick = Callable[[Blocks], Sequence[Array]]
Gather = Callable[[Blocks], Array]

_FEWEST_INDICES, _FEWEST_DATA = 6, 2  # for a shared call: with fewer, gathering would cost more than it saves


class _Value:
    """What a register holds at one point of a run."""

    __slots__ = ("block", "converted", "depth", "formula", "on_data", "operands", "row", "rows")

    def __init__(self, formula: Formula | None = None, operands: Sequence[_Value] = ()) -> None:
        self.formula, self.operands = formula, operands
        nature = formula and formula.nature
        self.depth, self.on_data, self.converted = 0, False, nature is Nature.CONVERTED
        for operand in operands:
            self.depth = max(self.depth, operand.depth + 1)
            self.on_data |= operand.on_data
            self.converted |= operand.converted
        self.on_data |= nature is Nature.FLOAT and not self.converted
        self.block, self.row, self.rows = 0, 0, 1  # where it lies, and how many values lie there


def _is_a_block(values: Sequence[_Value]) -> bool:
    first = values[0]
    return first.rows == len(values) and all(v.block == first.block and v.row == n for n, v in enumerate(values))


def _gatherer(values: Sequence[_Value]) -> Gather:
    """Joins values of one width."""
    first = values[0].block
    if _is_a_block(values):
        return itemgetter(first)
    if len(values) == 1:
        lanes = slice(values[0].row * WARP_SIZE, (values[0].row + 1) * WARP_SIZE)
        return lambda blocks: blocks[first][lanes]
    sizes = {value.block: value.rows for value in values}
    starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    rows, pick = np.array([starts[value.block] + value.row for value in values]), picker(list(sizes))
    if len(sizes) == 1:
        return lambda blocks: blocks[first].reshape(-1, WARP_SIZE).take(rows, 0).ravel()
    if rows.tolist() == list(range(sum(sizes.values()))):
        return lambda blocks: np.frombuffer(joined_bytes(pick(blocks)), blocks[first].dtype)
    shape = (sum(sizes.values()), WARP_SIZE)
    return lambda blocks: np.ndarray(shape, blocks[first].dtype, joined_bytes(pick(blocks))).take(rows, 0).ravel()


def _operands_of(group: Sequence[_Value]) -> Pick:
    columns = list(zip(*(value.operands for value in group), strict=True))
    if all(map(_is_a_block, columns)):
        return picker([column[0].block for column in columns])
    gatherers = [_gatherer(column) for column in columns]
    return lambda blocks: [gather(blocks) for gather in gatherers]


class Stage:
    """Appends a block for each group of like values, and then a block of its own for each value that is `wanted`."""

    def __init__(self, groups: Iterable[list[_Value]], fewest: int, wanted: Container[_Value], first: int) -> None:
        shared = [part for group in groups for part in ([group] if len(group) >= fewest else zip(group, strict=True))]
        self._calls: list[tuple[Callable[..., Array], Pick]] = []
        for block, group in enumerate(shared, first):
            assert group[0].formula and group[0].formula.function
            self._calls.append((group[0].formula.function, _operands_of(group)))
            for row, value in enumerate(group):
                value.block, value.row, value.rows = block, row, len(group)
        self._splits: list[Gather] = []
        self.rows, self.end = sum(map(len, shared)), first + len(shared)
        for group in shared:
            if len(group) > 1 and (apart := [value for value in group if value in wanted]):
                self._splits.append(_gatherer(apart))
                for value in apart:
                    value.block, value.row, value.rows = self.end, 0, 1
                    self.end += 1

    def evaluate(self, blocks: Blocks) -> None:
        for function, operands in self._calls:
            blocks.append(function(*operands(blocks)))
        for gather in self._splits:
            blocks.extend(gather(blocks).reshape(-1, WARP_SIZE))


class Schedule:
    """A run's blocks lie in one list: its inputs, then the results of index arithmetic, then those on data.

    `local` are the registers that nothing outside the run uses. Unless the run also takes one as an input, it is a
    temporary, and not among the outputs.
    """

    def __init__(self, ops: list[Op], local: Container[int], constants: Container[int]) -> None:
        self._inputs: dict[int, _Value] = {}
        self._latest: dict[int, _Value] = {}
        self._groups: dict[tuple[bool, int, Hashable], list[_Value]] = {}
        addresses: list[_Value] = []
        stored: list[tuple[int, _Value]] = []  # each with its width
        for op in ops:
            if op.store:
                addresses += self._values_of([op.store.address])
                stored += [(op.store.form.storage.itemsize, value) for value in self._values_of(op.store.data)]
            self._follow(op)

        inputs = self._inputs
        for block, value in enumerate(inputs.values()):
            value.block = block
        outputs = {slot: value for slot, value in self._latest.items() if slot not in local or slot in inputs}
        self._temporaries = {slot: value for slot, value in self._latest.items() if slot not in outputs}
        wanted, keys = {*outputs.values(), *addresses}, sorted(self._groups, key=itemgetter(1))
        on_indices, on_data = ([self._groups[key] for key in keys if key[0] == kind] for kind in (False, True))
        indices = Stage(on_indices, _FEWEST_INDICES, wanted, len(inputs))
        self.indices = indices if on_indices else None
        self.data = Stage(on_data, _FEWEST_DATA, wanted, indices.end) if on_data else None

        used = {operand for group in on_indices for value in group for operand in value.operands}
        self.inputs, self.pick_inputs = frozenset(inputs), picker(list(inputs))
        self.pick_key = picker([v.block for slot, v in inputs.items() if v in used and slot not in constants])
        self.outputs, self.pick_outputs = tuple(outputs), picker([value.block for value in outputs.values()])
        self.pick_addresses = picker([value.block for value in addresses])
        self._stored = [_gatherer([v for _, v in alike]) for _, alike in itertools.groupby(stored, itemgetter(0))]

    def stored(self, blocks: Blocks) -> bytes:
        """The registers that the run's stores take, one after another."""
        return joined_bytes([gather(blocks) for gather in self._stored])

    def temporaries(self, blocks: Blocks) -> tuple[tuple[int, ...], list[Array]]:
        values = self._temporaries.values()
        rows = [blocks[v.block] if v.rows == 1 else blocks[v.block].reshape(-1, WARP_SIZE)[v.row] for v in values]
        return tuple(self._temporaries), rows

    def _values_of(self, slots: Sequence[int]) -> list[_Value]:
        latest, inputs = self._latest, self._inputs
        return [latest.get(slot) or inputs.get(slot) or inputs.setdefault(slot, _Value()) for slot in slots]

    def _follow(self, op: Op) -> None:
        results: dict[int, _Value] = {}  # an instruction reads all its operands before it writes
        for formula in op.formulas:
            operands = self._values_of(formula.sources) if formula.piece_of is None else [results[formula.piece_of]]
            value = results[formula.target] = _Value(formula, operands) if formula.function else operands[0]
            if formula.function:
                self._groups.setdefault((value.on_data, value.depth, formula.family), []).append(value)
        self._latest |= results
