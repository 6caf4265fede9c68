"""Copies a 16-bit matrix with any strides into padded rows that the GEMM kernels can read."""

from cutlass import Int64, Uint8, Uint16, Uint32, Uint64, cute

from gemm.kernels.configs.base import VECTOR
from gemm.kernels.rows import Rows
from tcgen05.ptx import Global, Out, emit, loop, memory, threads


@cute.kernel
def pad_rows(
    source: Global[Uint8], row_stride: Int64, column_stride: Int64, target: Rows, rows: Uint32, columns: Uint32
) -> None:
    """Each thread fills 16 bytes of every n-th row, with zeros after its last element. Strides are in bytes."""
    first = (threads.block_index(0) * Uint32(cute.arch.block_dim()[0]) + threads.thread_index()) * VECTOR
    for row in loop(threads.block_index(1), rows, threads.block_count(1)):
        start = memory.global_address(source) + Uint64(Int64(row) * row_stride + Int64(first) * column_stride)
        halves = [
            memory.load_global(start + Uint64(column_stride * i), Uint16, when=first + i < columns)[0]
            for i in range(VECTOR)
        ]
        words = [emit("mov.b32", Out(Uint32), halves[i : i + 2], pure=True) for i in range(0, VECTOR, 2)]
        address = memory.global_address(target.data) + Uint64(Int64(row) * target.stride) + Uint64(first) * 2
        memory.store_global(address, words, when=first < columns)
