"""FP8's float32 scales, which no MMA applies: a warp brings them to shared memory, and threads multiply sums by them.

They come through a ring of their own, whose stage has a tile's scales for 128 of K, or for all of K if they do not
change along it. Small asynchronous copies fill it, so the scales may have any strides.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cutlass
from cutlass import Float32, Int64, Uint32, Uint64

from descriptors.integers import ceil_div
from gemm.kernels.configs import Shape
from gemm.kernels.configs.parameters import Stack, when_gated
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.parts.output import fragment_corner
from gemm.kernels.parts.scheduler import Tile
from gemm.kernels.parts.strided import address
from gemm.problem.formats import FP8_BLOCK, FP8_FORMATS
from tcgen05.pipeline import Stage
from tcgen05.ptx import Out, cp_async, emit, loop, memory, only_if, threads
from tcgen05.ptx.parameters import When

_GateScales: Any = when_gated(Stack)


class _Scales(NamedTuple):
    """Of the kernel's two operands and of any gate, each as (batches, blocks down, blocks along K)."""

    a: Stack
    b: Stack
    gate: _GateScales


Scales: Any = When(lambda cfg: cfg.fp8, _Scales)


class _Copy(NamedTuple):
    """One scale that each lane copies into every stage."""

    item: str
    index: Uint32
    source: Uint64
    stride: Int64
    exists: Any


def load_factors(cfg: PersistentConfig, scales: _Scales, shape: Shape, tile: Tile) -> None:
    """Scale warp: fill the stages of one tile. `shape` is as the kernel sees it."""
    copies = [
        *_copies(cfg, "a", scales, tile.row, shape.m, tile),
        *_copies(cfg, "b", scales, tile.column, shape.n, tile),
    ]
    last_block = ceil_div(shape.k, FP8_BLOCK) - 1  # a deep stage may reach past K, where the sums are zero
    for block in loop(0, tile.k_steps * (cfg.tile_k // FP8_BLOCK)) if cfg.scales_each_block else [Uint32(0)]:
        with cfg.factors.produce() as stage:
            for item, index, source, stride, exists in copies:
                with only_if(exists):
                    place = source + Uint64(stride * Int64(cutlass.min(block, last_block)))
                    cp_async.copy(stage[item] + 4 * index, place, 4)
            cp_async.hold_until_done(stage.full)


def _copies(
    cfg: PersistentConfig, side: str, scales: _Scales, first: Uint32, extent: Uint32, tile: Tile
) -> Iterator[_Copy]:
    """Rows past the operand's edge take the scale of its last one. Their sums are never stored."""
    form, lane = FP8_FORMATS[cfg.formats[side == "b"]], threads.lane_index()
    arrays = [getattr(scales, side), *([scales.gate] if side == cfg.gated_side else [])]
    run, cover = (1, cfg.cover_m) if side == "a" else (cfg.factor_columns, cfg.cover_n)
    count = cover // run
    for half, array in enumerate(arrays):
        for start in range(0, count, 32):
            row = cutlass.min(first + (start + lane) * run, extent - 1)
            source = address(array, tile.batch, row // form.scale_rows, 0)
            stride = array.column_stride if form.depth else Int64(0)
            yield _Copy(side, half * count + start + lane, source, stride, start + 32 <= count or lane < count - start)


def factors_of(cfg: PersistentConfig, stage: Stage, row: Any, column: Any, width: int) -> Iterator[Float32]:
    """The factor of each of a lane's sums in the 16 rows by `width` columns at (`row`, `column`) of the tile."""
    (down, across), run = fragment_corner(), cfg.factor_columns
    by_row = [memory.load_shared(stage.a + 4 * (row + down + half), Float32)[0] for half in (0, 8)]
    products: list[Float32] = []
    for first in range(0, width, 8):
        if run == 1:
            by_column = memory.load_shared(stage.b + 4 * (column + first + across), Float32, 2)
            products = [of_row * of_column for of_row in by_row for of_column in by_column]
        elif first == 0 or ((column if isinstance(column, int) else 0) + first) % run == 0:
            (shared,) = memory.load_shared(stage.b + 4 * ((column + first) // run), Float32)
            products = [product for of_row in by_row for product in [of_row * shared] * 2]
        yield from products


def promoted(total: Float32, partial: Float32, factor: Float32 | None) -> Float32:
    """`total + partial * factor`, at this point of the program, so that the next MMA may reuse `partial`'s register."""
    if factor is None:
        return emit("add.rn.f32", Out(Float32), total, partial)
    return emit("fma.rn.f32", Out(Float32), partial, factor, total)


def scaled(partial: Float32, factor: Float32) -> Float32:
    """Rounded by itself. Left to the assembler, some tiles would fuse it with the bias, and get other bits."""
    return emit("mul.rn.f32", Out(Float32), partial, factor, pure=True)
