"""The reference Blackwell GEMM (sm_100a): persistent and warp-specialised.

    TMA warp --operands, in shared memory--> MMA warp --accumulators, in TMEM--> four epilogue warps --> TMA store

Each arrow is a `Ring`. There are two accumulators, so the tensor core starts a tile while the last one is still
being stored. Edges need no code here: TMA loads zeros beyond an operand, and stores nothing beyond the result.
"""

from typing import Any

import cutlass
from cutlass import Float32, Uint32, cute

import tcgen05
import tmem
from gemm.kernels.configs import BlackwellConfig
from gemm.kernels.parts.epilogue import Epilogue
from gemm.kernels.parts.output import Output, Result
from gemm.kernels.parts.ring import Ring, Stage
from gemm.kernels.parts.scheduler import PersistentTiles, Shape
from tcgen05 import mma
from tcgen05.ptx import Mbarrier, SharedMemory, TensorMapParameter, dependent_launch, loop, threads, tma

TMA_WARP, MMA_WARP = 4, 5  # after the epilogue warps


@cute.kernel
def blackwell_gemm(
    cfg: cutlass.Constexpr[BlackwellConfig],
    a_map: TensorMapParameter,
    b_map: TensorMapParameter,
    output: Output,
    shape: Shape,
    band: Uint32,
) -> None:
    shared = SharedMemory(cfg.plan)
    operands, accumulators = Ring(shared, "operands"), Ring(shared, "accumulators")
    tiles = PersistentTiles(cfg, shape, band)
    warp = threads.warp_index()

    if warp == TMA_WARP:
        tma.prefetch_map(a_map)
        tma.prefetch_map(b_map)
        operands.init(consumers=1)  # the MMA warp's commit
        accumulators.init(consumers=cfg.epilogue_warps)
        Mbarrier.fence_init()

    # Entering synchronises the CTA, which also publishes the barriers. Leaving waits for every warp, then frees.
    with tmem.allocation(shared.address("tmem_slot"), cfg.tmem_columns) as columns:
        dependent_launch.wait_for_previous()
        dependent_launch.release_next()
        if warp == TMA_WARP:
            load_operands(cfg, operands, tiles, a_map, b_map)
        elif warp == MMA_WARP:
            issue_mmas(cfg, operands, accumulators, tiles, columns)
        else:
            epilogue = Epilogue(cfg, shared, Result(cfg.fusion, output, shape), warp)
            store_tiles(cfg, accumulators, tiles, columns, epilogue, warp)


def load_operands(cfg: BlackwellConfig, operands: Ring, tiles: PersistentTiles, a_map: Any, b_map: Any) -> None:
    """TMA warp: fill each empty stage with the next slice along K of the tile's rows of A and B."""
    for tile in tiles:
        for step in loop(0, tile.k_steps):
            stage, k = operands.acquire(), step * cfg.tile_k
            stage.full.arrive_expecting(cfg.stage_bytes)
            tma.load_tile(stage.a, a_map, (tile.batch, tile.row, k), stage.full)
            tma.load_tile(stage.b, b_map, (tile.batch, tile.column, k), stage.full)


def issue_mmas(
    cfg: BlackwellConfig, operands: Ring, accumulators: Ring, tiles: PersistentTiles, columns: Uint32
) -> None:
    """MMA warp: multiply each full operand stage into the tile's accumulator."""
    for tile in tiles:
        accumulator = accumulators.acquire()
        address = tmem_address(cfg, columns, accumulator)
        for step in loop(0, tile.k_steps):
            stage = operands.wait_full()
            tcgen05.fence_after_thread_sync()  # orders the MMAs after both waits
            mma.ss(cfg.instruction, address, stage.a, stage.b, k=cfg.tile_k, accumulate=step > 0)
            mma.commit(stage.empty)  # frees the stage once the MMAs have read it
        mma.commit(accumulator.full)  # wakes the epilogue once they have all finished


def store_tiles(
    cfg: BlackwellConfig, accumulators: Ring, tiles: PersistentTiles, columns: Uint32, epilogue: Epilogue, warp: Uint32
) -> None:
    """Epilogue warp: move its 32 rows of each finished accumulator through registers to the result."""
    for tile in tiles:
        bias = epilogue.load_bias(tile.column)
        accumulator = accumulators.wait_full()
        tcgen05.fence_after_thread_sync()  # orders the loads after the MMAs that the wait saw finish
        for column, chunk_bias in zip(cfg.chunk_columns, bias, strict=True):
            for row in (warp * 32, warp * 32 + 16):
                address = tmem_address(cfg, columns, accumulator, row, column)
                sums = tmem.load(address, shape="16x256b", count=cfg.chunk_n // 8, dtype=Float32)
                tmem.wait_load()
                epilogue.store((tile.batch, tile.row + row, tile.column + column), sums, chunk_bias)
        tcgen05.fence_before_thread_sync()  # orders the loads before the MMAs that this arrival lets in
        accumulator.empty.arrive()
    epilogue.close()


def tmem_address(cfg: BlackwellConfig, columns: Uint32, accumulator: Stage, row: Any = 0, column: int = 0) -> Uint32:
    """Row r of a tile lies in TMEM lane r, and the accumulators lie side by side."""
    return columns + tmem.address(lane=row, column=accumulator.index * cfg.tile_n + column)
