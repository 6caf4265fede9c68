"""From arrays of any rank, broadcast as `torch.matmul` does, to one stack of matrices and a loop round it."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gemm.problem.checks import MAX_EXTENT
from gemm.problem.views import ALIGNMENT
from tcgen05.runtime import DeviceArray

_BY_ROW = ("a", "a_scales", "out", "residual")  # their rows are the result's

Turn = dict[str, int]
"""The bytes by which each array is offset in one turn of the loop."""


class _Axis(NamedTuple):
    """An axis of the result, and the stride that each array has along it."""

    extent: int
    strides: dict[str, int]


class Stacked(NamedTuple):
    """Matrices or stacks as `Problem` takes them, and the loop round them."""

    arrays: dict[str, DeviceArray]
    turns: list[Turn]


def as_matrices(arrays: Mapping[str, DeviceArray]) -> dict[str, DeviceArray]:
    """`matmul`'s arrays with vectors made into matrices, and with K last in every operand."""
    arrays = dict(arrays)
    weights, results = ([name for name in names if name in arrays] for names in (("b", "gate"), ("out", "residual")))
    if arrays["b"].ndim == 1:
        arrays |= {name: _with_axis(arrays[name], arrays[name].ndim) for name in weights + results}
    if arrays["a"].ndim == 1:
        arrays |= {name: _with_axis(arrays[name], arrays[name].ndim - 1) for name in ["a", *results]}
    return arrays | {name: arrays[name].mT for name in weights}


def stacked(arrays: Mapping[str, DeviceArray], may_join_rows: bool = True) -> Stacked:
    """Rows that share `b` become one tall matrix where their strides allow; the longest other axis is the stack.

    An array that some turn of the loop misaligns gets an address as misaligned as that.
    """
    out = arrays["out"]
    rows = _Axis(out.shape[-2], {name: x.strides[-2] * (name in _BY_ROW) for name, x in arrays.items()})
    strides = {name: _batch_strides(array, out.ndim - 2) for name, array in arrays.items()}
    axes = [_Axis(extent, {name: own[i] for name, own in strides.items()}) for i, extent in enumerate(out.shape[:-2])]
    axes = _merged([axis for axis in axes if axis.extent != 1])
    for axis in sorted(axes, key=lambda axis: abs(axis.strides["out"])) if may_join_rows else ():
        shares_b = not any(stride for name, stride in axis.strides.items() if name not in _BY_ROW)
        if shares_b and (taller := axis if rows.extent == 1 else _joined(axis, rows) or _joined(rows, axis)):
            rows = taller
            axes.remove(axis)
    axes.sort(key=lambda axis: axis.extent)
    loops, stack = axes[:-1], axes[-1:]

    def view(name: str, array: DeviceArray) -> DeviceArray:
        address = array.address
        for axis in loops:
            address |= axis.strides[name] % ALIGNMENT
        if may_join_rows and name in _BY_ROW:
            outer = [(axis.extent, axis.strides[name]) for axis in (*stack, rows)]
        else:
            outer = [*((axis.extent, axis.strides[name]) for axis in stack), (array.shape[-2], array.strides[-2])]
        extents, steps = zip(*outer, (array.shape[-1], array.strides[-1]), strict=True)
        return replace(array, address=address, shape=extents, strides=steps)

    turns = [dict.fromkeys(arrays, 0)]
    for extent, steps in loops:
        turns = [{name: at + i * steps[name] for name, at in turn.items()} for turn in turns for i in range(extent)]
    return Stacked({name: view(name, array) for name, array in arrays.items()}, turns)


def _with_axis(array: DeviceArray, place: int) -> DeviceArray:
    shape, strides = array.shape, array.strides
    return replace(array, shape=(*shape[:place], 1, *shape[place:]), strides=(*strides[:place], 0, *strides[place:]))


def _batch_strides(array: DeviceArray, count: int) -> list[int]:
    own = [stride if extent > 1 else 0 for extent, stride in zip(array.shape[:-2], array.strides, strict=False)]
    return [0] * (count - len(own)) + own


def _merged(axes: list[_Axis]) -> list[_Axis]:
    for (i, outer), (j, inner) in itertools.permutations(enumerate(axes), 2):
        if joined := _joined(outer, inner):
            return _merged([joined, *(axis for place, axis in enumerate(axes) if place not in (i, j))])
    return axes


def _joined(outer: _Axis, inner: _Axis) -> _Axis | None:
    """The one axis that walks both, if a step of `outer` is a whole run of `inner` in every array."""
    extent = outer.extent * inner.extent
    follows = all(outer.strides[name] == inner.extent * stride for name, stride in inner.strides.items())
    return inner._replace(extent=extent) if follows and extent <= MAX_EXTENT else None
