"""Stacks of matrices with any strides, and how an elementwise kernel shares one out among its threads."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cutlass import Int64, Uint16, Uint32, Uint64

from gemm.kernels.configs.base import VECTOR
from gemm.kernels.configs.parameters import Stack as Stack
from tcgen05.ptx import Out, emit, loop, memory, threads


class Walk(NamedTuple):
    """The extents, and how many of a CTA's threads lie side by side in a row. The others take further rows."""

    batches: Uint32
    rows: Uint32
    columns: Uint32
    width: Uint32


def address(stack: Stack, batch: Any, row: Any, column: Any) -> Uint64:
    offset = Int64(batch) * stack.batch_stride + Int64(row) * stack.row_stride + Int64(column) * stack.column_stride
    return memory.global_address(stack.data) + Uint64(offset)


def gather_vector(start: Uint64, stride: Int64, exists: Callable[[int], Any]) -> list[Uint32]:
    """Eight 16-bit elements that lie `stride` bytes apart, as four words. The i-th is zero unless `exists(i)`."""
    halves = [memory.load_global(start + Uint64(stride * i), Uint16, when=exists(i))[0] for i in range(VECTOR)]
    return [emit("mov.b32", Out(Uint32), halves[i : i + 2], pure=True) for i in range(0, VECTOR, 2)]


def own_rows(walk: Walk) -> Iterator[tuple[Uint32, Uint32]]:
    """Each (batch, row) in which this thread has elements."""
    height = threads.thread_count() // walk.width
    first = threads.block_index(1) * height + threads.thread_index() // walk.width
    for batch in loop(threads.block_index(2), walk.batches, threads.block_count(2)):
        for row in loop(first, walk.rows, threads.block_count(1) * height):
            yield batch, row
