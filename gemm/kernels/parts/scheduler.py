"""Which tiles of the result a persistent CTA computes, and in what order."""

from collections.abc import Iterator
from typing import NamedTuple

import cutlass
from cutlass import Uint32

from descriptors.integers import ceil_div
from gemm.kernels.configs.base import Config
from gemm.kernels.configs.persistent import PersistentConfig
from tcgen05.ptx import Handle, loop, threads


class Shape(NamedTuple):
    batches: Uint32
    m: Uint32
    n: Uint32
    k: Uint32

    def seen_by(self, cfg: Config) -> "Shape":
        """A swapped kernel computes the transposed result."""
        return Shape(self.batches, *cfg.oriented(self.m, self.n), self.k)


class Tile(Handle):
    """A tile's matrix, its first row and column there, and how many stages its product takes."""

    def __init__(self, batch: Uint32, row: Uint32, column: Uint32, k_steps: Uint32) -> None:
        self.batch, self.row, self.column, self.k_steps = batch, row, column, k_steps


class PersistentTiles(Handle):
    """Deals the tiles out in turn, a cluster's worth at a time. Every warp of a CTA iterates the same ones.

    The order walks along bands that are `band` clusters tall, turning round at each end. The tiles in flight then
    form a compact patch, whose operands are fetched into L2 once and are partly still there for the next patch.
    With `cfg.raster` "m", the bands run down the result instead of across it.
    """

    def __init__(self, cfg: PersistentConfig, shape: Shape, band: Uint32) -> None:
        self._cfg, self._band, self._batches = cfg, band, shape.batches
        self._rows = ceil_div(shape.m, cfg.tile_m * cfg.cluster_m)
        self._columns = ceil_div(shape.n, cfg.tile_n * cfg.cluster_n)
        self._k_steps = ceil_div(shape.k, cfg.tile_k)

    def __iter__(self) -> Iterator[Tile]:
        size = self._cfg.cluster_size
        count = self._batches * self._rows * self._columns
        for index in loop(threads.block_index() // size, count, threads.block_count() // size):
            yield self.tile(index)

    def tile(self, index: Uint32) -> Tile:
        """This CTA's part of the `index`-th cluster of tiles. Cluster ranks run down the rows first."""
        cfg, rank = self._cfg, threads.block_index() % self._cfg.cluster_size
        batch, within_batch = divmod_(index, self._rows * self._columns)
        if cfg.raster == "n":
            down, across = self._in_bands(within_batch, self._rows, self._columns)
        else:
            across, down = self._in_bands(within_batch, self._columns, self._rows)
        row = down * cfg.cluster_m + rank % cfg.cluster_m
        column = across * cfg.cluster_n + rank // cfg.cluster_m
        return Tile(batch, row * cfg.tile_m, column * cfg.tile_n, self._k_steps)

    def _in_bands(self, index: Uint32, rows: Uint32, columns: Uint32) -> tuple[Uint32, Uint32]:
        band, within_band = divmod_(index, self._band * columns)
        height = cutlass.min(self._band, rows - band * self._band)  # the last band may be shorter
        along, down = divmod_(within_band, height)
        across = Uint32(cutlass.select_(band % 2 == 0, along, columns - 1 - along))
        return band * self._band + down, across


def divmod_(count: Uint32, size: Uint32 | int) -> tuple[Uint32, Uint32]:
    quotient = count // size
    return quotient, count - quotient * size
