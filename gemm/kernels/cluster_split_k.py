"""The Hopper GEMM for results with too few tiles to fill the GPU: a cluster shares one tile and splits K.

The grid is (splits, tiles across, tiles down), with clusters along x. With `cfg.swapped`, the kernel computes the
transposed result, so that a handful of rows become wgmma's N, which can be as small as 8, rather than its M of 64.
"""

from collections.abc import Iterable
from typing import Any

import cutlass
from cutlass import Uint32, cute

from descriptors.integers import ceil_div
from gemm.kernels.configs import ClusterSplitKConfig
from gemm.kernels.edges import slide_inside, unless_repeated
from gemm.kernels.hopper import multiply
from gemm.kernels.output import Output, Result
from gemm.kernels.reduction import ClusterSum, store_fragment
from gemm.kernels.ring import Ring
from gemm.kernels.scheduler import Shape, Tile
from tcgen05.ptx import SharedMemory, TensorMapParameter, cluster, dependent_launch, loop, threads, tma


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

    steps, rank, splits = ceil_div(shape.k, cfg.tile_k), threads.block_index(0), threads.block_count(0)
    first_step, last_step = steps * rank // splits, steps * (rank + 1) // splits
    down, across = threads.block_index(2), threads.block_index(1)
    if cutlass.const_expr(cfg.swapped):
        down, across = across, down
    tile = Tile(Uint32(0), down * cfg.tile_m, across * cfg.tile_n, last_step - first_step)

    threads.sync()
    if cutlass.const_expr(cfg.clustered):
        cluster.arrive(relaxed=True)  # the inboxes are ready; nobody waits for that until there is something to send
    dependent_launch.wait_for_previous()  # the next kernel is not released early: its CTAs would crowd onto a few SMs
    if warp == cfg.consumer_warps:
        load_operands(cfg, operands, tile, shape, first_step, a_map, b_map)
    else:
        compute_tile(cfg, operands, tile, partials, Result(cfg.fusion, output, shape), warp)


def load_operands(
    cfg: ClusterSplitKConfig, operands: Ring, tile: Tile, shape: Shape, first_step: Uint32, a_map: Any, b_map: Any
) -> None:
    """Producer warp: stream this CTA's range of K through the ring. The weights are read once, so L2 may drop them."""
    once = tma.Eviction.FIRST
    row, column = _corner(cfg, tile, shape)
    for step in loop(first_step, first_step + tile.k_steps):
        stage, k = operands.acquire(), step * cfg.tile_k
        stage.full.arrive_expecting(cfg.stage_bytes)
        tma.load_tile(stage.a, a_map, (tile.batch, row, k), stage.full, eviction=once if cfg.swapped else None)
        tma.load_tile(stage.b, b_map, (tile.batch, column, k), stage.full, eviction=None if cfg.swapped else once)
    if cfg.clustered:
        cluster.wait()


def compute_tile(
    cfg: ClusterSplitKConfig, operands: Ring, tile: Tile, partials: ClusterSum | None, result: Result, warp: Uint32
) -> None:
    """Consumer warpgroup: multiply, hand the partial sums round, and finish this CTA's share of them."""
    sums = multiply(cfg, operands, warp // 4, tile.k_steps)
    across = cfg.tile_n // 8
    fragments: Iterable[Any] = [(warp * across + index, sums[4 * index : 4 * index + 4]) for index in range(across)]
    if partials is not None:
        cluster.wait()
        for fragment, values in fragments:
            partials.send(fragment, values)
        fragments = partials.totals(warp, cfg.consumer_warps)
    (top, left), (rows, columns) = _corner(cfg, tile, result.shape), _extents(cfg, result.shape)
    for fragment, totals in fragments:
        row = unless_repeated(top + fragment // across * 16, tile.row, rows)
        column = unless_repeated(left + fragment % across * 8, tile.column, columns)
        store_fragment(result, row, column, totals, cfg.swapped, cfg.paired)


def _extents(cfg: ClusterSplitKConfig, shape: Shape) -> tuple[Uint32, Uint32]:
    return (shape.n, shape.m) if cfg.swapped else (shape.m, shape.n)


def _corner(cfg: ClusterSplitKConfig, tile: Tile, shape: Shape) -> tuple[Uint32, Uint32]:
    """The first row and column that are computed for the tile."""
    rows, columns = _extents(cfg, shape)
    return slide_inside(tile.row, cfg.tile_m, rows, 16), slide_inside(tile.column, cfg.tile_n, columns, 8)
