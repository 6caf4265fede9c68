"""A consumer warpgroup's loop along K: wgmma on each stage, into registers.

A consumer has `cfg.slabs` slabs of 64 rows. With two, the second lies in the lower half of the tile.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import cutlass
from cutlass import Float32, Int32, Uint32

from gemm.kernels.configs import ClusterSplitKConfig, HopperConfig
from gemm.kernels.parts.factors import factors_of, promoted, scaled
from gemm.kernels.parts.scheduler import Tile
from gemm.problem.formats import FP8_BLOCK
from tcgen05.pipeline import Stage
from tcgen05.pipeline.tile_store import CHUNK_ROWS
from tcgen05.ptx import Variable, loop, only_if, wgmma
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
    elif (has_rows := _has_rows(cfg, consumer, tile)) is True:
        yield cfg.tile_n, True
    else:
        yield from ((cfg.tile_n, has_rows), (0, ~has_rows))


def _has_rows(cfg: HopperConfig | ClusterSplitKConfig, consumer: Uint32, tile: Tile) -> Any:
    return tile.rows is None or cfg.swapped or cfg.consumers == 1 or tile.row + consumer * wgmma.M < tile.rows.end


def _sum_steps(
    cfg: HopperConfig | ClusterSplitKConfig,
    consumer: Uint32,
    tile: Tile,
    accumulators: list[wgmma.Accumulator],
    meanwhile: Callable[[], None],
) -> None:
    for step in _steps(tile):
        stage = cfg.operands.consume()
        wgmma.fence()
        for slab, accumulator in enumerate(accumulators):
            wgmma.ss(accumulator, _slab(cfg, stage, consumer, slab), stage.b, k=cfg.tile_k, accumulate=step > 0)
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


def multiply_fp8(cfg: HopperConfig, warp: Uint32, tile: Tile, meanwhile: Callable[[], None]) -> Slabs:
    """The same for FP8, whose wgmma keeps only about 13 bits of a sum. So each 128 of K starts from zero, and threads
    add it to the totals, with its scales. One consumer does that while the other's MMAs run."""
    totals = [[Variable(Float32(0)) for _ in range(cfg.tile_n // 2)] for _ in range(cfg.slabs)]
    has_rows = _has_rows(cfg, warp // 4, tile)
    with nullcontext() if has_rows is True else only_if(has_rows):
        partials = [wgmma.Accumulator(cfg.part_n) for _ in range(cfg.parts_in_flight)]
        for _ in _steps(tile):
            _add_stage(cfg, warp, totals, partials, meanwhile)
    if has_rows is not True:
        with only_if(~has_rows):
            _pass_stages(cfg, tile)
    if cfg.scales_each_block:
        return [[total.value for total in slab] for slab in totals]
    with cfg.factors.consume() as scales:
        factors = (factors_of(cfg, scales, _first_row(cfg, warp, slab), 0, cfg.tile_n) for slab in range(cfg.slabs))
        return [list(map(scaled, (x.value for x in slab), own)) for slab, own in zip(totals, factors, strict=True)]


def _add_stage(
    cfg: HopperConfig,
    warp: Uint32,
    totals: list[list[Variable]],
    partials: list[wgmma.Accumulator],
    meanwhile: Callable[[], None],
) -> None:
    """Take a stage a part at a time: 128 of K, for one slab, and as many columns as there are registers for."""
    stage, ahead = cfg.operands.consume(), len(partials) - 1
    in_a_block = list(itertools.product(range(cfg.slabs), range(0, cfg.tile_n, cfg.part_n)))
    parts = list(itertools.product(range(0, cfg.tile_k, FP8_BLOCK), in_a_block))

    def start(index: int) -> None:
        (k, (slab, column)), partial = parts[index], partials[index % len(partials)]
        a, b = _slab(cfg, stage, warp // 4, slab).slice(k=k), stage.b.slice(column, k)
        wgmma.fence()
        wgmma.ss(partial, a, b, k=FP8_BLOCK, accumulate=False)
        wgmma.commit()

    for index in range(ahead):
        start(index)
    for index, (_, part) in enumerate(parts):
        if index + ahead < len(parts):
            start(index + ahead)
        if index == 0:
            meanwhile()
        slab, column = part
        factors: Any = itertools.repeat(None)
        if cfg.scales_each_block:
            if part == in_a_block[0]:
                scales = cfg.factors.consume()
            factors = factors_of(cfg, scales, _first_row(cfg, warp, slab), column, cfg.part_n)
            if cfg.holds_factors:
                factors = list(factors)  # so that they are loaded while the MMAs run
                if part == in_a_block[-1]:
                    scales.release()
        partial = partials[index % len(partials)]
        wgmma.wait(partial, pending=min(ahead, len(parts) - 1 - index))
        if index == len(parts) - 1:
            stage.release()
        for total, value, factor in zip(totals[slab][column // 2 :], partial.values, factors, strict=False):
            total.value = promoted(total.value, value, factor)
        if cfg.scales_each_block and not cfg.holds_factors and part == in_a_block[-1]:
            scales.release()


def _pass_stages(cfg: HopperConfig, tile: Tile) -> None:
    for _ in _steps(tile):
        cfg.operands.consume().release()
        for _ in range(cfg.tile_k // FP8_BLOCK * cfg.scales_each_block):
            cfg.factors.consume().release()


def _steps(tile: Tile) -> Iterator[Uint32]:
    """There is always a step. An assembler that cannot see that makes every wgmma wait for the one before."""
    return loop(0, cutlass.max(Int32(tile.k_steps), 1))


def _slab(cfg: HopperConfig | ClusterSplitKConfig, stage: Stage, consumer: Uint32, slab: int) -> SharedTile:
    return stage.a.band(consumer + slab * cfg.consumers, wgmma.M)


def _first_row(cfg: HopperConfig, warp: Uint32, slab: int) -> Uint32:
    return warp * CHUNK_ROWS + slab * cfg.consumers * wgmma.M
