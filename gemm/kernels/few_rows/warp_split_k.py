"""A GEMM for a few rows by a small matrix, where latency is everything: no ring, no TMA, just loads and `mma.sync`.

A CTA computes 16 columns of the result, transposed. Its warps split K and meet in shared memory; with
`cfg.clustered`, the CTAs of a cluster split K further. The grid is (splits, column tiles, row tiles).
"""

import cutlass
from cutlass import Float32, Uint32, cute

from gemm.kernels.configs import Output, Shape, WarpSplitKConfig
from gemm.kernels.configs.base import VECTOR
from gemm.kernels.few_rows.rows import Row, Rows
from gemm.kernels.parts.output import Result
from gemm.kernels.parts.reduction import ClusterSum, store_fragment
from tcgen05.ptx import SharedMemory, Variable, cluster, dependent_launch, loop, memory, mma_sync, threads

_SPAN = 4 * VECTOR  # the k that four lanes cover with one load each


@cute.kernel
def warp_split_k_gemm(cfg: cutlass.Constexpr[WarpSplitKConfig], a: Rows, b: Rows, output: Output, shape: Shape) -> None:
    shared, warp = SharedMemory(cfg.plan), threads.warp_index()
    row, column = threads.block_index(2) * cfg.tile_m, threads.block_index(1) * cfg.TILE_N
    result = Result(cfg.fusion, output, shape)
    if cutlass.const_expr(cfg.clustered):
        partials = ClusterSum(shared, cfg.fragments)
        partials.init(warp=0)
        cluster.arrive(relaxed=True)
    dependent_launch.wait_for_previous()
    dependent_launch.release_next()

    sums = multiply(cfg, a, b, shape, row, column, threads.block_index(0) * cfg.warps + warp)
    for fragment in cutlass.range_constexpr(cfg.fragments):
        memory.store_shared(_place(cfg, shared, fragment, warp), sums[fragment])
    threads.sync()

    if cutlass.const_expr(cfg.clustered):
        cluster.wait()
        if warp < cfg.fragments:
            partials.send(warp, _sum_over_warps(cfg, shared, warp))
            for owned, totals in partials.totals(warp, cfg.fragments):
                store_fragment(result, column, row + owned * 8, totals, swapped=True)
    elif warp < cfg.fragments:
        store_fragment(result, column, row + warp * 8, _sum_over_warps(cfg, shared, warp), swapped=True)


def multiply(
    cfg: WarpSplitKConfig, a: Rows, b: Rows, shape: Shape, row: Uint32, column: Uint32, worker: Uint32
) -> list[list[Float32]]:
    """One warp's part of the sums: it takes every n-th stretch of K, with all of a stretch's loads in flight at once.

    A lane's eight neighbouring elements are not the k that `mma.sync` gives that lane. They need not be: both
    operands are permuted alike, and a dot product does not mind.
    """
    lane, stretch = threads.lane_index(), cfg.loads * _SPAN
    weights = [Row(b, column + lane // 4 + 8 * i, shape.n, shape.k, streamed=True) for i in range(2)]
    inputs = [Row(a, row + lane // 4 + 8 * i, shape.m, shape.k, streamed=False) for i in range(cfg.fragments)]
    sums = [[Variable(Float32(0)) for _ in range(4)] for _ in inputs]
    for start in loop(worker * stretch, shape.k, threads.block_count(0) * cfg.warps * stretch):
        k = start + lane % 4 * VECTOR
        loaded = [[source.load(k, ahead) for source in weights + inputs] for ahead in range(0, stretch, _SPAN)]
        for upper, lower, *vectors in loaded:
            for fragment, vector in zip(sums, vectors, strict=True):
                values = [total.value for total in fragment]
                for i in (0, 2):
                    tile = [upper[i], lower[i], upper[i + 1], lower[i + 1]]
                    values = mma_sync.m16n8k16(cfg.dtype, tile, vector[i : i + 2], values)
                for total, value in zip(fragment, values, strict=True):
                    total.value = value
    return [[total.value for total in fragment] for fragment in sums]


def _place(cfg: WarpSplitKConfig, shared: SharedMemory, fragment: Uint32, warp: Uint32) -> Uint32:
    return shared.address("partials", fragment * cfg.warps + warp) + threads.lane_index() * 16


def _sum_over_warps(cfg: WarpSplitKConfig, shared: SharedMemory, fragment: Uint32) -> list[Float32]:
    parts = [memory.load_shared(_place(cfg, shared, fragment, warp), Float32, 4) for warp in range(cfg.warps)]
    return [sum(values[1:], values[0]) for values in zip(*parts, strict=True)]
