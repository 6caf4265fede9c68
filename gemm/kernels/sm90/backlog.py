"""Hides Hopper's epilogue behind the next tile's MMAs.

Accumulators live in the consumers' own registers, so the tensor cores idle while those are stored. But there are
registers to spare for about half a tile: moving sums there is quick, and they can then leave a chunk at a time.
"""

from collections.abc import Sequence
from typing import Any

import cutlass
from cutlass import Float32, Uint32, cute

from gemm.kernels.configs import HopperConfig, Shape
from gemm.kernels.parts.epilogue import Epilogue
from gemm.kernels.parts.scheduler import Rows, Tile
from gemm.kernels.sm90.consumer import Slabs
from gemm.kernels.sm90.edges import unless_repeated
from tcgen05.ptx import Handle, Variable, loop, only_if, wgmma


class Backlog(Handle):
    """One warp's queue. An entry is all its sums for some columns, a gate's included, followed by their bias."""

    def __init__(self, cfg: HopperConfig, epilogue: Epilogue, shape: Shape) -> None:
        self._cfg, self._epilogue, self._shape = cfg, epilogue, shape
        blank = [Float32(0)] * cfg.sums_in_a_chunk + [Uint32(0)] * epilogue.bias_words
        self._chunks = [[Variable(value) for value in blank] for _ in range(cfg.deferred_chunks)]
        self._batch, self._column, self._first_column, self._left = (Variable(Uint32(0)) for _ in range(4))
        self._slab_rows = [Variable(Uint32(0)) for _ in range(cfg.cover_m // cfg.consumers // wgmma.M)]
        self._group_rows = [Variable(Uint32(0)) for _ in Rows._fields if cfg.grouping]

    def add(
        self, tile: Tile, row: Uint32, column: Uint32, slabs: Slabs, bias: Sequence[Sequence[Uint32]], first: int = 0
    ) -> None:
        """Take 16 rows of each slab of the tile that is computed at (`row`, `column`), from its column `first` on.

        The last tile's chunks must have left. What does not fit in the queue is stored at once.
        """
        cfg, count = self._cfg, self._cfg.chunk_n // 2
        if first == 0:
            self._batch.value, self._column.value, self._first_column.value = tile.batch, column, tile.column
            for slab, first_row in enumerate(self._slab_rows):
                first_row.value = unless_repeated(row + slab * cfg.consumers * wgmma.M, tile.row, self._shape.m)
            _assign(self._group_rows, tile.rows or ())
        length = min(len(slabs[0]), cfg.cover_n // 2)
        strips = [slab[start : start + length] for slab in slabs for start in range(0, len(slab), length)]
        for number, start in enumerate(range(0, length, count), first // cfg.chunk_n):
            chunk = [*(value for strip in strips for value in strip[start : start + count]), *bias[number]]
            if (place := number - len(bias) + len(self._chunks)) < 0:
                self._store(chunk)
            else:
                _assign(self._chunks[place], chunk)
        self._left.value = len(self._chunks)

    def store_all(self) -> None:
        """`flush` for a queue that is full or empty, which needs no loop."""
        with only_if(self._left.value > 0):
            for chunk in self._chunks:
                self._store([variable.value for variable in chunk])

    @cute.jit
    def store_one(self) -> None:
        if self._left.value > 0:
            self._store_first()

    def flush(self) -> None:
        for _ in loop(0, self._left.value):
            self._store_first()

    def _store_first(self) -> None:
        if self._chunks:
            first, *rest = ([variable.value for variable in chunk] for chunk in self._chunks)
            self._store(first)
            self._queue(rest)  # registers cannot be indexed at run time, so the queue itself moves up
            self._left.value -= 1

    def _store(self, chunk: list[Any]) -> None:
        column, total = self._column.value, self._cfg.sums_in_a_chunk
        rows = Rows(*(bound.value for bound in self._group_rows)) if self._group_rows else None
        for first, slab_row in zip(
            range(0, total, each := total // len(self._slab_rows)), self._slab_rows, strict=True
        ):
            row = Uint32(cutlass.select_(column < self._first_column.value, self._shape.m, slab_row.value))
            self._epilogue.store((self._batch.value, row, column), chunk[first : first + each], chunk[total:], rows)
        self._column.value += self._cfg.chunk_n

    def _queue(self, chunks: list[list[Any]]) -> None:
        for variables, values in zip(self._chunks, chunks, strict=False):
            _assign(variables, values)


def _assign(variables: Sequence[Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value
