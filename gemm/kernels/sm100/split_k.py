"""The Blackwell GEMM for a few rows: a cluster shares one tile of the transposed result, and splits K.

The weights are the MMA's A, so the rows become its N, which can be as small as 8.
"""

from typing import Any

import cutlass
from cutlass import Uint32, cute

import tcgen05
import tmem
from gemm.kernels.configs import Sm100SplitKConfig
from gemm.kernels.parts.output import Output, Result
from gemm.kernels.parts.reduction import ClusterSum, store_fragment
from gemm.kernels.parts.ring import Ring
from gemm.kernels.parts.scheduler import Shape, Tile
from gemm.kernels.parts.split_k import finished_fragments, load_operands, own_tile
from tcgen05 import mma
from tcgen05.ptx import Mbarrier, SharedMemory, TensorMapParameter, cluster, dependent_launch, loop, threads, tma

TMA_WARP, MMA_WARP = 4, 5  # after the epilogue warps


@cute.kernel
def sm100_split_k_gemm(
    cfg: cutlass.Constexpr[Sm100SplitKConfig],
    a_map: TensorMapParameter,
    b_map: TensorMapParameter,
    output: Output,
    shape: Shape,
) -> None:
    shared, warp = SharedMemory(cfg.plan), threads.warp_index()
    operands, finished = Ring(shared, "operands"), shared.barrier("finished")
    partials: Any = ClusterSum(shared, cfg.fragments) if cutlass.const_expr(cfg.clustered) else None
    if warp == TMA_WARP:
        tma.prefetch_map(a_map)
        tma.prefetch_map(b_map)
        operands.init(consumers=1)
        finished.init(1)
        if cutlass.const_expr(cfg.clustered):
            partials.init()
        Mbarrier.fence_init()
    if cutlass.const_expr(cfg.clustered):
        cluster.sync()  # the inboxes are ready

    tile, first_step = own_tile(cfg, shape)

    with tmem.allocation(shared.address("tmem_slot"), tmem.allocation_size(cfg.tile_n)) as accumulator:
        dependent_launch.wait_for_previous()
        dependent_launch.release_next()
        if warp == TMA_WARP:
            load_operands(cfg, operands, tile, first_step, a_map, b_map)
        elif warp == MMA_WARP:
            issue_mmas(cfg, operands, tile, accumulator, finished)
        else:
            finished.wait(0)
            store_tile(cfg, tile, accumulator, partials, Result(cfg.fusion, output, shape), warp)


def issue_mmas(cfg: Sm100SplitKConfig, operands: Ring, tile: Tile, accumulator: Uint32, finished: Mbarrier) -> None:
    """MMA warp: sum this CTA's range of K."""
    for step in loop(0, tile.k_steps):
        stage = operands.wait_full()
        tcgen05.fence_after_thread_sync()  # orders the MMAs after the wait
        mma.ss(cfg.instruction, accumulator, stage.a, stage.b, k=cfg.tile_k, accumulate=step > 0)
        mma.commit(stage.empty)
    mma.commit(finished)


def store_tile(
    cfg: Sm100SplitKConfig, tile: Tile, accumulator: Uint32, partials: ClusterSum | None, result: Result, warp: Uint32
) -> None:
    """Epilogue warp: hand its 16 rows of partial sums round, and finish its share of this CTA's share of them."""
    tcgen05.fence_after_thread_sync()  # orders the load after the MMAs that the wait saw finish
    sums = tmem.load(tmem.for_warp(accumulator, warp), "16x256b", cfg.tile_n // 8)
    tmem.wait_load()
    for down, across, totals in finished_fragments(cfg, sums, partials, warp):
        store_fragment(result, tile.row + down, tile.column + across, totals, swapped=True)
