"""The GEMM for consumer Blackwell (sm_120, sm_121), which has TMA but neither tcgen05 nor wgmma.

    TMA warp --operands and scales, in shared memory--> consumer warps: ldmatrix, mma.sync --> TMA store

It is persistent, so the ring refills while the consumers store a tile.
"""

from functools import partial

import cutlass
from cutlass import Uint32, cute

from gemm.kernels.configs import Output, Shape, Sm120Config
from gemm.kernels.mma_sync.warp_tile import WarpTile
from gemm.kernels.parts.epilogue import Epilogue
from gemm.kernels.parts.loader import Operand, load_operands, maps_in_use
from gemm.kernels.parts.output import Result
from gemm.kernels.parts.scheduler import PersistentTiles
from tcgen05.ptx import dependent_launch, loop


@cute.kernel
def sm120_gemm(
    cfg: cutlass.Constexpr[Sm120Config], a: Operand, b: Operand, output: Output, shape: Shape, band: Uint32
) -> None:
    tiles, result = PersistentTiles(cfg, shape, band), Result(cfg.fusion, output, shape)
    with cfg.pipeline.start(prefetch=maps_in_use(cfg, a, b)):
        dependent_launch.wait_for_previous()
        dependent_launch.release_next()
        cfg.pipeline.run(load=partial(load, cfg, tiles, a, b), compute=partial(compute, cfg, tiles, result))


def load(cfg: Sm120Config, tiles: PersistentTiles, a: Operand, b: Operand) -> None:
    """TMA warp: keep the ring full."""
    for tile in tiles:
        load_operands(cfg, a, b, tile)


def compute(cfg: Sm120Config, tiles: PersistentTiles, result: Result) -> None:
    """Consumer warp: multiply and store its part of each tile."""
    epilogue, warp = Epilogue(cfg, result), cfg.store.role.warp_index()
    for tile in tiles:
        sums = WarpTile(cfg, warp)
        for _ in loop(0, tile.k_steps):
            with cfg.operands.consume() as stage:
                sums.multiply(stage)
        sums.store(epilogue, tile)
