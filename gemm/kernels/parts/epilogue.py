"""The epilogue of the persistent kernels: each warp finishes its own rows and stores them by TMA.

It works in chunks of 16 rows by `cfg.chunk_n` columns. Hopper's wgmma and Blackwell's 16x256b load hand a chunk
over in the same way: as 16 x 8 fragments from left to right, four values to a lane.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from cutlass import Float32, Uint32

from gemm.kernels.configs.base import CHUNK_ROWS
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.parts.output import TYPES, Result, fragment_corner, pack, unpack
from gemm.kernels.parts.scheduler import divmod_
from tcgen05.ptx import Handle, Out, SharedMemory, Variable, emit, loop, memory, threads, tma
from tcgen05.tile import SharedTile


class Epilogue(Handle):
    """One of these to a warp; `warp` counts from the first warp that has one. No other warp is waited for."""

    def __init__(self, cfg: PersistentConfig, shared: SharedMemory, result: Result, warp: Uint32) -> None:
        self._cfg, self._shared, self._result, self._warp = cfg, shared, result, warp
        self._stored = Variable(Uint32(0))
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

    def close(self) -> None:
        """Keep the CTA, and so its shared memory, alive until the last stores have read it."""
        tma.wait_stores(read_only=True)

    def _send(self, corner: Sequence[Uint32], values: list[Float32]) -> None:
        buffers = self._cfg.staging_buffers
        staging = self._shared.tile("staging", self._warp * buffers + self._stored.value % buffers)
        self._stored.value += 1
        tma.wait_stores(buffers - 1, read_only=True)  # the store that last used this buffer has read it
        threads.sync_warp()
        self._write(staging, values)
        tma.fence_shared_writes()  # orders those writes before the copy engine's reads
        threads.sync_warp()
        if self._cfg.tma_store:
            tma.store(self._result.output.tensor_map, corner, staging)
            tma.commit_stores()
        else:
            self._copy_out(corner, staging)

    def _load_bias_pair(self, column: Uint32) -> list[Uint32]:
        pair = [self._result.bias(column), self._result.bias(column + 1)]
        words = [pair] if self.bias_words == 1 else pair[: self.bias_words]
        return [emit("mov.b32", Out(Uint32), word, pure=True) for word in words]

    def _fetch_bias_pair(self, words: Sequence[Uint32], fragment: int) -> list[Any]:
        """The bias of this lane's two columns in a fragment, from the lane that loaded it."""
        holder = threads.lane_index() % 4 + 4 * fragment
        pair = [x for word in words for x in unpack(str(self._cfg.fusion.bias), threads.shuffle(word, holder))]
        return pair or [None, None]

    def _copy_out(self, corner: Sequence[Uint32], staging: SharedTile, when: Any = True) -> None:
        """What the TMA store does, for a result whose strides TMA cannot take. Neighbouring lanes store neighbours."""
        batch, row, column = corner
        result, width, together = self._result.of_batch(batch), staging.layout.k, 4
        count = staging.layout.rows * width
        for first in loop(0, count if when is True else Uint32(when) * count, 32 * together):
            places = [divmod_(first + 32 * i + threads.lane_index(), width) for i in range(together)]
            values = [memory.load_shared(staging.address_of(*place), TYPES[result.fusion.dtype])[0] for place in places]
            for (down, across), value in zip(places, values, strict=True):
                result.store(row + down, column + across, value)

    def _write(self, staging: SharedTile, values: list[Float32]) -> None:
        dtype, lane = self._cfg.fusion.dtype, threads.lane_index()
        if dtype == "f32":
            for down, across, pair in _pairs(values):
                memory.store_shared(staging.address_of(down, across), pair)
        else:
            words = [pack(dtype, *pair) for _, _, pair in _pairs(values)]
            for i in range(0, len(words), 4):  # two fragments at a time
                memory.store_matrices(staging.address_of(lane % 16, lane // 16 * 8 + i * 4), words[i : i + 4])


class SwappedEpilogue(Epilogue):
    """For a kernel that computes the transposed result. Each chunk is turned back on its way to shared memory."""

    def load_bias(self, first_column: Uint32, offsets: Sequence[Any] = ()) -> list[list[Uint32]]:
        """Nothing to load ahead: here the bias goes by row."""
        return [[] for _ in self._cfg.chunk_columns]

    def store(self, corner: Sequence[Uint32], sums: Sequence[Float32], bias: Sequence[Uint32]) -> None:
        batch, row, column = corner
        of_row = [self._result.bias(row + fragment_corner()[0] + 8 * half) for half in range(2)]
        values = [self._result.finish(total, of_row[index // 2 % 2]) for index, total in enumerate(sums)]
        self._send((batch, column, row), values)

    def _write(self, staging: SharedTile, values: list[Float32]) -> None:
        dtype, lane = self._cfg.fusion.dtype, threads.lane_index()
        if dtype == "f32":
            for down, across, pair in _pairs(values):
                for i, value in enumerate(pair):
                    memory.store_shared(staging.address_of(across + i, down), [value])
        else:
            words = [pack(dtype, *pair) for _, _, pair in _pairs(values)]
            for i in range(0, len(words), 4):  # two fragments at a time
                place = staging.address_of(lane % 8 + lane // 16 * 8 + i * 4, lane // 8 % 2 * 8)
                memory.store_matrices(place, words[i : i + 4], transpose=True)


class PlainEpilogue(Epilogue):
    """The same without TMA or `stmatrix`. A chunk leaves 16 bytes at a time where the result allows that."""

    def close(self) -> None:
        """Plain stores leave nothing to wait for."""

    def _send(self, corner: Sequence[Uint32], values: list[Float32]) -> None:
        dtype, staging = self._cfg.fusion.dtype, self._shared.tile("staging", self._warp)
        threads.sync_warp()  # every lane has read the last chunk
        for down, across, pair in _pairs(values):
            memory.store_shared(staging.address_of(down, across), pair if dtype == "f32" else [pack(dtype, *pair)])
        threads.sync_warp()
        batch, row, column = corner
        result, width, vector = self._result.of_batch(batch), self._cfg.chunk_n, 128 // TYPES[dtype].width
        whole = result.has_aligned_rows() & (column + width <= result.shape.n)
        for first in range(0, CHUNK_ROWS * width, 32 * vector):
            down, across = divmod_(first + threads.lane_index() * vector, width)
            words = memory.load_shared(staging.address_of(down, across), Uint32, 4)
            result.store_words(row + down, column + across, words, when=whole)
        self._copy_out(corner, staging, when=~whole)


def make_epilogue(cfg: PersistentConfig, shared: SharedMemory, result: Result, warp: Uint32) -> Epilogue:
    return (SwappedEpilogue if cfg.swapped else Epilogue)(cfg, shared, result, warp)


def _pairs(values: list[Float32]) -> Iterator[tuple[Uint32, Uint32, list[Float32]]]:
    """This lane's values, two neighbours at a time, with their row and column in the chunk."""
    down, across = fragment_corner()
    for index in range(len(values) // 2):
        yield down + index % 2 * 8, across + index // 2 * 8, values[2 * index : 2 * index + 2]
