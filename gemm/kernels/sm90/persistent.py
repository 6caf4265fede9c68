"""The persistent Hopper GEMM (sm_90a).

    producer warp --operands, in shared memory--> consumer warpgroups: wgmma into registers --> TMA store

Each consumer owns 64 rows of the tile. The CTAs of a cluster work on neighbouring tiles, and each loads only its
share of the operands that they have in common and multicasts it to the others.
"""

from collections.abc import Callable
from typing import Any

import cutlass
from cutlass import Float32, Int32, Uint32, Uint64, cute

from gemm.kernels.configs import ClusterSplitKConfig, HopperConfig
from gemm.kernels.configs.base import CHUNK_ROWS
from gemm.kernels.parts.epilogue import Epilogue, make_epilogue
from gemm.kernels.parts.loader import Loader, Operand
from gemm.kernels.parts.output import Output, Result
from gemm.kernels.parts.ring import Ring, Stage
from gemm.kernels.parts.scheduler import PersistentTiles, Shape
from gemm.kernels.sm90.backlog import Backlog
from gemm.kernels.sm90.edges import slid_inside
from tcgen05.ptx import (
    Mbarrier,
    SharedMemory,
    TensorMapParameter,
    Variable,
    cluster,
    dependent_launch,
    loop,
    threads,
    tma,
    wgmma,
)


@cute.kernel
def hopper_gemm(
    cfg: cutlass.Constexpr[HopperConfig],
    a_map: TensorMapParameter,
    b_map: TensorMapParameter,
    output: Output,
    shape: Shape,
    band: Uint32,
    streamed: Uint32,
) -> None:
    shared, loader = SharedMemory(cfg.plan), Loader(cfg, Operand(a_map, None), Operand(b_map, None))
    result, shape = Result(cfg.fusion, output, shape), shape.seen_by(cfg)
    operands, tiles = Ring(shared, "operands"), PersistentTiles(cfg, shape, band)
    warp = threads.warp_index()

    if warp == cfg.consumer_warps:
        loader.prefetch_maps()
        # A stage may be refilled only when every CTA that the multicast reaches has finished with it.
        operands.init(consumers=cfg.consumer_warps * cfg.cluster_size)
        Mbarrier.fence_init()
    if cutlass.const_expr(cfg.cluster_size > 1):
        cluster.sync(relaxed=True)
    threads.sync()
    dependent_launch.wait_for_previous()

    if warp >= cfg.consumer_warps:
        if cutlass.const_expr(cfg.moves_registers):
            threads.shrink_registers(cfg.PRODUCER_REGISTERS)
        if warp == cfg.consumer_warps:
            load_operands(cfg, operands, tiles, shape, loader, streamed)
    else:
        if cutlass.const_expr(cfg.moves_registers):
            threads.grow_registers(cfg.consumer_registers)
        compute_tiles(cfg, operands, tiles, shape, make_epilogue(cfg, shared, result, warp), warp)


def load_operands(
    cfg: HopperConfig, operands: Ring, tiles: PersistentTiles, shape: Shape, loader: Loader, streamed: Uint32
) -> None:
    """Producer warp: keep the ring full. Streamed weights are not needed twice, so L2 may drop them first."""
    eviction = cutlass.select_(streamed > 0, Uint64(+tma.Eviction.FIRST), Uint64(+tma.Eviction.NORMAL))
    for tile in tiles:
        computed = slid_inside(tile, cfg, shape, cfg.chunk_n)
        for step in loop(0, tile.k_steps):
            loader.fill(operands.acquire(), computed, step, eviction)
    if cfg.cluster_size > 1:
        operands.drain()  # other CTAs still arrive on these barriers, so this one must outlive that


def compute_tiles(
    cfg: HopperConfig, operands: Ring, tiles: PersistentTiles, shape: Shape, epilogue: Epilogue, warp: Uint32
) -> None:
    """Consumer warpgroup: multiply each tile, and store the end of the one before it meanwhile."""
    backlog = Backlog(cfg, epilogue, shape)
    for tile in tiles:
        computed = slid_inside(tile, cfg, shape, cfg.chunk_n)
        bias = epilogue.load_bias(computed.column)
        sums = multiply(cfg, operands, warp // 4, tile.k_steps, meanwhile=backlog.store_one)
        backlog.add(tile, computed.row + warp * CHUNK_ROWS, computed.column, sums, bias)
    dependent_launch.release_next()  # any sooner, and the next kernel's CTAs would land on the SMs out of order
    backlog.flush()
    epilogue.close()


def multiply(
    cfg: HopperConfig | ClusterSplitKConfig,
    operands: Ring,
    consumer: Uint32,
    k_steps: Uint32,
    meanwhile: Callable[[], None] = lambda: None,
) -> list[Float32]:
    """Consumer warpgroup: sum the products of the next `k_steps` stages, for this consumer's 64 rows."""
    accumulator = wgmma.Accumulator(cfg.tile_n)
    previous = Variable(Uint32(0))
    # There is always a step. An assembler that cannot see that makes every wgmma wait for the one before.
    for step in loop(0, cutlass.max(Int32(k_steps), 1)):
        stage = operands.wait_full()
        a = stage.a.band(consumer, wgmma.M)
        wgmma.fence()
        for k in range(0, cfg.tile_k, wgmma.K):
            wgmma.ss(accumulator, a.slice(k=k), stage.b.slice(k=k), accumulate=k > 0 or step > 0)
        wgmma.commit()
        if cfg.takes_turns:
            meanwhile()
            wgmma.wait()
            _release(stage, cfg.cluster_size)
        else:
            wgmma.wait(pending=1)  # this step keeps the tensor cores busy; the one before has read its stage
            _release(operands.stage(previous.value), cfg.cluster_size, when=step > 0)
            previous.value = stage.index
            meanwhile()
    wgmma.wait(accumulator)
    if not cfg.takes_turns:
        _release(operands.stage(previous.value), cfg.cluster_size)
    return accumulator.values


def _release(stage: Stage, cluster_size: int, when: Any = True) -> None:
    if cluster_size == 1:
        stage.empty.arrive(when=when)
    else:
        for rank in range(cluster_size):
            stage.empty.arrive_at(rank, when=when)
