"""The loading warp's work on one tile: its operands and their block scales, a stage at a time."""

from typing import Any, NamedTuple

from cutlass import Uint32

from descriptors import ScaleLayout
from gemm.kernels.configs.parameters import when_gated
from gemm.kernels.configs.tiled import TiledConfig
from gemm.kernels.parts.scheduler import Tile
from tcgen05.pipeline import Stage
from tcgen05.ptx import TensorMapParameter, loop, only_if, threads, tma


class Operand(NamedTuple):
    """The maps of (batches, rows, k) elements, and of their scales as (batches, blocks down, blocks across, words)."""

    elements: TensorMapParameter
    scales: TensorMapParameter = None


Gate: Any = when_gated(Operand)


def maps_in_use(cfg: TiledConfig, *operands: Operand | None) -> list[Any]:
    present = [operand for operand in operands if operand is not None]
    return [one for operand in present for one in (operand if cfg.scale_tiles else [operand.elements])]


def load_operands(
    cfg: TiledConfig, a: Operand, b: Operand, tile: Tile, eviction: Any = None, gate: Operand | None = None
) -> None:
    """Fill a stage for each of the tile's steps along K. `eviction` is for the problem's B, the weights.

    A `gate` fills the second half of the weights' tile, so that one MMA makes both products.
    """
    half_of_b = threads.block_index() % cfg.cta_group * cfg.b_tile.rows  # a pair's CTAs have half of B each
    sides = list(zip("ab", (a, b), (tile.row, tile.column), cfg.oriented(None, eviction), strict=True))
    for step in loop(tile.first_step, tile.first_step + tile.k_steps):
        with cfg.operands.produce() as stage:
            for name, operand, row, policy in sides:
                if gate is not None and name == cfg.gated_side:
                    _load_halves(cfg, stage, (operand, gate), (tile.batch, row, step * cfg.tile_k), policy)
                else:
                    own_row = row + half_of_b if name == "b" else row
                    stage.load(name, operand.elements, (tile.batch, own_row, step * cfg.tile_k), eviction=policy)
            for (name, operand, row, _), (item, layout) in zip(sides, cfg.scale_tiles.items(), strict=False):
                block = tile.batch, row // ScaleLayout.BLOCK_ROWS, step * layout.blocks[1], 0
                if gate is not None and name == cfg.gated_side:
                    for place, half in ((stage[item], operand), (stage[item] + layout.nbytes // 2, gate)):
                        tma.load(place, half.scales, block, stage.full, cta_group=cfg.cta_group)
                else:
                    stage.load(item, operand.scales, block)


def _load_halves(
    cfg: TiledConfig, stage: Stage, halves: tuple[Operand, Operand], corner: tuple[Uint32, ...], eviction: Any
) -> None:
    """Where two CTAs share the weights' tile, as a pair or by multicast, each loads one half."""
    name, rows, (batch, row, k) = str(cfg.gated_side), cfg.weights_box.rows, corner
    is_multicast = cfg.operands.share(name) != cfg.operands.holds[name]
    for index, half in enumerate(halves):
        if is_multicast or cfg.cta_group == 2:
            with only_if(threads.block_index() % 2 == index):  # `load` goes on to this CTA's share by itself
                stage.load(name, half.elements, (batch, row - index * rows * is_multicast, k), eviction=eviction)
        else:
            tma.load_tile(stage[name].band(index, rows), half.elements, corner, stage.full, eviction=eviction)
