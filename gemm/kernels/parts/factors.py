"""FP8's float32 scales, which no MMA applies: a warp brings them to shared memory, and threads multiply sums by them.

A stage of `cfg.factors` has a tile's scales for a step along K, or for all of K if they do not change along it. Small
asynchronous copies fill it, so the scales may have any strides.
"""

import itertools
from collections.abc import Iterator, Sequence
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
    """What each lane copies into every stage."""

    index: Uint32
    source: Uint64
    stride: Int64
    exists: Any
    nbytes: int = 4
    valid: Any = None
    """How many of the bytes lie within the array, if not all."""


def load_factors(cfg: PersistentConfig, scales: _Scales, shape: Shape, tile: Tile) -> None:
    """Scale warp: fill the stages of one tile. `shape` is as the kernel sees it."""
    copies = [
        *_copies(cfg, "a", scales, tile.row, shape.m, tile),
        *_copies(cfg, "b", scales, tile.column, shape.n, tile),
    ]
    last_block = ceil_div(shape.k, FP8_BLOCK) - 1  # a deep stage may reach past K, where the sums are zero
    for step in loop(tile.first_step, tile.first_step + tile.k_steps) if cfg.scales_each_block else [Uint32(0)]:
        with cfg.factors.produce() as stage:
            for block, copy in itertools.product(range(cfg.factor_blocks), copies):
                with only_if(copy.exists):
                    along = Int64(cutlass.min(step * cfg.factor_blocks + block, last_block))
                    source = copy.source + Uint64(copy.stride * along)
                    cp_async.copy(_place(cfg, stage, block, copy.index), source, copy.nbytes, valid=copy.valid)


def _copies(
    cfg: PersistentConfig, side: str, scales: _Scales, first: Uint32, extent: Uint32, tile: Tile
) -> Iterator[_Copy]:
    """Rows past the operand's edge take zero, or the scale of its last one. Their sums are never stored.

    Each further copy in a step slows the consumers, so a lane takes four scales at once where they lie side by side.
    """
    form, lane = FP8_FORMATS[cfg.formats[side == "b"]], threads.lane_index()
    arrays = [getattr(scales, side), *([scales.gate] if side == cfg.gated_side else [])]
    before, cover = (0, cfg.cover_m) if side == "a" else (cfg.tile_m, cfg.cover_n)
    run = cfg.factor_rows if side == "a" else cfg.factor_columns
    count, in_fours = cover // run, False
    if side == "a" and form.in_strips and len(arrays) == 1 and count <= 128:
        row = first + 4 * lane
        source, stride = address(scales.a, tile.batch, row, 0), scales.a.column_stride
        in_fours = (scales.a.row_stride == 4) & ((source | Uint64(stride)) % 16 == 0)
        inside = cutlass.min(extent - cutlass.min(row, extent), 4)
        yield _Copy(4 * lane, source, stride, in_fours & (4 * lane < count), nbytes=16, valid=4 * inside)
    for (half, array), start in itertools.product(enumerate(arrays), range(0, count, 32)):
        row = cutlass.min(first + (start + lane) * run, extent - 1)
        source = address(array, tile.batch, row // form.scale_rows, 0)
        stride = array.column_stride if form.depth else Int64(0)
        exists = start + 32 <= count or lane < count - start
        index = before + half * count + start + lane
        yield _Copy(index, source, stride, exists if in_fours is False else ~in_fours & exists)


def row_scales(cfg: PersistentConfig, stage: Stage, row: Any, block: int = 0) -> list[Float32]:
    """Those of a lane's two rows, among the tile's 16 from `row` on."""
    if cfg.factor_rows > 1:
        return memory.load_shared(_place(cfg, stage, block, row // cfg.factor_rows), Float32) * 2
    down, _ = fragment_corner()
    return [memory.load_shared(_place(cfg, stage, block, row + down + half), Float32)[0] for half in (0, 8)]


def column_scales(cfg: PersistentConfig, stage: Stage, column: Any, width: int, block: int = 0) -> list[Float32]:
    """Those of a lane's columns, among the tile's `width` from `column` on: one for each run that shares a scale."""
    (_, across), run = fragment_corner(), cfg.factor_columns
    if run == 1:
        places = (_place(cfg, stage, block, cfg.tile_m + column + first + across) for first in range(0, width, 8))
        return [scale for place in places for scale in memory.load_shared(place, Float32, 2)]
    places = (_place(cfg, stage, block, cfg.tile_m + (column + first) // run) for first in range(0, width, run))
    return [memory.load_shared(place, Float32)[0] for place in places]


def products(of_rows: Sequence[Float32], of_columns: Sequence[Float32], width: int) -> list[Float32]:
    """The factor of each of a lane's sums in 16 rows by `width` columns, from `row_scales` and `column_scales`."""
    columns = width // 4
    return [
        of_rows[index // 2 % 2] * of_columns[(index // 4 * 2 + index % 2) * len(of_columns) // columns]
        for index in range(2 * columns)
    ]


def factors_of(cfg: PersistentConfig, stage: Stage, row: Any, column: Any, width: int) -> list[Float32]:
    """The `products` for the 16 rows by `width` columns at (`row`, `column`) of the tile."""
    return products(row_scales(cfg, stage, row), column_scales(cfg, stage, column, width), width)


def _place(cfg: PersistentConfig, stage: Stage, block: int, index: Any) -> Uint32:
    return stage.factors + 4 * (block * cfg.factors_in_a_block + index)


def promoted(total: Float32, partial: Float32, factor: Float32 | None) -> Float32:
    """`total + partial * factor`, at this point of the program, so that the next MMA may reuse `partial`'s register."""
    if factor is None:
        return emit("add.rn.f32", Out(Float32), total, partial)
    return emit("fma.rn.f32", Out(Float32), partial, factor, total)


def scaled(partial: Float32, factor: Float32) -> Float32:
    """Rounded by itself. Left to the assembler, some tiles would fuse it with the bias, and get other bits."""
    return emit("mul.rn.f32", Out(Float32), partial, factor, pure=True)
