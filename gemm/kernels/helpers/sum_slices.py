"""Adds up the partial products of a GEMM that was sliced along K, always in the same order, and finishes them.

The result is small and the slices may be over a hundred, so the time goes in waiting for loads. Four lanes therefore
share four neighbouring elements: each loads all four from every fourth slice, and in the end finishes one of them.
"""

import cutlass
from cutlass import Float32, Uint32, cute

from descriptors.integers import ceil_div
from gemm.kernels.configs import Fusion, Output, Shape
from gemm.kernels.parts.output import Result
from gemm.kernels.parts.scheduler import divmod_
from gemm.kernels.parts.strided import Stack, address
from tcgen05.ptx import Variable, arithmetic, dependent_launch, loop, memory, threads

_QUAD = 4
_LOADS_IN_FLIGHT = 8


@cute.kernel
def sum_slices(fusion: cutlass.Constexpr[Fusion], partials: Stack, output: Output, shape: Shape) -> None:
    """`shape.batches` counts the slices. There is a thread for each element of rows that are padded to whole quads."""
    result, element = Result(fusion, output, shape), threads.block_index() * threads.thread_count()
    row, column = divmod_(element + threads.thread_index(), ceil_div(shape.n, _QUAD) * _QUAD)
    dependent_launch.wait_for_previous()
    dependent_launch.release_next()
    bias = result.bias(column)
    result.store(row, column, result.finish(total(partials, shape, row, column), bias, row, column))


def total(partials: Stack, shape: Shape, row: Uint32, column: Uint32) -> Float32:
    """A whole warp calls, and each lane gets the sum over all slices of its own element."""
    member, sums = column % _QUAD, [Variable(Float32(0)) for _ in range(_QUAD)]

    def load(index: Uint32) -> list[Float32]:
        exists = (index < shape.batches) & (row < shape.m)
        return memory.load_global(address(partials, index, row, column - member), Float32, _QUAD, when=exists)

    for first in loop(0, shape.batches, _QUAD * _LOADS_IN_FLIGHT):
        for values in [load(first + _QUAD * i + member) for i in range(_LOADS_IN_FLIGHT)]:
            for running, value in zip(sums, values, strict=True):
                running.value += value
    own, *others = (arithmetic.row_sum([running.value], lanes=_QUAD) for running in sums)
    for index, other in enumerate(others, 1):
        own = Float32(cutlass.select_(member == index, other, own))
    return own
