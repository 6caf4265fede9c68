"""The persistent Hopper GEMM (sm_90a).

    producer warp --operands, in shared memory--> consumer warpgroups: wgmma into registers --> TMA store

Each consumer owns 64 or 128 rows of the tile. The CTAs of a cluster work on neighbouring tiles, and each loads only its
share of the operands that they have in common and multicasts it to the others. FP8 adds a warp that loads scales.
"""

from functools import partial

import cutlass
from cutlass import Uint32, Uint64, cute

from gemm.kernels.configs import HopperConfig, Output, Shape
from gemm.kernels.parts.epilogue import make_epilogue
from gemm.kernels.parts.factors import Scales, load_factors
from gemm.kernels.parts.groups import Tiles, make_tiles
from gemm.kernels.parts.loader import Gate, Operand, load_operands, maps_in_use
from gemm.kernels.parts.output import Result
from gemm.kernels.sm90.backlog import Backlog
from gemm.kernels.sm90.consumer import multiply
from gemm.kernels.sm90.edges import slid_inside
from gemm.kernels.sm90.promotion import Promotion
from tcgen05.pipeline.tile_store import CHUNK_ROWS
from tcgen05.ptx import TensorMapParameter, dependent_launch, tma


@cute.kernel
def hopper_gemm(
    cfg: cutlass.Constexpr[HopperConfig],
    a_map: TensorMapParameter,
    b_map: TensorMapParameter,
    output: Output,
    shape: Shape,
    band: Uint32,
    gate: Gate,
    scales: Scales,
    streamed: Uint32,
) -> None:
    result, shape = Result(cfg.fusion, output, shape), shape.seen_by(cfg)
    tiles, a, b = make_tiles(cfg, shape, band), Operand(a_map), Operand(b_map)
    with cfg.pipeline.start(prefetch=maps_in_use(cfg, a, b, gate)):
        dependent_launch.wait_for_previous()
        cfg.run(
            load=partial(load, cfg, tiles, shape, a, b, gate, streamed),
            scale=partial(scale, cfg, tiles, shape, scales),
            compute=partial(compute, cfg, tiles, shape, result),
        )


def load(cfg: HopperConfig, tiles: Tiles, shape: Shape, a: Operand, b: Operand, gate: Gate, streamed: Uint32) -> None:
    """Producer warp: keep the ring full. Streamed weights are not needed twice, so L2 may drop them first."""
    eviction = cutlass.select_(streamed > 0, Uint64(+tma.Eviction.FIRST), Uint64(+tma.Eviction.NORMAL))
    for tile in tiles:
        load_operands(cfg, a, b, slid_inside(tile, cfg, shape, cfg.column_step), eviction, gate)


def scale(cfg: HopperConfig, tiles: Tiles, shape: Shape, scales: Scales) -> None:
    """Scale warp: keep the ring of FP8's scales full."""
    for tile in tiles:
        load_factors(cfg, scales, shape, slid_inside(tile, cfg, shape, cfg.column_step))


def compute(cfg: HopperConfig, tiles: Tiles, shape: Shape, result: Result) -> None:
    """Consumer warpgroup: multiply each tile, and store the end of the one before it meanwhile."""
    epilogue, warp = make_epilogue(cfg, result), cfg.store.role.warp_index()
    backlog, promotion = Backlog(cfg, epilogue, shape), Promotion(cfg, warp) if cfg.fp8 else None
    for tile in tiles:
        computed = slid_inside(tile, cfg, shape, cfg.column_step)
        row, bias = computed.row + warp * CHUNK_ROWS, epilogue.load_bias(tile.batch, computed.column)
        epilogue.prefetch_residual(computed, row)
        if promotion:
            for first, slabs in promotion.multiply(computed, meanwhile=backlog.store_all):
                backlog.add(tile, row, computed.column, slabs, bias, first)
        else:
            slabs = multiply(cfg, warp // 4, computed, meanwhile=backlog.store_one)
            backlog.flush()
            backlog.add(tile, row, computed.column, slabs, bias)
    dependent_launch.release_next()  # any sooner, and the next kernel's CTAs would land on the SMs out of order
    if promotion:
        promotion.close()
    backlog.flush()
    epilogue.close(tiles, warp)
