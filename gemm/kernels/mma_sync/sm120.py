"""The GEMM for consumer Blackwell (sm_120, sm_121), which has TMA but neither tcgen05 nor wgmma.

    TMA warp --operands and scales, in shared memory--> consumer warps: ldmatrix, mma.sync --> TMA store

It is persistent, so the ring refills while the consumers store a tile.
"""

from functools import partial

import cutlass
from cutlass import Uint32, cute

from gemm.kernels.configs import Output, Shape, Sm120Config
from gemm.kernels.mma_sync.warp_tile import Fp8WarpTile, WarpTile
from gemm.kernels.parts.epilogue import Epilogue
from gemm.kernels.parts.factors import Scales, load_factors
from gemm.kernels.parts.groups import Tiles, make_tiles
from gemm.kernels.parts.loader import Gate, Operand, load_operands, maps_in_use
from gemm.kernels.parts.output import Result
from tcgen05.ptx import dependent_launch, loop


@cute.kernel
def sm120_gemm(
    cfg: cutlass.Constexpr[Sm120Config],
    a: Operand,
    b: Operand,
    output: Output,
    shape: Shape,
    band: Uint32,
    gate: Gate,
    scales: Scales,
) -> None:
    tiles, result = make_tiles(cfg, shape, band), Result(cfg.fusion, output, shape)
    with cfg.pipeline.start(prefetch=maps_in_use(cfg, a, b, gate)):
        dependent_launch.wait_for_previous()
        dependent_launch.release_next()
        cfg.run(
            load=partial(load, cfg, tiles, a, b, gate),
            scale=partial(scale, cfg, tiles, shape, scales),
            compute=partial(compute, cfg, tiles, result),
        )


def load(cfg: Sm120Config, tiles: Tiles, a: Operand, b: Operand, gate: Gate) -> None:
    """TMA warp: keep the ring full."""
    for tile in tiles:
        load_operands(cfg, a, b, tile, gate=gate)


def scale(cfg: Sm120Config, tiles: Tiles, shape: Shape, scales: Scales) -> None:
    """Scale warp: keep the ring of FP8's scales full."""
    for tile in tiles:
        load_factors(cfg, scales, shape, tile)


def compute(cfg: Sm120Config, tiles: Tiles, result: Result) -> None:
    """Consumer warp: multiply and store its part of each tile."""
    epilogue, warp = Epilogue(cfg, result), cfg.store.role.warp_index()
    for tile in tiles:
        sums = (Fp8WarpTile if cfg.fp8 else WarpTile)(cfg, warp)
        for _ in loop(0, tile.k_steps):
            with cfg.operands.consume() as stage:
                sums.multiply(stage)
        sums.store(epilogue, tile)
    epilogue.close(tiles, warp)
