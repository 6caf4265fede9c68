"""The GEMM for consumer Blackwell (sm_120, sm_121), which has TMA but neither tcgen05 nor wgmma.

    TMA warp --operands and scales, in shared memory--> consumer warps: ldmatrix, mma.sync --> TMA store

It is persistent, so the ring refills while the consumers store a tile.
"""

import cutlass
from cutlass import Uint32, cute

from gemm.kernels.configs import Sm120Config
from gemm.kernels.mma_sync.warp_tile import WarpTile
from gemm.kernels.parts.epilogue import Epilogue
from gemm.kernels.parts.loader import Loader, Operand
from gemm.kernels.parts.output import Output, Result
from gemm.kernels.parts.ring import Ring
from gemm.kernels.parts.scheduler import PersistentTiles, Shape
from tcgen05.ptx import Mbarrier, SharedMemory, dependent_launch, loop, threads, tma


@cute.kernel
def sm120_gemm(
    cfg: cutlass.Constexpr[Sm120Config], a: Operand, b: Operand, output: Output, shape: Shape, band: Uint32
) -> None:
    shared, loader = SharedMemory(cfg.plan), Loader(cfg, a, b)
    operands, tiles = Ring(shared, "operands"), PersistentTiles(cfg, shape, band)
    warp, consumers = threads.warp_index(), cfg.epilogue_warps

    if warp == consumers:
        loader.prefetch_maps()
        operands.init(consumers=consumers)
        Mbarrier.fence_init()
    threads.sync()
    dependent_launch.wait_for_previous()
    dependent_launch.release_next()

    if warp == consumers:
        load_operands(operands, tiles, loader)
    else:
        compute_tiles(cfg, operands, tiles, Epilogue(cfg, shared, Result(cfg.fusion, output, shape), warp), warp)


def load_operands(operands: Ring, tiles: PersistentTiles, loader: Loader) -> None:
    """TMA warp: keep the ring full."""
    for tile in tiles:
        for step in loop(0, tile.k_steps):
            loader.fill(operands.acquire(), tile, step)


def compute_tiles(cfg: Sm120Config, operands: Ring, tiles: PersistentTiles, epilogue: Epilogue, warp: Uint32) -> None:
    """Consumer warp: multiply and store its part of each tile."""
    for tile in tiles:
        sums = WarpTile(cfg, warp)
        for _ in loop(0, tile.k_steps):
            stage = operands.wait_full()
            sums.multiply(stage)
            tma.fence_shared_writes()  # orders this lane's reads before the copy that refills the stage
            threads.sync_warp()
            stage.empty.arrive()
        sums.store(epilogue, tile)
    epilogue.close()
