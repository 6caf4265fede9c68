"""A GEMM for one or two rows, without tensor cores: a warp streams a whole row of `b` and makes its dot products.

Nothing is shared and nothing is split, so it is the quickest to start and to finish. The grid is (column tiles,
row tiles), and CTAs loop over rows that a grid cannot count.
"""

import cutlass
from cutlass import Float32, Uint32, cute

from gemm.kernels.configs import DirectConfig, Output, Shape
from gemm.kernels.configs.base import VECTOR
from gemm.kernels.few_rows.rows import Row, Rows
from gemm.kernels.parts.output import Result
from tcgen05.ptx import Variable, convert, dependent_launch, loop, threads

_SPAN = 32 * VECTOR  # the k that a warp covers with one load a lane


@cute.kernel
def direct_gemm(cfg: cutlass.Constexpr[DirectConfig], a: Rows, b: Rows, output: Output, shape: Shape) -> None:
    column = threads.block_index(0) * cfg.warps + threads.warp_index()
    result = Result(cfg.fusion, output, shape)
    dependent_launch.wait_for_previous()
    bias, is_first = result.bias(column), threads.lane_index() == 0
    for row in loop(threads.block_index(1) * cfg.tile_m, shape.m, threads.block_count(1) * cfg.tile_m):
        for index, total in enumerate(dot_products(cfg, a, b, shape, row, column)):
            residual = result.residual(row + index, column, when=is_first)
            value = result.finish(total, bias, row + index, column, residual=residual)
            result.store(row + index, column, value, when=is_first)


def dot_products(cfg: DirectConfig, a: Rows, b: Rows, shape: Shape, row: Uint32, column: Uint32) -> list[Float32]:
    lane, stretch = threads.lane_index(), cfg.loads * _SPAN
    weights = Row(b, column, shape.n, shape.k, streamed=True)
    inputs = [Row(a, row + i, shape.m, shape.k, streamed=False) for i in range(cfg.tile_m)]
    sums = [Variable(Float32(0)) for _ in inputs]
    for start in loop(0, shape.k, stretch):
        k = start + lane * VECTOR
        loaded = [[source.load(k, ahead) for source in (weights, *inputs)] for ahead in range(0, stretch, _SPAN)]
        for vectors in loaded:
            weight, *values = (convert.unpack(cfg.dtype, vector) for vector in vectors)
            for total, value in zip(sums, values, strict=True):
                total.value = sum((x * w for x, w in zip(value, weight, strict=True)), total.value)
    return [_warp_sum(total.value) for total in sums]


def _warp_sum(value: Float32) -> Float32:
    for distance in (16, 8, 4, 2, 1):
        value += threads.shuffle(value, threads.lane_index() ^ distance)
    return value
