"""A product in several launches, for shapes on which one launch would leave much of the GPU idle.

Launches meet only through the stream's order, and each call has scratch memory of its own. So no CTA ever waits for
another that may not be running, there is no flag to reset, and the order of every sum is fixed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from descriptors.integers import ceil_div, round_up
from gemm.kernels.configs.base import Config, Fusion, need
from gemm.kernels.helpers.launches import SliceSum, slice_sum_launch
from gemm.launches import Choice, Executor, gemm_launch
from gemm.problem import Problem
from gemm.problem.definition import format_of
from gemm.problem.formats import FP8_FORMATS
from gemm.problem.views import Array, repeated, restrided
from tcgen05.runtime import Launch

Axis = Literal["rows", "columns"]

_AXES_ALONG = {
    "rows": {"a": -2, "a_scales": -2, "out": -2, "residual": -2},
    "columns": {"b": -2, "b_scales": -2, "gate": -2, "gate_scales": -2, "out": -1, "residual": -1, "bias": -1},
}


class Head(NamedTuple):
    """The first rows or columns of the result: as many as a kernel covers in whole waves."""

    choice: Choice
    axis: Axis
    extent: int


@dataclass(frozen=True)
class Division:
    choice: Choice
    """The kernel for what the head leaves, or for the whole result if there is no head."""
    slices: int = 1
    """With more than one, that kernel writes fp32 sums for each slice of K, and another adds them up."""
    head: Head | None = None

    @property
    def name(self) -> str:
        """As tuning files record it."""
        rest = self.choice.name + (f" in {self.slices} slices" if self.slices > 1 else "")
        return f"{self.head.choice.name} on {self.head.extent} {self.head.axis}, then {rest}" if self.head else rest

    def partials_shape(self, problem: Problem) -> tuple[int, int, int] | None:
        """That of the fp32 array which `launches` needs, if it needs one. Its rows are whole 16 bytes."""
        rest = self._rest(problem)
        return (self.slices, rest.m, round_up(rest.n, 4)) if self.slices > 1 else None

    def launches(self, problem: Problem, partials: Any, executor: Executor, pdl: bool) -> Iterator[tuple[Launch, str]]:
        """Each with what it does. All but the first may start while the one before it is ending."""
        if head := self.head:
            launch = gemm_launch(_window(problem, head.axis, 0, head.extent), head.choice, executor, pdl)
            yield launch, f"{head.choice.name} on the first {head.extent} {head.axis}, in whole waves"
        rest, pdl = self._rest(problem), pdl or head is not None
        if self.slices == 1:
            yield gemm_launch(rest, self.choice, executor, pdl), f"{self.choice.name} on the rest"
        else:
            operands = _present(rest, ("a", "b", "a_scales", "b_scales"))
            stacks: dict[str, Any] = {name: repeated(_stack_of_one(x), self.slices) for name, x in operands.items()}
            sums = Problem(out=_cut(partials, -1, 0, rest.n), formats=rest.formats, **stacks)
            launch = gemm_launch(sums, self.choice, executor, pdl)
            yield launch, f"{self.choice.name} on {self.slices} slices of K"
            yield slice_sum_launch(partials, rest, executor.arch), "add up the slices, in a fixed order"

    def _rest(self, problem: Problem) -> Problem:
        if self.head is None:
            return problem
        return _window(problem, self.head.axis, self.head.extent, problem.m if self.head.axis == "rows" else problem.n)


def kernels_of(engine: Choice | Division, fusion: Fusion) -> list[Config | SliceSum]:
    """All that must be compiled to run it with this epilogue."""
    if isinstance(engine, Choice):
        return [engine.config]
    head, rest = [engine.head.choice.config] if engine.head else [], engine.choice.config
    return [*head, rest, *[SliceSum(rest.arch, fusion)] * (engine.slices > 1)]


def _window(problem: Problem, axis: Axis, start: int, stop: int) -> Problem:
    """The part of the problem that makes these rows or columns of the result."""
    cuts, parts = _AXES_ALONG[axis], dict[str, Any]()
    for name, array in _present(problem, cuts).items():
        rows = FP8_FORMATS[format_of(problem, name)].scale_rows if name.endswith("_scales") else 1
        need(start % rows == 0, f"the head has {start} {axis}, but {rows} of them share their scales: round it down")
        parts[name] = _cut(array, cuts[name], start // rows, ceil_div(stop, rows))
    return replace(problem, **parts)


def _present(problem: Problem, names: Iterable[str]) -> dict[str, Array]:
    return {name: array for name in names if (array := getattr(problem, name)) is not None}


def _cut(array: Array, axis: int, start: int, stop: int) -> Array:
    if isinstance(array, np.ndarray):
        return array.swapaxes(0, axis)[start:stop].swapaxes(0, axis)
    shape = list(array.shape)
    shape[axis] = stop - start
    return replace(array, address=array.address + start * array.strides[axis], shape=tuple(shape))


def _stack_of_one(matrix: Array) -> Array:
    return restrided(matrix, (1, *matrix.shape[-2:]), (0, *matrix.strides[-2:]))
