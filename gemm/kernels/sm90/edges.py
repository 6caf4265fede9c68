"""Keeps TMA boxes inside their operands.

TMA fills rows beyond an edge with zeros, but several times more slowly than it loads real ones, and the CTA with the
ragged tile then finishes last. So that tile slides back inside, and leaves out what its neighbour has stored.
"""

import cutlass
from cutlass import Int32, Uint32

from gemm.kernels.configs import Shape
from gemm.kernels.configs.tiled import TiledConfig
from gemm.kernels.parts.scheduler import Tile
from tcgen05.pipeline.tile_store import CHUNK_ROWS


def slid_inside(tile: Tile, cfg: TiledConfig, shape: Shape, column_step: int) -> Tile:
    """What is computed for `tile`. It moves by whole warps' rows, and by whole `column_step`s."""
    row = _slide(tile.row, cfg.cover_m, shape.m, CHUNK_ROWS)
    column = _slide(tile.column, cfg.cover_n, shape.n, column_step)
    if tile.rows is not None:  # a group's tiles keep their rows, since the next group's are there to be loaded
        row, column = (row, tile.column) if cfg.swapped else (tile.row, column)
    return Tile(tile.batch, row, column, tile.k_steps, tile.first_step, tile.rows)


def _slide(start: Uint32, size: int, extent: Uint32, step: int) -> Uint32:
    """Where a tile of `size` that is due at `start` loads from: back by whole `step`s, as far as it overhangs."""
    last_start = cutlass.max(Int32(extent) + (step - 1 - size), 0) // step * step
    return cutlass.min(start, Uint32(last_start))


def unless_repeated(place: Uint32, start: Uint32, extent: Uint32) -> Uint32:
    """`place`, or, if it precedes the tile's own `start`, the edge: nothing is stored there."""
    return Uint32(cutlass.select_(place < start, extent, place))
