"""How the copy and the separate epilogue share out a stack of matrices among their threads."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from cutlass import Int64, Uint8, Uint32, Uint64, cute

from tcgen05.ptx import Global, loop, memory, threads


class Stack(NamedTuple):
    """Matrices with any strides, in bytes."""

    data: Global[Uint8]
    batch_stride: Int64
    row_stride: Int64
    column_stride: Int64


class Walk(NamedTuple):
    """The extents, and how many of a CTA's threads lie side by side in a row. The others take further rows."""

    batches: Uint32
    rows: Uint32
    columns: Uint32
    width: Uint32


def address(stack: Stack, batch: Any, row: Any, column: Any) -> Uint64:
    offset = Int64(batch) * stack.batch_stride + Int64(row) * stack.row_stride + Int64(column) * stack.column_stride
    return memory.global_address(stack.data) + Uint64(offset)


def own_rows(walk: Walk) -> Iterator[tuple[Uint32, Uint32]]:
    """Each (batch, row) in which this thread has elements."""
    height = Uint32(cute.arch.block_dim()[0]) // walk.width
    first = threads.block_index(1) * height + threads.thread_index() // walk.width
    for batch in loop(threads.block_index(2), walk.batches, threads.block_count(2)):
        for row in loop(first, walk.rows, threads.block_count(1) * height):
            yield batch, row
