"""The Hopper GEMM for results with too few tiles to fill the GPU: a cluster shares one tile and splits K.

With `cfg.swapped`, the kernel computes the transposed result, so that a handful of rows become wgmma's N, which can
be as small as 8, rather than its M of 64.
"""

from functools import partial
from itertools import chain

import cutlass
from cutlass import cute

from gemm.kernels.configs import ClusterSplitKConfig, Output, Shape
from gemm.kernels.parts.loader import Gate, Operand, load_operands, maps_in_use
from gemm.kernels.parts.output import Result
from gemm.kernels.parts.reduction import ClusterSum, store_fragment
from gemm.kernels.parts.scheduler import Tile
from gemm.kernels.parts.split_k import finished_fragments, own_tile
from gemm.kernels.sm90.consumer import multiply
from gemm.kernels.sm90.edges import slid_inside, unless_repeated
from tcgen05.ptx import SharedMemory, TensorMapParameter, cluster, dependent_launch, threads, tma


@cute.kernel
def cluster_split_k_gemm(
    cfg: cutlass.Constexpr[ClusterSplitKConfig],
    a_map: TensorMapParameter,
    b_map: TensorMapParameter,
    output: Output,
    shape: Shape,
    gate: Gate,
) -> None:
    a, b, partials = Operand(a_map), Operand(b_map), None
    if cutlass.const_expr(cfg.clustered):
        partials = ClusterSum(SharedMemory(cfg.plan), cfg.fragments, cfg.fusion.products)
        partials.init(warp=cfg.consumer_warps)
    tile = own_tile(cfg, shape)
    computed = slid_inside(tile, cfg, shape.seen_by(cfg), 8)

    with cfg.pipeline.start(prefetch=maps_in_use(cfg, a, b, gate)):
        if cutlass.const_expr(cfg.clustered):
            cluster.arrive(relaxed=True)  # the inboxes are ready; nobody waits for that until it has something to send
        dependent_launch.wait_for_previous()  # the next kernel is not released early: it would crowd onto a few SMs
        cfg.pipeline.run(
            load=partial(load, cfg, a, b, gate, computed),
            compute=partial(compute, cfg, tile, computed, partials, Result(cfg.fusion, output, shape)),
        )


def load(cfg: ClusterSplitKConfig, a: Operand, b: Operand, gate: Gate, computed: Tile) -> None:
    """Producer warp: stream this CTA's range of K through the ring. The weights are read once, so L2 may drop them."""
    load_operands(cfg, a, b, computed, tma.Eviction.FIRST, gate)
    if cfg.clustered:
        cluster.wait()


def compute(cfg: ClusterSplitKConfig, tile: Tile, computed: Tile, partials: ClusterSum | None, result: Result) -> None:
    """Consumer warpgroup: multiply, hand the partial sums round, and finish this CTA's share of them."""
    warp = threads.warp_index()
    sums, shape = [*chain(*multiply(cfg, warp // 4, tile))], result.shape.seen_by(cfg)
    if cfg.clustered:
        cluster.wait()
    for down, across, totals in finished_fragments(cfg, sums, partials, warp):
        row = unless_repeated(computed.row + down, tile.row, shape.m)
        column = unless_repeated(computed.column + across, tile.column, shape.n)
        store_fragment(result, row, column, totals, cfg.swapped, cfg.paired)
