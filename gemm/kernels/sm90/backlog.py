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
from gemm.kernels.parts.scheduler import Tile
from gemm.kernels.sm90.edges import unless_repeated
from tcgen05.ptx import Handle, Variable, loop


class Backlog(Handle):
    """One warp's queue of finished chunks, each its sums followed by its bias."""

    def __init__(self, cfg: HopperConfig, epilogue: Epilogue, shape: Shape) -> None:
        self._epilogue, self._width, self._sums = epilogue, cfg.chunk_n, cfg.chunk_n // 2
        blank = [Float32(0)] * self._sums + [Uint32(0)] * epilogue.bias_words
        self._chunks = [[Variable(value) for value in blank] for _ in range(cfg.deferred_chunks)]
        self._batch, self._row, self._column, self._first_column, self._left = (Variable(Uint32(0)) for _ in range(5))
        self._shape = shape

    def add(
        self, tile: Tile, row: Uint32, column: Uint32, sums: Sequence[Float32], bias: Sequence[Sequence[Uint32]]
    ) -> None:
        """Take 16 rows of `tile`, from (`row`, `column`) on. What does not fit in the queue is stored at once."""
        self.flush()
        chunks = [[*sums[i * self._sums : (i + 1) * self._sums], *words] for i, words in enumerate(bias)]
        urgent = len(chunks) - len(self._chunks)
        self._batch.value, self._column.value, self._first_column.value = tile.batch, column, tile.column
        self._row.value = unless_repeated(row, tile.row, self._shape.m)
        for chunk in chunks[:urgent]:
            self._store(chunk)
        self._assign(chunks[urgent:])
        self._left.value = len(self._chunks)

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
            self._assign(rest)  # registers cannot be indexed at run time, so the queue itself moves up
            self._left.value -= 1

    def _store(self, chunk: list[Any]) -> None:
        column = self._column.value
        row = cutlass.select_(column < self._first_column.value, self._shape.m, self._row.value)
        self._epilogue.store((self._batch.value, Uint32(row), column), chunk[: self._sums], chunk[self._sums :])
        self._column.value += self._width

    def _assign(self, chunks: list[list[Any]]) -> None:
        for variables, values in zip(self._chunks, chunks, strict=False):
            for variable, value in zip(variables, values, strict=True):
                variable.value = value
