"""Copies block-scaled operands that TMA cannot take as they are: packed elements into longer rows, scales into blocks.

Whatever lies beyond the source's rows and columns becomes zero. Along K that matters: one NaN there, multiplied by
the zeros that TMA loads beyond an operand, would spoil a whole row of the result.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cutlass
from cutlass import Float32, Int64, Uint8, Uint16, Uint32, Uint64, cute

from descriptors import ScaleLayout
from descriptors.integers import ceil_div
from gemm.kernels.parts.output import TYPES
from tcgen05.ptx import At, Global, InOut, emit, loop, memory, threads

_ONE_BLOCK = ScaleLayout(ScaleLayout.BLOCK_ROWS, ScaleLayout.BLOCK_COLUMNS)


class Matrices(NamedTuple):
    """A stack of matrices. Strides are in bytes; where scales are blocked, they are from one block to the next."""

    data: Global[Uint8]
    batch_stride: Int64
    row_stride: Int64
    column_stride: Int64
    rows: Uint32
    columns: Uint32


@cute.kernel
def repack(
    from_blocks: cutlass.Constexpr[bool],
    to_blocks: cutlass.Constexpr[bool],
    source: Matrices,
    target: Matrices,
    batches: Uint32,
) -> None:
    """Each thread fills four bytes of the target at a time."""
    for batch, row, word in cells(batches, target.rows, target.columns // 4):
        place = address_of(target, batch, row, 4 * word, to_blocks)
        value = _load_word(source, batch, row, 4 * word, from_blocks)
        memory.store_global(place, [value], when=4 * word < target.columns)


@cute.kernel
def widen(dtype: cutlass.Constexpr[str], source: Matrices, target: Matrices, batches: Uint32) -> None:
    """Makes float32 of the 16-bit scales that some FP8 checkpoints have."""
    for batch, row, column in cells(batches, target.rows, target.columns):
        exists = column < target.columns
        (scale,) = memory.load_global(address_of(source, batch, row, column), TYPES[dtype], when=exists)
        memory.store_global(address_of(target, batch, row, column), [Float32(scale)], when=exists)


def cells(batches: Uint32, rows: Uint32, columns: Uint32) -> Iterator[tuple[Uint32, Uint32, Uint32]]:
    """This thread's share of a stack, for any grid. A warp has 32 neighbours in a row, and a CTA has neighbouring rows.

    All of a warp's lanes get the same number of cells, so the last of a row may lie beyond it.
    """
    warps = threads.thread_count() // 32
    for batch in loop(threads.block_index(2), batches, threads.block_count(2)):
        for row in loop(threads.block_index(1) * warps + threads.warp_index(), rows, threads.block_count(1) * warps):
            for group in loop(threads.block_index(0), ceil_div(columns, 32), threads.block_count(0)):
                yield batch, row, group * 32 + threads.lane_index()


def address_of(matrices: Matrices, batch: Uint32, row: Uint32, column: Uint32, blocked: bool = False) -> Uint64:
    start = memory.global_address(matrices.data)
    if blocked:
        start += Uint64(_ONE_BLOCK.byte_of(row % _ONE_BLOCK.rows, column % _ONE_BLOCK.columns))
        row, column = row // _ONE_BLOCK.rows, column // _ONE_BLOCK.columns
    offset = Int64(batch) * matrices.batch_stride + Int64(row) * matrices.row_stride
    return start + Uint64(offset + Int64(column) * matrices.column_stride)


def _load_word(source: Matrices, batch: Uint32, row: Uint32, column: Uint32, blocked: bool) -> Uint32:
    word = Uint32(0)
    for i in range(4):
        place, exists = address_of(source, batch, row, column + i, blocked), column + i < source.columns
        word |= Uint32(emit("ld.global.u8", InOut(Uint16(0)), At(place), when=exists & (row < source.rows))) << 8 * i
    return word
