"""The Ampere GEMM (sm_80 to sm_89), which also serves later GPUs for operands that TMA cannot take.

    global --cp.async--> a ring of stages --ldmatrix--> registers --mma.sync--> sums --> plain stores

There are no roles: every thread copies, `stages - 1` steps ahead of what its warp multiplies. A CTA has one tile.
"""

from functools import partial
from typing import Any

import cutlass
from cutlass import Int32, Int64, Uint32, Uint64, cute

from descriptors import TileLayout
from descriptors.integers import ceil_div
from gemm.kernels.configs import AmpereConfig, Output, Shape
from gemm.kernels.configs.base import VECTOR
from gemm.kernels.configs.parameters import when_gated
from gemm.kernels.mma_sync.warp_tile import WarpTile
from gemm.kernels.parts.epilogue import PlainEpilogue
from gemm.kernels.parts.groups import GroupedTiles, end_of, make_tiles
from gemm.kernels.parts.output import Result
from gemm.kernels.parts.scheduler import divmod_
from gemm.kernels.parts.strided import Stack, gather_vector
from tcgen05.ptx import Handle, SharedMemory, cp_async, dependent_launch, loop, memory, threads
from tcgen05.tile import SharedTile

_Gate: Any = when_gated(Stack)


@cute.kernel
def ampere_gemm(
    cfg: cutlass.Constexpr[AmpereConfig], a: Stack, b: Stack, output: Output, shape: Shape, band: Uint32, gate: _Gate
) -> None:
    dependent_launch.wait_for_previous()
    dependent_launch.release_next()
    compute(cfg, a, [b] if cutlass.const_expr(gate is None) else [b, gate], Result(cfg.fusion, output, shape), band)


def compute(cfg: AmpereConfig, a: Stack, weights: list[Stack], result: Result, band: Uint32) -> None:
    """The grid has a CTA for every tile that there can be, so with groups of rows some CTAs find none."""
    shared, warp, shape = SharedMemory(cfg.plan), threads.warp_index(), result.shape
    tiles = make_tiles(cfg, shape, band)
    epilogue = PlainEpilogue(cfg, result, shared.tile(cfg.store.region.name, warp))
    for tile in tiles if isinstance(tiles, GroupedTiles) else [tiles.tile(threads.block_index())]:
        start, end = _range_of_k(cfg, shape, tile.batch)
        a_copier = Copier(cfg.threads, cfg.a_alignment, a, (tile.batch, tile.row, start), (shape.m, end))
        b_copiers = [
            Copier(cfg.threads, cfg.b_alignment, x, (tile.batch, tile.column, start), (shape.n, end)) for x in weights
        ]
        sums = WarpTile(cfg, warp)
        multiply(cfg, shared, ceil_div(end - start, cfg.tile_k), a_copier, b_copiers, sums)
        sums.store(epilogue, tile)
    epilogue.close(tiles, warp)


def _range_of_k(cfg: AmpereConfig, shape: Shape, batch: Uint32) -> tuple[Any, Uint32]:
    if cfg.grouping != "k":
        return 0, shape.k
    start = end_of(shape, batch - 1, shape.k)
    return start, cutlass.max(end_of(shape, batch, shape.k), start)


def multiply(
    cfg: AmpereConfig, shared: SharedMemory, k_steps: Uint32, a: "Copier", weights: list["Copier"], sums: WarpTile
) -> None:
    """Every warp calls. Copy groups and one CTA barrier a step do the work of the ring's mbarriers."""
    ahead = cfg.stages - 1

    def stage_of(step: Uint32) -> dict[str, SharedTile]:
        return {name: shared.tile(f"operands.{name}", step % cfg.stages) for name in ("a", "b")}

    def fill(step: Uint32) -> None:
        stage = stage_of(step)
        a.copy(stage["a"], step * cfg.tile_k)
        for half, copier in enumerate(weights):
            copier.copy(stage["b"].band(half, cfg.cover_n), step * cfg.tile_k)
        cp_async.commit()

    for step in loop(0, ahead):
        fill(step)
    for step in loop(0, k_steps):
        cp_async.wait(pending=ahead - 1)
        threads.sync()  # everyone's copies for this step have landed, and everyone has read the last step's stage
        sums.multiply(stage_of(step), meanwhile=partial(fill, step + ahead))
    cp_async.wait()  # the steps beyond K, which read nothing


class Copier(Handle):
    """Fills tiles from `operand`, counting from `corner` = (batch, row, k), with zeros beyond `extent`.

    A thread has the same 16 bytes of every n-th line of the tile, and takes them in loads of `alignment` bytes.
    """

    def __init__(
        self, threads: int, alignment: int, operand: Stack, corner: tuple[Uint32, ...], extent: tuple[Uint32, ...]
    ) -> None:
        self._threads, self._alignment, self._operand, self._extent = threads, alignment, operand, extent
        self._matrix = memory.global_address(operand.data) + Uint64(Int64(corner[0]) * operand.batch_stride)
        self._row, self._k = corner[1:]

    def copy(self, tile: SharedTile, k: Uint32) -> None:
        layout = tile.part
        length, lines = _oriented(layout, layout.rows, layout.k)
        corner, extent = _oriented(layout, self._row, self._k + k), _oriented(layout, *self._extent)
        stride, line_stride = _oriented(layout, self._operand.row_stride, self._operand.column_stride)
        stride = stride if self._alignment == 2 else Int64(2)

        first_line, vector = divmod_(threads.thread_index(), length // VECTOR)
        position, line = corner[0] + vector * VECTOR, corner[1] + first_line
        source = self._matrix + Uint64(Int64(position) * stride + Int64(line) * line_stride)
        left, lines_left = Int32(extent[0] - position), Int32(extent[1] - line)
        step = self._threads * VECTOR // length
        # Narrow loads are many instructions each, which are not worth unrolling.
        for down in range(0, lines, step) if self._alignment == 16 else loop(0, lines, step):
            place = tile.address_of(*_oriented(layout, vector * VECTOR, first_line + down))
            count = Int32(cutlass.select_(Int32(down) < lines_left, left, Int32(0)))
            self._copy_vector(place, source + Uint64(line_stride * Int64(down)), stride, count)

    def _copy_vector(self, place: Uint32, source: Uint64, stride: Int64, count: Int32) -> None:
        """Eight elements, of which the first `count` exist."""
        if self._alignment == 2:  # too narrow for cp.async, so they pass through registers
            memory.store_shared(place, gather_vector(source, stride, lambda i: i < count))
            return
        size = self._alignment // 2
        for first in range(0, VECTOR, size):
            valid = cutlass.min(cutlass.max(count - first, 0), size) * 2
            cp_async.copy(place + 2 * first, source + 2 * first, self._alignment, valid=valid)


def _oriented(layout: TileLayout, row: Any, k: Any) -> tuple[Any, Any]:
    """(row, k) as (place in a line, line), or back again."""
    return (k, row) if layout.major == "k" else (row, k)
