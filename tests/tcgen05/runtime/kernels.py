"""A user's own kernels, as small as they come."""

from typing import NamedTuple

import cutlass
from cutlass import Float32, Int32, cute

from tcgen05.ptx import Global, threads
from tcgen05.ptx.parameters import When


class Line(NamedTuple):
    slope: Float32
    unused: Int32
    offset: Float32


@cute.kernel
def affine(power: cutlass.Constexpr[int], x: Global[Float32], y: Global[Float32], line: Line, count: Int32):
    """y = slope * x ** power + offset"""
    index = Int32(threads.block_index() * 32 + threads.thread_index())
    if index < count:
        value = line.slope
        for _ in cutlass.range_constexpr(power):
            value = value * x[index]
        y[index] = value + line.offset


OptionalLine = When(lambda sloped: sloped, Line)


@cute.kernel
def optionally_sloped(sloped: cutlass.Constexpr[bool], line: OptionalLine, y: Global[Float32]):
    y[0] = line.slope if cutlass.const_expr(line is not None) else Float32(-1)
