"""Copies 16-bit matrices with any strides into padded rows that the GEMM kernels can read."""

from cutlass import Uint16, Uint32, Uint64, cute

from gemm.kernels.configs.base import VECTOR
from gemm.kernels.elementwise import Stack, Walk, address, own_rows
from tcgen05.ptx import Out, emit, memory, threads


@cute.kernel
def copy_to_padded(source: Stack, target: Stack, walk: Walk) -> None:
    """Each thread fills 16 bytes of some rows, with zeros after a row's last element."""
    first = (threads.block_index(0) * walk.width + threads.thread_index() % walk.width) * VECTOR
    for batch, row in own_rows(walk):
        start = address(source, batch, row, first)
        halves = [
            memory.load_global(start + Uint64(source.column_stride * i), Uint16, when=first + i < walk.columns)[0]
            for i in range(VECTOR)
        ]
        words = [emit("mov.b32", Out(Uint32), halves[i : i + 2], pure=True) for i in range(0, VECTOR, 2)]
        memory.store_global(address(target, batch, row, first), words, when=first < walk.columns)
