"""Copies 16-bit matrices with any strides into padded rows that the GEMM kernels can read."""

from cutlass import cute

from gemm.kernels.configs.base import VECTOR
from gemm.kernels.parts.strided import Stack, Walk, address, gather_vector, own_rows
from tcgen05.ptx import memory, threads


@cute.kernel
def copy_to_padded(source: Stack, target: Stack, walk: Walk) -> None:
    """Each thread fills 16 bytes of some rows, with zeros after a row's last element."""
    first = (threads.block_index(0) * walk.width + threads.thread_index() % walk.width) * VECTOR
    for batch, row in own_rows(walk):
        start = address(source, batch, row, first)
        words = gather_vector(start, source.column_stride, lambda i: first + i < walk.columns)
        memory.store_global(address(target, batch, row, first), words, when=first < walk.columns)
