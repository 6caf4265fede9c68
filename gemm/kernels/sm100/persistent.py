"""The production GEMM for datacenter Blackwell (sm_100, sm_103, sm_110), plain or block-scaled.

                        scheduler warp --the cluster's next tiles--> every other warp
    TMA warp --operands, in shared memory--> MMA warp --accumulators, in TMEM--> four epilogue warps --> TMA store

The roles are the reference kernel's. In a CTA pair both CTAs load and store, and the leader multiplies for both.
Each option lives in the object that it changes: `Loader`, `StolenTiles`, `Accumulators`, `ScaleSlots`, the epilogue.
"""

from typing import Any

import cutlass
from cutlass import Uint32, Uint64, cute

import tcgen05
import tmem
from gemm.kernels.configs import Sm100Config
from gemm.kernels.parts.epilogue import Epilogue, make_epilogue
from gemm.kernels.parts.loader import Loader, Operand
from gemm.kernels.parts.output import Output, Result
from gemm.kernels.parts.ring import Ring
from gemm.kernels.parts.scheduler import PersistentTiles, Shape
from gemm.kernels.sm100.stolen_tiles import StolenTiles
from gemm.kernels.sm100.tensor_memory import Accumulators, ScaleSlots
from gemm.kernels.sm100.timestamps import Timestamps
from tcgen05 import mma
from tcgen05.ptx import Global, Mbarrier, SharedMemory, cluster, dependent_launch, loop, threads

TMA_WARP, MMA_WARP = 4, 5  # after the epilogue warps, and before the scheduler warp


@cute.kernel
def sm100_gemm(
    cfg: cutlass.Constexpr[Sm100Config],
    a: Operand,
    b: Operand,
    output: Output,
    shape: Shape,
    band: Uint32,
    records: Global[Uint64],
) -> None:
    shared, loader, warp = SharedMemory(cfg.plan), Loader(cfg, a, b), threads.warp_index()
    operands, accumulators, scales = Ring(shared, "operands"), Accumulators(cfg, shared), ScaleSlots(cfg, shared)
    tiles, stamps = tile_source(cfg, shared, shape, band), Timestamps(cfg, records, shape)

    if warp == TMA_WARP:
        loader.prefetch_maps()
        operands.init(consumers=cfg.issuers)  # multicast writes a stage in several CTAs, so all must have read it
        accumulators.init()
        scales.init()
        if cutlass.const_expr(cfg.dynamic):
            tiles.init()
        Mbarrier.fence_init()
    sync_unpaired_cluster(cfg)

    # Entering publishes the barriers. Leaving waits for every warp, of both CTAs in a pair, and only then frees.
    with tmem.allocation(shared.address("tmem_slot"), cfg.columns, cta_group=cfg.cta_group) as columns:
        dependent_launch.wait_for_previous()
        dependent_launch.release_next()
        if warp == TMA_WARP:
            load_operands(cfg, operands, tiles, loader, stamps)
        elif warp == MMA_WARP:
            if threads.block_index() % cfg.cta_group == 0:
                issue_mmas(cfg, operands, accumulators, scales, tiles, columns, stamps)
        elif warp < TMA_WARP:
            epilogue = make_epilogue(cfg, shared, Result(cfg.fusion, output, shape), warp)
            store_tiles(cfg, accumulators, tiles, columns, epilogue, warp, stamps)
        elif cutlass.const_expr(cfg.dynamic):
            tiles.schedule()
    sync_unpaired_cluster(cfg)  # no CTA exits while another may still arrive on its barriers


def load_operands(cfg: Sm100Config, operands: Ring, tiles: PersistentTiles, loader: Loader, stamps: Timestamps) -> None:
    """TMA warp: keep the ring full."""
    for tile in tiles:
        if isinstance(tiles, StolenTiles):
            tiles.want_next()
        stamps.mark(tile, "loads start")
        for step in loop(0, tile.k_steps):
            loader.fill(operands.acquire(), tile, step)
    if cfg.cluster_size > 1:
        operands.drain()  # a cluster barrier does not wait for commits that are on their way here


def issue_mmas(
    cfg: Sm100Config,
    operands: Ring,
    accumulators: Accumulators,
    scales: ScaleSlots,
    tiles: PersistentTiles,
    columns: Uint32,
    stamps: Timestamps,
) -> None:
    """The leader's MMA warp: multiply each full operand stage into the tile's accumulator."""
    whole_cluster = (1 << cfg.cluster_size) - 1 if cfg.cluster_size > 1 else None
    for tile in tiles:
        with accumulators.writing(columns) as accumulator:
            stamps.mark(tile, "accumulator is free")
            for step in loop(0, tile.k_steps):
                stage = operands.wait_full()
                tcgen05.fence_after_thread_sync()  # orders the MMAs after this wait and the accumulator's
                with scales.of(stage, columns) as scaling:
                    mma.ss(cfg.instruction, accumulator, stage.a, stage.b, k=cfg.tile_k, accumulate=step > 0, **scaling)
                mma.commit(stage.empty, cta_group=cfg.cta_group, multicast=whole_cluster)


def store_tiles(
    cfg: Sm100Config,
    accumulators: Accumulators,
    tiles: PersistentTiles,
    columns: Uint32,
    epilogue: Epilogue,
    warp: Uint32,
    stamps: Timestamps,
) -> None:
    """Epilogue warp: move its quarter of each accumulator's rows, a chunk at a time, to the result."""
    for tile in tiles:
        offsets = accumulators.reading_order()
        bias = epilogue.load_bias(tile.column, offsets)
        for index, slabs in enumerate(accumulators.read(columns, warp, offsets)):
            if index == 0:
                stamps.mark(tile, "epilogue starts", when=warp == 0)
            for row, sums in slabs:
                epilogue.store((tile.batch, tile.row + row, tile.column + offsets[index]), sums, bias[index])
        stamps.mark(tile, "epilogue ends", when=warp == 0)
    epilogue.close()


def tile_source(cfg: Sm100Config, shared: SharedMemory, shape: Shape, band: Uint32) -> Any:
    shape = shape.seen_by(cfg)
    return StolenTiles(cfg, shape, band, shared) if cfg.dynamic else PersistentTiles(cfg, shape, band)


def sync_unpaired_cluster(cfg: Sm100Config) -> None:
    """A pair's allocation has cluster barriers at both ends. Other clusters need their own."""
    if cfg.cluster_size > 1 and cfg.cta_group == 1:
        cluster.sync()
