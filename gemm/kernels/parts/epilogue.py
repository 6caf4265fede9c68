"""The epilogue of the persistent kernels: each warp finishes its own rows, and sends them through the `TileStore`.

It works in chunks of 16 rows by `cfg.chunk_n` columns. Hopper's wgmma and Blackwell's 16x256b load hand a chunk
over in the same way: as 16 x 8 fragments from left to right, four values to a lane.
"""

from collections.abc import Sequence
from typing import Any

from cutlass import Float32, Int64, Uint32, Uint64

from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.parts.groups import GroupedTiles, Tiles
from gemm.kernels.parts.output import TYPES, Result, fragment_corner
from gemm.kernels.parts.scheduler import Rows, Tile
from tcgen05.pipeline.tile_store import CHUNK_ROWS
from tcgen05.ptx import GlobalMatrix, Handle, Out, convert, emit, loop, memory, only_if, threads, tma
from tcgen05.tile import SharedTile

_LINE_BYTES = 128
_IN_FLIGHT = 8  # elements of a row in no group that a lane loads before it stores the first


class Epilogue(Handle):
    """Make one in the function of the role that stores. No warp waits for another."""

    def __init__(self, cfg: PersistentConfig, result: Result) -> None:
        self._cfg, self._result = cfg, result
        by_column = None if cfg.swapped else cfg.fusion.bias
        self.bias_words = {None: 0, "f16": 1, "bf16": 1, "f32": 2}[by_column]  # for a pair of columns
        self._has_residual_pairs = bool(cfg.fusion.residual) and cfg.tma_store and not cfg.swapped
        if cfg.tma_store:
            tma.prefetch_map(result.output.tensor_map)

    def load_bias(self, batch: Uint32, first_column: Uint32, offsets: Sequence[Any] = ()) -> list[list[Uint32]]:
        """Start loading a tile's bias, well before it is needed. In each chunk, lane l gets columns 2l and 2l + 1.

        `offsets` are the chunks' columns, for a caller that does not take them from left to right.
        """
        pair, result = first_column + threads.lane_index() * 2, self._result.part(batch)
        return [self._load_bias_pair(result, pair + column) for column in offsets or self._cfg.chunk_columns]

    def prefetch_residual(self, tile: Tile, row: Uint32) -> None:
        """Have L2 fetch any residual of the tile's 16 rows from `row` on, so that `store` need not wait for DRAM."""
        if self._has_residual_pairs:
            lane, line = threads.lane_index(), 8 * _LINE_BYTES // TYPES[str(self._cfg.fusion.residual)].width
            for column in range(0, self._cfg.epilogue_n, 2 * line):
                at = row + lane % CHUNK_ROWS, tile.column + column + lane // CHUNK_ROWS * line
                self._result.part(tile.batch, tile.rows).prefetch_residual(*at)

    def store(
        self, corner: Sequence[Uint32], sums: Sequence[Float32], bias: Sequence[Uint32], rows: Rows | None = None
    ) -> None:
        """Finish and store the chunk at `corner` = (batch, row, column), given its entry of `load_bias`.

        With a gate, its sums follow the others. In a group, only the result's `rows` are this tile's to store.
        """
        batch, row, column = corner
        result = self._result.part(batch, rows)
        if rows is None:
            self._send(result, row, column, self._finish(result, row, column, sums, bias))
            return
        with only_if(self._cfg.oriented(row, column)[0] < rows.end):
            self._send(result, row, column, self._finish(result, row, column, sums, bias))

    def close(self, tiles: Tiles, warp: Uint32) -> None:
        """After the last tile: give the rows that are in no group their residual, or zero. All CTAs share that work."""
        if not isinstance(tiles, GroupedTiles):
            return
        result, warps = self._result, self._cfg.store.role.warps
        for row in loop(
            tiles.end + threads.block_index() * warps + warp, result.shape.m, threads.block_count() * warps
        ):
            for first in loop(threads.lane_index(), result.shape.n, 32 * _IN_FLIGHT):
                columns = [first + 32 * i for i in range(_IN_FLIGHT)]
                for column, value in [(column, result.residual(row, column)) for column in columns]:
                    result.store(row, column, Float32(0) if value is None else value)

    def _finish(
        self, result: Result, row: Uint32, column: Uint32, sums: Sequence[Float32], bias: Sequence[Uint32]
    ) -> list[Float32]:
        cfg, (down, across) = self._cfg, fragment_corner()
        count, row, column = cfg.chunk_n // 2, row + down, column + across
        steps = [(index // 2 % 2 * 8, index // 4 * 8 + index % 2) for index in range(count)]
        places = [cfg.oriented(row + lower, column + ahead) for lower, ahead in steps]
        if self._has_residual_pairs:
            residuals = [x for lower, ahead in steps[::2] for x in result.residual_pair(row + lower, column, ahead)]
        else:
            residuals = [result.residual(*place) for place in places]
        terms = sums[:count], self._biases(result, row, bias), places, sums[count:] or [None] * count, residuals
        return [
            result.finish(total, shift, *at, gate, rest) for total, shift, at, gate, rest in zip(*terms, strict=True)
        ]

    def _biases(self, result: Result, row: Uint32, words: Sequence[Uint32]) -> Any:
        """The bias of each of this lane's values, from the lane that loaded it."""
        dtype = self._cfg.fusion.bias
        for fragment in range(self._cfg.chunk_n // 8):
            holder = threads.lane_index() % 4 + 4 * fragment
            yield from 2 * (convert.unpack(dtype, [threads.shuffle(x, holder) for x in words]) if dtype else [None] * 2)

    def _send(self, result: Result, row: Uint32, column: Uint32, values: list[Float32]) -> None:
        cfg = self._cfg
        if cfg.tma_store and result.rows is None:
            cfg.store.store_chunk(values, result.output.tensor_map, (result.batch, row, column))
        else:
            cfg.store.store_chunk(values, _matrix(result, cfg.tma_store), (row, column))

    def _load_bias_pair(self, result: Result, column: Uint32) -> list[Uint32]:
        pair = [result.bias(column), result.bias(column + 1)]
        words = [pair] if self.bias_words == 1 else pair[: self.bias_words]
        return [emit("mov.b32", Out(Uint32), word, pure=True) for word in words]


class SwappedEpilogue(Epilogue):
    """For a kernel that computes the transposed result. Its store turns each chunk back."""

    def load_bias(self, batch: Uint32, first_column: Uint32, offsets: Sequence[Any] = ()) -> list[list[Uint32]]:
        """Nothing to load ahead: here the bias goes by row."""
        return [[] for _ in self._cfg.chunk_columns]

    def _biases(self, result: Result, row: Uint32, words: Sequence[Uint32]) -> Any:
        upper, lower = result.bias(row), result.bias(row + 8)
        return [upper, upper, lower, lower] * (self._cfg.chunk_n // 8)


class PlainEpilogue(Epilogue):
    """For Ampere, which has neither TMA nor `stmatrix`. Each chunk passes through the warp's own `staging` tile."""

    def __init__(self, cfg: PersistentConfig, result: Result, staging: SharedTile) -> None:
        super().__init__(cfg, result)
        self._staging = staging

    def _send(self, result: Result, row: Uint32, column: Uint32, values: list[Float32]) -> None:
        down, across = fragment_corner()
        threads.sync_warp()  # every lane has read the last chunk
        for pair in range(len(values) // 2):
            place = self._staging.address_of(down + pair % 2 * 8, across + pair // 2 * 8)
            memory.store_shared(place, convert.pack(self._cfg.fusion.dtype, values[2 * pair : 2 * pair + 2]))
        threads.sync_warp()
        _matrix(result, by_tma=False, vectors=True).store_tile(self._staging, row, column)


class _GroupRows(GlobalMatrix):
    """Some rows of the result. TMA stops only at the result's own edges, so it takes the chunks within these."""

    def __init__(self, result: Result, rows: Rows, by_tma: bool) -> None:
        output, self._own, self._map = result.output, rows, result.output.tensor_map if by_tma else None
        data = memory.global_address(output.data) + Uint64(Int64(rows.first) * output.row_stride)
        super().__init__(data, (rows.end - rows.first, result.shape.n), (output.row_stride, output.column_stride))

    def store_tile(self, tile: SharedTile, row: Any, column: Any) -> None:
        if self._map is None:
            super().store_tile(tile, row - self._own.first, column)
            return
        with only_if((row >= self._own.first) & (row + tile.layout.rows <= self._own.end)) as within:
            tma.store(self._map, (0, row, column), tile)
        with within.otherwise():
            super().store_tile(tile, row - self._own.first, column)
        tma.commit_stores()  # even if it is empty, as the store tells that a buffer is free by counting these


def make_epilogue(cfg: PersistentConfig, result: Result) -> Epilogue:
    return (SwappedEpilogue if cfg.swapped else Epilogue)(cfg, result)


def _matrix(result: Result, by_tma: bool, vectors: bool = False) -> GlobalMatrix:
    if result.rows is None:
        return result.output.matrix(result.shape, result.batch, vectors)
    return _GroupRows(result, result.rows, by_tma)
