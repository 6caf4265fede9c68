"""The Hopper GEMM for results with too few tiles to fill the GPU: a cluster shares one tile and splits K.

With `cfg.swapped`, the kernel computes the transposed result, so that a handful of rows become wgmma's N, which can
be as small as 8, rather than its M of 64.
"""

from typing import Any

import cutlass
from cutlass import Uint32, cute

from gemm.kernels.configs import ClusterSplitKConfig
from gemm.kernels.parts.output import Output, Result
from gemm.kernels.parts.reduction import ClusterSum, store_fragment
from gemm.kernels.parts.ring import Ring
from gemm.kernels.parts.scheduler import Shape, Tile
from gemm.kernels.parts.split_k import finished_fragments, load_operands, own_tile
from gemm.kernels.sm90.edges import slid_inside, unless_repeated
from gemm.kernels.sm90.persistent import multiply
from tcgen05.ptx import SharedMemory, TensorMapParameter, cluster, dependent_launch, threads, tma


@cute.kernel
def cluster_split_k_gemm(
    cfg: cutlass.Constexpr[ClusterSplitKConfig],
    a_map: TensorMapParameter,
    b_map: TensorMapParameter,
    output: Output,
    shape: Shape,
) -> None:
    shared = SharedMemory(cfg.plan)
    operands = Ring(shared, "operands")
    partials: Any = ClusterSum(shared, cfg.fragments) if cutlass.const_expr(cfg.clustered) else None
    warp = threads.warp_index()
    if warp == cfg.consumer_warps:
        tma.prefetch_map(a_map)
        tma.prefetch_map(b_map)
        operands.init(consumers=cfg.consumer_warps)
        if cutlass.const_expr(cfg.clustered):
            partials.init()

    tile, first_step = own_tile(cfg, shape)
    computed = slid_inside(tile, cfg, shape.seen_by(cfg), 8)

    threads.sync()
    if cutlass.const_expr(cfg.clustered):
        cluster.arrive(relaxed=True)  # the inboxes are ready; nobody waits for that until there is something to send
    dependent_launch.wait_for_previous()  # the next kernel is not released early: its CTAs would crowd onto a few SMs
    if warp == cfg.consumer_warps:
        load_operands(cfg, operands, computed, first_step, a_map, b_map)
        if cutlass.const_expr(cfg.clustered):
            cluster.wait()
    else:
        compute_tile(cfg, operands, tile, computed, partials, Result(cfg.fusion, output, shape), warp)


def compute_tile(
    cfg: ClusterSplitKConfig,
    operands: Ring,
    tile: Tile,
    computed: Tile,
    partials: ClusterSum | None,
    result: Result,
    warp: Uint32,
) -> None:
    """Consumer warpgroup: multiply, hand the partial sums round, and finish this CTA's share of them."""
    sums, shape = multiply(cfg, operands, warp // 4, tile.k_steps), result.shape.seen_by(cfg)
    if cfg.clustered:
        cluster.wait()
    for down, across, totals in finished_fragments(cfg, sums, partials, warp):
        row = unless_repeated(computed.row + down, tile.row, shape.m)
        column = unless_repeated(computed.column + across, tile.column, shape.n)
        store_fragment(result, row, column, totals, cfg.swapped, cfg.paired)
