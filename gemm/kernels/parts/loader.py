"""The loading warp's work on one tile: its operands and their scales, a stage at a time."""

from typing import Any, NamedTuple

from descriptors import ScaleLayout
from gemm.kernels.configs.tiled import TiledConfig
from gemm.kernels.parts.scheduler import Tile
from tcgen05.ptx import TensorMapParameter, loop, threads


class Operand(NamedTuple):
    """The maps of (batches, rows, k) elements, and of their scales as (batches, blocks down, blocks across, words)."""

    elements: TensorMapParameter
    scales: TensorMapParameter = None


def maps_in_use(cfg: TiledConfig, a: Operand, b: Operand) -> list[Any]:
    return [*a, *b] if cfg.scale_tiles else [a.elements, b.elements]


def load_operands(cfg: TiledConfig, a: Operand, b: Operand, tile: Tile, eviction: Any = None) -> None:
    """Fill a stage for each of the tile's steps along K. `eviction` is for the problem's B, the weights."""
    a_eviction, b_eviction = cfg.oriented(None, eviction)
    column = tile.column + threads.block_index() % cfg.cta_group * cfg.b_tile.rows  # a pair's CTAs have half of B each
    for step in loop(tile.first_step, tile.first_step + tile.k_steps):
        with cfg.operands.produce() as stage:
            stage.load("a", a.elements, (tile.batch, tile.row, step * cfg.tile_k), eviction=a_eviction)
            stage.load("b", b.elements, (tile.batch, column, step * cfg.tile_k), eviction=b_eviction)
            for name, layout in cfg.scale_tiles.items():
                scales, row = (a.scales, tile.row) if name == "a_scales" else (b.scales, tile.column)
                stage.load(name, scales, (tile.batch, row // ScaleLayout.BLOCK_ROWS, step * layout.blocks[1], 0))
