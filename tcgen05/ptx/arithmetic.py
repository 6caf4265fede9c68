"""The fp32 arithmetic of a softmax or an epilogue. Each thread calls, unless a reduction spans lanes."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from cutlass import Float32

from descriptors import DescriptorError
from tcgen05.ptx import threads
from tmem.inline import Out, emit

__all__ = ["exp2", "fma", "log2", "maximum", "reciprocal", "row_max", "row_sum"]


def exp2(x: Any) -> Float32:
    """2**x in one instruction, to about 22 bits. A result below 2**-126 is 0, and so is that of -inf."""
    return _operation("ex2.approx.ftz", x)


def log2(x: Any) -> Float32:
    """The logarithm in one instruction, to about 22 bits."""
    return _operation("lg2.approx.ftz", x)


def reciprocal(x: Any) -> Float32:
    """1 / x in one instruction, to within its last bit."""
    return _operation("rcp.approx.ftz", x)


def fma(x: Any, y: Any, z: Any) -> Float32:
    """x * y + z, rounded once."""
    return _operation("fma.rn", x, y, z)


def maximum(x: Any, y: Any) -> Float32:
    """The larger of the two. If one is NaN, it is the other."""
    return _operation("max", x, y)


def row_max(values: Iterable[Any], lanes: int = 1) -> Float32:
    """The largest of a row's `values`, which lie in groups of `lanes` neighbouring lanes. Each of those gets it.

    A row from a 32x32b load of tensor memory is in 1 lane, and a row of a `wgmma` or `mma.sync` result in 4.
    With more than one, a whole warp calls.
    """
    return _reduce(maximum, values, lanes)


def row_sum(values: Iterable[Any], lanes: int = 1) -> Float32:
    """The sum of a row, as for `row_max`."""
    return _reduce(operator.add, values, lanes)


def _operation(opcode: str, *operands: Any) -> Float32:
    return emit(f"{opcode}.f32", Out(Float32), *map(Float32, operands), pure=True)


def _reduce(combine: Callable[[Any, Any], Any], values: Iterable[Any], lanes: int) -> Float32:
    level = [Float32(value) for value in values]
    if not level or lanes not in (1, 2, 4, 8, 16, 32):
        raise DescriptorError(
            f"got {len(level)} values in {lanes} lanes, but a row has at least one, in a power of two up to 32 lanes"
        )
    while len(level) > 1:  # as a tree, so that few steps wait for one another
        level = [combine(*level[i : i + 2]) if i + 1 < len(level) else level[i] for i in range(0, len(level), 2)]
    (total,) = level
    for bit in reversed(range(lanes.bit_length() - 1)):
        total = combine(total, threads.shuffle(total, threads.lane_index() ^ 1 << bit))
    return total
