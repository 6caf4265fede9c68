"""The epilogue of the persistent kernels: each warp finishes its own rows, and sends them through the `TileStore`.

It works in chunks of 16 rows by `cfg.chunk_n` columns. Hopper's wgmma and Blackwell's 16x256b load hand a chunk
over in the same way: as 16 x 8 fragments from left to right, four values to a lane.
"""

from collections.abc import Sequence
from typing import Any

from cutlass import Float32, Uint32

from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.parts.output import Result, fragment_corner
from tcgen05.ptx import Handle, Out, convert, emit, memory, threads, tma
from tcgen05.tile import SharedTile


class Epilogue(Handle):
    """Make one in the function of the role that stores. No warp waits for another."""

    def __init__(self, cfg: PersistentConfig, result: Result) -> None:
        self._cfg, self._result = cfg, result
        by_column = None if cfg.swapped else cfg.fusion.bias
        self.bias_words = {None: 0, "f16": 1, "bf16": 1, "f32": 2}[by_column]  # for a pair of columns
        if cfg.tma_store:
            tma.prefetch_map(result.output.tensor_map)

    def load_bias(self, first_column: Uint32, offsets: Sequence[Any] = ()) -> list[list[Uint32]]:
        """Start loading a tile's bias, well before it is needed. In each chunk, lane l gets columns 2l and 2l + 1.

        `offsets` are the chunks' columns, for a caller that does not take them from left to right.
        """
        pair = first_column + threads.lane_index() * 2
        return [self._load_bias_pair(pair + column) for column in offsets or self._cfg.chunk_columns]

    def store(self, corner: Sequence[Uint32], sums: Sequence[Float32], bias: Sequence[Uint32]) -> None:
        """Finish and store the chunk at `corner` = (batch, row, column), given its entry of `load_bias`."""
        values = []
        for fragment in range(len(sums) // 4):
            pair = self._fetch_bias_pair(bias, fragment)
            values += [self._result.finish(sums[4 * fragment + i], pair[i % 2]) for i in range(4)]
        self._send(corner, values)

    def _send(self, corner: Sequence[Uint32], values: list[Float32]) -> None:
        cfg, output, (batch, *within) = self._cfg, self._result.output, corner
        if cfg.tma_store:
            cfg.store.store_chunk(values, output.tensor_map, corner)
        else:
            cfg.store.store_chunk(values, output.matrix(self._result.shape, batch), within)

    def _load_bias_pair(self, column: Uint32) -> list[Uint32]:
        pair = [self._result.bias(column), self._result.bias(column + 1)]
        words = [pair] if self.bias_words == 1 else pair[: self.bias_words]
        return [emit("mov.b32", Out(Uint32), word, pure=True) for word in words]

    def _fetch_bias_pair(self, words: Sequence[Uint32], fragment: int) -> list[Any]:
        """The bias of this lane's two columns in a fragment, from the lane that loaded it."""
        holder = threads.lane_index() % 4 + 4 * fragment
        dtype = self._cfg.fusion.bias
        return convert.unpack(dtype, [threads.shuffle(word, holder) for word in words]) if dtype else [None, None]


class SwappedEpilogue(Epilogue):
    """For a kernel that computes the transposed result. Its store turns each chunk back."""

    def load_bias(self, first_column: Uint32, offsets: Sequence[Any] = ()) -> list[list[Uint32]]:
        """Nothing to load ahead: here the bias goes by row."""
        return [[] for _ in self._cfg.chunk_columns]

    def store(self, corner: Sequence[Uint32], sums: Sequence[Float32], bias: Sequence[Uint32]) -> None:
        _, row, _ = corner
        of_row = [self._result.bias(row + fragment_corner()[0] + 8 * half) for half in range(2)]
        values = [self._result.finish(total, of_row[index // 2 % 2]) for index, total in enumerate(sums)]
        self._send(corner, values)


class PlainEpilogue(Epilogue):
    """For Ampere, which has neither TMA nor `stmatrix`. Each chunk passes through the warp's own `staging` tile."""

    def __init__(self, cfg: PersistentConfig, result: Result, staging: SharedTile) -> None:
        super().__init__(cfg, result)
        self._staging = staging

    def _send(self, corner: Sequence[Uint32], values: list[Float32]) -> None:
        (batch, row, column), (down, across) = corner, fragment_corner()
        threads.sync_warp()  # every lane has read the last chunk
        for pair in range(len(values) // 2):
            place = self._staging.address_of(down + pair % 2 * 8, across + pair // 2 * 8)
            memory.store_shared(place, convert.pack(self._cfg.fusion.dtype, values[2 * pair : 2 * pair + 2]))
        threads.sync_warp()
        self._result.output.matrix(self._result.shape, batch, vectors=True).store_tile(self._staging, row, column)


def make_epilogue(cfg: PersistentConfig, result: Result) -> Epilogue:
    return (SwappedEpilogue if cfg.swapped else Epilogue)(cfg, result)
