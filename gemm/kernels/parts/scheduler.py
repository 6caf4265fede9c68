"""Which tiles of the result a persistent CTA computes, and in what order."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cutlass
from cutlass import Uint32

from descriptors.integers import ceil_div
from gemm.kernels.configs import Shape
from gemm.kernels.configs.persistent import PersistentConfig
from tcgen05.pipeline import in_bands
from tcgen05.ptx import Handle, Variable, only_if, threads


class Rows(NamedTuple):
    """A range of the result's rows."""

    first: Uint32
    end: Uint32


class Tile(Handle):
    """A tile's matrix, its first row and column there, and the steps along K that its product takes.

    A tile of a group stores nothing outside `rows`.
    """

    def __init__(
        self, batch: Uint32, row: Uint32, column: Uint32, k_steps: Uint32, first_step: Any = 0, rows: Rows | None = None
    ) -> None:
        self.rows = rows
        self.batch, self.row, self.column, self.k_steps, self.first_step = batch, row, column, k_steps, first_step


class PersistentTiles(Handle):
    """A run-time loop over this CTA's tiles, in the order of `in_bands`. Every role goes through the same ones."""

    def __init__(self, cfg: PersistentConfig, shape: Shape, band: Uint32) -> None:
        self._cfg, self._band, self._batches = cfg, band, shape.batches
        self._rows = ceil_div(shape.m, cfg.cover_m * cfg.cluster_m)
        self._columns = ceil_div(shape.n, cfg.cover_n * cfg.cluster_n)
        self._k_steps = ceil_div(shape.k, cfg.tile_k)

    def __iter__(self) -> Iterator[Tile]:
        for index in self._cfg.tiles.indices(self._batches * self._rows * self._columns):
            yield self.tile(index)

    def tile(self, index: Uint32) -> Tile:
        """This CTA's part of the `index`-th cluster of tiles. Cluster ranks run down the rows first."""
        cfg, rank = self._cfg, threads.block_index() % self._cfg.cluster_size
        batch, within_batch = self._matrix_of(index)
        down, across = in_bands(within_batch, self._rows, self._columns, self._band, downwards=cfg.raster == "m")
        row = down * cfg.cluster_m + rank % cfg.cluster_m
        column = across * cfg.cluster_n + rank // cfg.cluster_m
        steps = share_of(self._k_steps, batch, self._batches) if cfg.sliced else (self._k_steps,)
        return Tile(batch, row * cfg.cover_m, column * cfg.cover_n, *steps)

    def _matrix_of(self, index: Uint32) -> tuple[Uint32, Uint32]:
        """The matrix, and the index within it. The first needs no division, which would delay the first load."""
        batch, in_a_matrix = Variable(Uint32(0)), self._rows * self._columns
        with only_if(index >= in_a_matrix):
            batch.value = index // in_a_matrix
        return batch.value, index - batch.value * in_a_matrix


def share_of(steps: Uint32, index: Uint32, shares: Uint32) -> tuple[Uint32, Uint32]:
    """The length and the start of one of `shares` ranges that divide the steps evenly."""
    each, left_over = divmod_(steps, shares)
    return each + Uint32(index < left_over), index * each + cutlass.min(index, left_over)


def divmod_(count: Uint32, size: Uint32 | int) -> tuple[Uint32, Uint32]:
    quotient = count // size
    return quotient, count - quotient * size
