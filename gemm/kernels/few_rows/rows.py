"""Operand rows read straight from global memory into registers, by the kernels that do without TMA."""

from typing import NamedTuple

import cutlass
from cutlass import Int64, Uint8, Uint32, Uint64

from tcgen05.ptx import Global, Handle, memory


class Rows(NamedTuple):
    """A K-major operand whose rows start on 16-byte boundaries, `stride` bytes apart."""

    data: Global[Uint8]
    stride: Int64


class Row(Handle):
    """One row. Past the last one it is the last one again, which is harmless: those sums are never stored."""

    def __init__(self, rows: Rows, index: Uint32, count: Uint32, length: Uint32, *, streamed: bool) -> None:
        self._address = memory.global_address(rows.data) + Uint64(Int64(cutlass.min(index, count - 1)) * rows.stride)
        self._length = length
        self._hints = ".L1::no_allocate" if streamed else ""

    def load(self, k: Uint32, ahead: int = 0) -> list[Uint32]:
        """The eight elements from `k + ahead` on, as four words; zeros beyond the row's end."""
        address = self._address + Uint64(k) * 2 + ahead * 2
        return memory.load_global(address, Uint32, 4, when=k + ahead < self._length, hints=self._hints)
