"""The production GEMM for datacenter Blackwell (sm_100, sm_103, sm_110), with or without scales.

                        scheduler warp --the cluster's next tiles--> every other warp
    TMA warp --operands, in shared memory--> MMA warp --accumulators, in TMEM--> four epilogue warps --> TMA store

The roles are the reference kernel's. In a CTA pair both CTAs load and store, and the leader multiplies for both.
Each option lives in the part that it changes: the rings and the scheduler that `Sm100Config` declares, `Accumulators`,
`scales_of` and the epilogue.
"""

from functools import partial

import cutlass
from cutlass import Uint32, Uint64, cute

from gemm.kernels.configs import Output, Shape, Sm100Config
from gemm.kernels.parts.epilogue import make_epilogue
from gemm.kernels.parts.factors import Scales, load_factors
from gemm.kernels.parts.groups import Tiles, make_tiles
from gemm.kernels.parts.loader import Gate, Operand, load_operands, maps_in_use
from gemm.kernels.parts.output import Result
from gemm.kernels.sm100.promotion import scaled_chunks
from gemm.kernels.sm100.tensor_memory import Accumulators, scales_of
from gemm.kernels.sm100.timestamps import Timestamps
from tcgen05 import mma
from tcgen05.ptx import Global, Variable, dependent_launch, loop


@cute.kernel
def sm100_gemm(
    cfg: cutlass.Constexpr[Sm100Config],
    a: Operand,
    b: Operand,
    output: Output,
    shape: Shape,
    band: Uint32,
    gate: Gate,
    scales: Scales,
    records: Global[Uint64],
) -> None:
    tiles, stamps = make_tiles(cfg, shape.seen_by(cfg), band), Timestamps(cfg, records, shape)
    with cfg.pipeline.start(prefetch=maps_in_use(cfg, a, b, gate)) as columns:
        dependent_launch.wait_for_previous()
        dependent_launch.release_next()
        accumulators = Accumulators(cfg, columns)
        cfg.run(
            load=partial(load, cfg, tiles, a, b, gate, stamps),
            scale=partial(scale, cfg, tiles, shape.seen_by(cfg), scales),
            multiply=partial(multiply, cfg, tiles, accumulators, stamps),
            store=partial(store, cfg, tiles, accumulators, Result(cfg.fusion, output, shape), stamps),
        )


def load(cfg: Sm100Config, tiles: Tiles, a: Operand, b: Operand, gate: Gate, stamps: Timestamps) -> None:
    """TMA warp: keep the ring full."""
    for tile in tiles:
        stamps.mark(tile, "loads start")
        load_operands(cfg, a, b, tile, gate=gate)


def scale(cfg: Sm100Config, tiles: Tiles, shape: Shape, scales: Scales) -> None:
    """Scale warp: keep the ring of FP8's scales full."""
    for tile in tiles:
        load_factors(cfg, scales, shape, tile)


def multiply(cfg: Sm100Config, tiles: Tiles, accumulators: Accumulators, stamps: Timestamps) -> None:
    """The leader's MMA warp: multiply each full operand stage into the tile's accumulator.

    Where FP8's scales change with every stage, each stage has an accumulator to itself.
    """
    for tile in tiles:
        for _ in loop(0, tile.k_steps) if cfg.scales_each_block else [0]:
            with accumulators.writing() as sums:
                stamps.mark(tile, "accumulator is free")
                adds = Variable(False)
                for _ in [0] if cfg.scales_each_block else loop(0, tile.k_steps):
                    with cfg.operands.consume() as stage, scales_of(cfg, stage) as scaling:
                        mma.ss(cfg.instruction, sums, stage.a, stage.b, k=cfg.tile_k, accumulate=adds.value, **scaling)
                    adds.value = True


def store(cfg: Sm100Config, tiles: Tiles, accumulators: Accumulators, result: Result, stamps: Timestamps) -> None:
    """Epilogue warp: move its quarter of each accumulator's rows, a chunk at a time, to the result."""
    epilogue, warp = make_epilogue(cfg, result), cfg.store.role.warp_index()
    for tile in tiles:
        offsets = accumulators.reading_order()
        bias = epilogue.load_bias(tile.batch, tile.column, offsets)
        chunks = scaled_chunks(cfg, accumulators, tile, warp) if cfg.fp8 else accumulators.read(warp, offsets)
        for index, slabs in enumerate(chunks):
            if index == 0:
                stamps.mark(tile, "epilogue starts", when=warp == 0)
            for row, sums in slabs:
                epilogue.store((tile.batch, tile.row + row, tile.column + offsets[index]), sums, bias[index], tile.rows)
        stamps.mark(tile, "epilogue ends", when=warp == 0)
    epilogue.close(tiles, warp)
