"""The Blackwell GEMM for a few rows: a cluster shares one tile of the transposed result, and splits K.

The weights are the MMA's A, so the rows become its N, which can be as small as 8.
"""

from functools import partial
from typing import Any

import cutlass
from cutlass import cute

import tmem
from gemm.kernels.configs import Output, Shape, Sm100SplitKConfig
from gemm.kernels.parts.loader import Operand, load_operands
from gemm.kernels.parts.output import Result
from gemm.kernels.parts.reduction import ClusterSum, store_fragment
from gemm.kernels.parts.scheduler import Tile
from gemm.kernels.parts.split_k import finished_fragments, own_tile
from tcgen05 import mma
from tcgen05.ptx import SharedMemory, TensorMapParameter, cluster, dependent_launch, loop, threads, tma


@cute.kernel
def sm100_split_k_gemm(
    cfg: cutlass.Constexpr[Sm100SplitKConfig],
    a_map: TensorMapParameter,
    b_map: TensorMapParameter,
    output: Output,
    shape: Shape,
) -> None:
    partials: Any = ClusterSum(SharedMemory(cfg.plan), cfg.fragments) if cutlass.const_expr(cfg.clustered) else None
    if cutlass.const_expr(cfg.clustered):
        partials.init(warp=0)
        cluster.sync()  # the inboxes are ready
    tile = own_tile(cfg, shape)

    with cfg.pipeline.start(prefetch=[a_map, b_map]):
        dependent_launch.wait_for_previous()
        dependent_launch.release_next()
        cfg.pipeline.run(  # the weights are read once, so L2 may drop them
            load=partial(load_operands, cfg, Operand(a_map), Operand(b_map), tile, tma.Eviction.FIRST),
            multiply=partial(multiply, cfg, tile),
            store=partial(store, cfg, tile, partials, Result(cfg.fusion, output, shape)),
        )


def multiply(cfg: Sm100SplitKConfig, tile: Tile) -> None:
    """MMA warp: sum this CTA's range of K."""
    with cfg.pipeline.rings["accumulator"].produce() as accumulator:
        for step in loop(0, tile.k_steps):
            with cfg.operands.consume() as stage:
                mma.ss(cfg.instruction, accumulator.sums, stage.a, stage.b, k=cfg.tile_k, accumulate=step > 0)


def store(cfg: Sm100SplitKConfig, tile: Tile, partials: ClusterSum | None, result: Result) -> None:
    """Epilogue warp: hand its 16 rows of partial sums round, and finish its share of this CTA's share of them."""
    warp = threads.warp_index()
    with cfg.pipeline.rings["accumulator"].consume() as accumulator:
        sums = tmem.load(tmem.for_warp(accumulator.sums, warp), "16x256b", cfg.tile_n // 8)
        tmem.wait_load()
    for down, across, totals in finished_fragments(cfg, sums, partials, warp):
        store_fragment(result, tile.row + down, tile.column + across, totals, swapped=True)
