"""A consumer warpgroup's loop along K: wgmma on each stage, into registers.

A consumer has `cfg.slabs` slabs of 64 rows. With two, the second lies in the lower half of the tile.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import cutlass
from cutlass import Float32, Int32, Uint32

from gemm.kernels.configs import ClusterSplitKConfig, HopperConfig
from gemm.kernels.parts.scheduler import Tile
from tcgen05.pipeline import Stage
from tcgen05.ptx import loop, only_if, wgmma
from tcgen05.tile import SharedTile

Slabs = list[list[Float32]]
"""A thread's sums in each of its slabs."""


def multiply(
    cfg: HopperConfig | ClusterSplitKConfig, consumer: Uint32, tile: Tile, meanwhile: Callable[[], None] = lambda: None
) -> Slabs:
    """Sum the products of the tile's stages. `meanwhile` is called once a step, while the tensor cores are busy."""
    accumulators = [wgmma.Accumulator(cfg.tile_n) for _ in range(cfg.slabs)]
    for width, is_needed in _widths(cfg, consumer, tile):
        with nullcontext() if is_needed is True else only_if(is_needed):
            _sum_steps(cfg, consumer, tile, [one.narrowed(width) for one in accumulators if width], meanwhile)
    return [accumulator.values for accumulator in accumulators]


def _widths(cfg: HopperConfig | ClusterSplitKConfig, consumer: Uint32, tile: Tile) -> Iterator[tuple[int, Any]]:
    """Each width that the MMAs may have, and whether this tile needs it. A consumer past a group's end has 0."""
    if tile.rows is not None and isinstance(cfg, HopperConfig) and (step := cfg.width_step):
        steps = (tile.rows.end - tile.column + (step - 1)) // step
        yield from ((width, steps == width // step) for width in range(step, cfg.tile_n + 1, step))
    elif (is_needed := has_rows(cfg, consumer, tile)) is True:
        yield cfg.tile_n, True
    else:
        yield from ((cfg.tile_n, is_needed), (0, ~is_needed))


def has_rows(cfg: HopperConfig | ClusterSplitKConfig, consumer: Uint32, tile: Tile) -> Any:
    return tile.rows is None or cfg.swapped or cfg.consumers == 1 or tile.row + consumer * wgmma.M < tile.rows.end


def _sum_steps(
    cfg: HopperConfig | ClusterSplitKConfig,
    consumer: Uint32,
    tile: Tile,
    accumulators: list[wgmma.Accumulator],
    meanwhile: Callable[[], None],
) -> None:
    # There is always a step. An assembler that cannot see that makes every wgmma wait for the one before.
    for step in loop(0, cutlass.max(Int32(tile.k_steps), 1)):
        stage = cfg.operands.consume()
        wgmma.fence()
        for slab, accumulator in enumerate(accumulators):
            wgmma.ss(accumulator, slab_of(cfg, stage, consumer, slab), stage.b, k=cfg.tile_k, accumulate=step > 0)
        wgmma.commit()
        if cfg.takes_turns:
            meanwhile()
            wgmma.wait()
            stage.release()
        else:
            wgmma.wait(pending=1)  # this step keeps the tensor cores busy; the one before has read its stage
            cfg.operands.consumed(ago=1).release(when=step > 0)
            meanwhile()
    wgmma.wait(*accumulators)
    if not cfg.takes_turns:
        cfg.operands.consumed().release()


def slab_of(cfg: HopperConfig | ClusterSplitKConfig, stage: Stage, consumer: Uint32, slab: int) -> SharedTile:
    return stage.a.band(consumer + slab * cfg.consumers, wgmma.M)
