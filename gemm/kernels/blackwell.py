"""The reference Blackwell GEMM (sm_100a): persistent and warp-specialised.

    load --operands, in shared memory--> multiply --accumulators, in tensor memory--> store --> TMA store

Each name is a role and each arrow a `Ring`, as `BlackwellConfig` declares them. There are two accumulators, so the
tensor core starts a tile while the last one is still being stored. Edges need no code here: TMA loads zeros beyond an
operand, and stores nothing beyond the result.

This file uses public names only. To change it, copy it, and name the copy in the `KERNEL` of a `BlackwellConfig`.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import cutlass
from cutlass import BFloat16, Float16, Float32, Int32, Int64, Uint32, Uint64, cute

from gemm.kernels.configs import BlackwellConfig, Output, Shape
from tcgen05 import mma
from tcgen05.pipeline import in_bands
from tcgen05.ptx import TensorMapParameter, dependent_launch, loop, memory

BIAS_TYPES = {"f16": Float16, "bf16": BFloat16, "f32": Float32}

Corner = tuple[Uint32, Uint32, Uint32]
"""A tile's batch, and its first row and column there."""


@cute.kernel
def blackwell_gemm(
    cfg: cutlass.Constexpr[BlackwellConfig],
    a_map: TensorMapParameter,
    b_map: TensorMapParameter,
    output: Output,
    shape: Shape,
    band: Uint32,
) -> None:
    steps = cute.ceil_div(shape.k, cfg.tile_k)
    with cfg.pipeline.start(prefetch=[a_map, b_map]):
        dependent_launch.wait_for_previous()
        dependent_launch.release_next()
        cfg.pipeline.run(
            load=partial(load, cfg, own_tiles(cfg, shape, band), steps, a_map, b_map),
            multiply=partial(multiply, cfg, own_tiles(cfg, shape, band), steps),
            store=partial(store, cfg, own_tiles(cfg, shape, band), output, shape),
        )


def own_tiles(cfg: BlackwellConfig, shape: Shape, band: Uint32) -> Iterator[Corner]:
    """A run-time loop over this CTA's tiles. Every role goes through the same ones."""
    rows, columns = cute.ceil_div(shape.m, cfg.tile_m), cute.ceil_div(shape.n, cfg.tile_n)
    for index in cfg.tiles.indices(shape.batches * rows * columns):
        row, column = in_bands(index % (rows * columns), rows, columns, band, downwards=cfg.raster == "m")
        yield index // (rows * columns), row * cfg.tile_m, column * cfg.tile_n


def load(cfg: BlackwellConfig, tiles: Iterable[Corner], steps: Uint32, a_map: Any, b_map: Any) -> None:
    """One warp: fill each free stage with the next slice along K of the tile's rows of A and B."""
    for batch, row, column in tiles:
        for step in loop(0, steps):
            with cfg.operands.produce() as stage:
                stage.load("a", a_map, (batch, row, step * cfg.tile_k))
                stage.load("b", b_map, (batch, column, step * cfg.tile_k))


def multiply(cfg: BlackwellConfig, tiles: Iterable[Corner], steps: Uint32) -> None:
    """One warp: multiply each full stage into the tile's accumulator. Each is handed on when its MMAs complete."""
    for _ in tiles:
        with cfg.accumulators.produce() as accumulator:
            sums = accumulator.sums
            for step in loop(0, steps):
                with cfg.operands.consume() as stage:
                    mma.ss(cfg.instruction, sums, stage.a, stage.b, k=cfg.tile_k, accumulate=step > 0)


def store(cfg: BlackwellConfig, tiles: Iterable[Corner], output: Output, shape: Shape) -> None:
    """Four warps: each moves its 32 rows of a finished accumulator through `finish` to the result."""
    function = partial(finish, cfg, output, shape)
    for batch, row, column in tiles:
        target = output.tensor_map if cfg.tma_store else output.matrix(shape, batch)
        corner = (batch, row, column) if cfg.tma_store else (row, column)
        with cfg.accumulators.consume() as accumulator:
            cfg.store.from_tensor_memory(cfg.instruction, accumulator.sums, target, corner, function)


def finish(cfg: BlackwellConfig, output: Output, shape: Shape, total: Float32, row: Int32, column: Int32) -> Float32:
    """One element of the result: activation(alpha * total + bias)."""
    if cfg.fusion.scaled:
        total = total * output.alpha
    if cfg.fusion.bias:
        address = memory.global_address(output.bias) + Uint64(Int64(column) * output.bias_stride)
        total = total + Float32(memory.load_global(address, BIAS_TYPES[cfg.fusion.bias], when=column < shape.n)[0])
    return cfg.fusion.activate(total)
