"""From arrays of any rank, broadcast as `torch.matmul` does, to one stack of matrices and a loop round it."""

import itertools
from dataclasses import replace
from typing import NamedTuple

from gemm.problem.checks import MAX_EXTENT
from gemm.problem.views import ALIGNMENT
from tcgen05.runtime import DeviceArray


class _Axis(NamedTuple):
    """An axis of the result, and the stride that each array has along it."""

    extent: int
    a: int
    b: int
    out: int


class Turn(NamedTuple):
    """The bytes by which each array is offset in one turn of the loop."""

    a: int
    b: int
    out: int


class Stacked(NamedTuple):
    """Matrices or stacks as `Problem` takes them, and the loop round them."""

    a: DeviceArray
    b: DeviceArray
    out: DeviceArray
    turns: list[Turn]


def stacked(a: DeviceArray, b: DeviceArray, out: DeviceArray) -> Stacked:
    """Rows that share `b` become one tall matrix where their strides allow; the longest other axis is the stack.

    An array that some turn of the loop misaligns gets an address as misaligned as that.
    """
    if b.ndim == 1:
        b, out = _with_axis(b, 1), _with_axis(out, out.ndim)
    if a.ndim == 1:
        a, out = _with_axis(a, 0), _with_axis(out, out.ndim - 1)
    rows = _Axis(a.shape[-2], a.strides[-2], 0, out.strides[-2])
    strides = (_batch_strides(array, out.ndim - 2) for array in (a, b, out))
    axes = [axis for axis in map(_Axis, out.shape[:-2], *strides) if axis.extent != 1]
    axes = _merged(axes)
    for axis in sorted(axes, key=lambda axis: abs(axis.out)):
        if axis.b == 0 and (taller := axis if rows.extent == 1 else _joined(axis, rows) or _joined(rows, axis)):
            rows = taller
            axes.remove(axis)
    axes.sort(key=lambda axis: axis.extent)
    loops, stack = axes[:-1], axes[-1:]

    def view(array: DeviceArray, name: str, shape: tuple[int, int], strides: tuple[int, int]) -> DeviceArray:
        address = array.address
        for axis in loops:
            address |= getattr(axis, name) % ALIGNMENT
        shape_and_strides = [*((axis.extent, getattr(axis, name)) for axis in stack), *zip(shape, strides, strict=True)]
        extents, steps = zip(*shape_and_strides, strict=True)
        return replace(array, address=address, shape=extents, strides=steps)

    (k, n), turns = b.shape[-2:], [Turn(0, 0, 0)]
    for axis in loops:
        steps = [(i * axis.a, i * axis.b, i * axis.out) for i in range(axis.extent)]
        turns = [Turn(turn.a + x, turn.b + y, turn.out + z) for turn in turns for x, y, z in steps]
    return Stacked(
        view(a, "a", (rows.extent, k), (rows.a, a.strides[-1])),
        view(b, "b", (n, k), (b.strides[-1], b.strides[-2])),
        view(out, "out", (rows.extent, n), (rows.out, out.strides[-1])),
        turns,
    )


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
    follows = outer[1:] == tuple(inner.extent * stride for stride in inner[1:])
    return inner._replace(extent=extent) if follows and extent <= MAX_EXTENT else None
