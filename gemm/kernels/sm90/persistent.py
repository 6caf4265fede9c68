"""The persistent Hopper GEMM (sm_90a).

    producer warp --operands, in shared memory--> consumer warpgroups: wgmma into registers --> TMA store

Each consumer owns 64 rows of the tile. The CTAs of a cluster work on neighbouring tiles, and each loads only its
share of the operands that they have in common and multicasts it to the others.
"""

from collections.abc import Callable
from functools import partial

import cutlass
from cutlass import Float32, Int32, Uint32, Uint64, cute

from gemm.kernels.configs import ClusterSplitKConfig, HopperConfig, Output, Shape
from gemm.kernels.parts.epilogue import make_epilogue
from gemm.kernels.parts.loader import Operand, load_operands
from gemm.kernels.parts.output import Result
from gemm.kernels.parts.scheduler import PersistentTiles
from gemm.kernels.sm90.backlog import Backlog
from gemm.kernels.sm90.edges import slid_inside
from tcgen05.pipeline.tile_store import CHUNK_ROWS
from tcgen05.ptx import TensorMapParameter, dependent_launch, loop, tma, wgmma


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
    result, shape = Result(cfg.fusion, output, shape), shape.seen_by(cfg)
    tiles = PersistentTiles(cfg, shape, band)
    with cfg.pipeline.start(prefetch=[a_map, b_map]):
        dependent_launch.wait_for_previous()
        cfg.pipeline.run(
            load=partial(load, cfg, tiles, shape, Operand(a_map), Operand(b_map), streamed),
            compute=partial(compute, cfg, tiles, shape, result),
        )


def load(cfg: HopperConfig, tiles: PersistentTiles, shape: Shape, a: Operand, b: Operand, streamed: Uint32) -> None:
    """Producer warp: keep the ring full. Streamed weights are not needed twice, so L2 may drop them first."""
    eviction = cutlass.select_(streamed > 0, Uint64(+tma.Eviction.FIRST), Uint64(+tma.Eviction.NORMAL))
    for tile in tiles:
        load_operands(cfg, a, b, slid_inside(tile, cfg, shape, cfg.chunk_n), eviction=eviction)


def compute(cfg: HopperConfig, tiles: PersistentTiles, shape: Shape, result: Result) -> None:
    """Consumer warpgroup: multiply each tile, and store the end of the one before it meanwhile."""
    epilogue, warp = make_epilogue(cfg, result), cfg.store.role.warp_index()
    backlog = Backlog(cfg, epilogue, shape)
    for tile in tiles:
        computed = slid_inside(tile, cfg, shape, cfg.chunk_n)
        bias = epilogue.load_bias(computed.column)
        sums = multiply(cfg, warp // 4, tile.k_steps, meanwhile=backlog.store_one)
        backlog.add(tile, computed.row + warp * CHUNK_ROWS, computed.column, sums, bias)
    dependent_launch.release_next()  # any sooner, and the next kernel's CTAs would land on the SMs out of order
    backlog.flush()


def multiply(
    cfg: HopperConfig | ClusterSplitKConfig,
    consumer: Uint32,
    k_steps: Uint32,
    meanwhile: Callable[[], None] = lambda: None,
) -> list[Float32]:
    """Consumer warpgroup: sum the products of the next `k_steps` stages, for this consumer's 64 rows."""
    accumulator = wgmma.Accumulator(cfg.tile_n)
    # There is always a step. An assembler that cannot see that makes every wgmma wait for the one before.
    for step in loop(0, cutlass.max(Int32(k_steps), 1)):
        stage = cfg.operands.consume()
        a = stage.a.band(consumer, wgmma.M)
        wgmma.fence()
        wgmma.ss(accumulator, a, stage.b, k=cfg.tile_k, accumulate=step > 0)
        wgmma.commit()
        if cfg.takes_turns:
            meanwhile()
            wgmma.wait()
            stage.release()
        else:
            wgmma.wait(pending=1)  # this step keeps the tensor cores busy; the one before has read its stage
            cfg.operands.consumed(ago=1).release(when=step > 0)
            meanwhile()
    wgmma.wait(accumulator)
    if not cfg.takes_turns:
        cfg.operands.consumed().release()
    return accumulator.values
