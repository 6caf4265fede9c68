"""One warp's part of a `TileStore`."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from cutlass import Float32, Int32, Uint16, Uint32

import tmem
from descriptors import DescriptorError, InstructionDescriptor, element_type
from tcgen05.pipeline.roles import WARPGROUP
from tcgen05.pipeline.tile_store import CHUNK_ROWS, Function, TileStore
from tcgen05.pipeline.tracing.stage import CELL_TYPES
from tcgen05.ptx import GlobalMatrix, Variable, convert, memory, only_if, threads, tma
from tcgen05.tile import SharedTile
from tmem.tracing import tensor_address

if TYPE_CHECKING:
    from tcgen05.pipeline.tracing.running import Running


class Writer:
    def __init__(self, running: "Running", store: TileStore) -> None:
        self._running, self._store, self._warp = running, store, running.warp_in(store.role)
        self._staged = Variable(Uint32(0))  # chunks so far

    def from_tensor_memory(
        self,
        instruction: InstructionDescriptor,
        accumulator: Any,
        result: Any,
        corner: Sequence[Any],
        function: Function | None,
    ) -> None:
        store, layout, lane = self._store, tmem.AccumulatorLayout(instruction), threads.lane_index()
        groups, chunks = store.role.warps // WARPGROUP, 1 if layout.half_lanes else 2
        self._check_accumulator(layout.columns)
        first = self._warp // WARPGROUP * store.chunk_n if groups > 1 else 0  # warps that share lanes alternate chunks
        own_lanes = tmem.for_warp(tensor_address("accumulator", accumulator) + first, self._running.warp)
        down, across = layout.element(self._running.warp % WARPGROUP * 32, first)
        *batch, row, column = _corner(result, corner)
        row, column = row + down, column + across
        own_row = Int32(row + lane % (chunks * CHUNK_ROWS))

        def store_columns(start: int) -> None:
            values = tmem.load(own_lanes + start, count=store.chunk_n, dtype=CELL_TYPES[str(instruction.d)])
            tmem.wait_load()
            if instruction.d == "f16":
                values = convert.unpack("f16", values)[::2]
            if function:
                values = [function(value, own_row, Int32(column) + (start + i)) for i, value in enumerate(values)]
            self._store_rows(convert.pack(store.dtype, values), chunks, result, (*batch, row, column + start))

        for start in range(0, layout.columns, groups * store.chunk_n):
            all_have_one = start + groups * store.chunk_n <= layout.columns
            with nullcontext() if all_have_one else only_if(first + start < layout.columns):
                store_columns(start)

    def from_rows(self, values: Sequence[Any], result: Any, corner: Sequence[Any]) -> None:
        store, values, (*batch, row, column) = self._store, list(values), _corner(result, corner)
        if not values or len(values) % store.chunk_n or store.transposed or store.role.warps % WARPGROUP:
            raise DescriptorError(
                f"got rows of {len(values)} values from {store.role.warps} warps, but this store takes multiples of "
                f"{store.chunk_n} from multiples of {WARPGROUP}, and does not transpose them: change what differs"
            )
        row += self._running.warp % WARPGROUP * 32
        for start in range(0, len(values), store.chunk_n):
            words = convert.pack(store.dtype, values[start : start + store.chunk_n])
            self._store_rows(words, 2, result, (*batch, row, column + start))

    def from_registers(
        self, values: Sequence[Any], result: Any, corner: Sequence[Any], function: Function | None
    ) -> None:
        store, values = self._store, list(getattr(values, "values", values))
        _check_count(values, store.n)
        *batch, row, column = _corner(result, corner)
        row += self._warp * CHUNK_ROWS
        for start in range(0, store.n, store.chunk_n):
            chunk = values[start // 2 : (start + store.chunk_n) // 2]
            for index in range(len(chunk)) if function else ():
                down, across = _place_of(index)
                place = Int32(row + down), Int32(column + start + across)
                chunk[index] = function(chunk[index], *place)  # type: ignore[misc]
            self.store_chunk(chunk, result, (*batch, row, column + start))

    def store_chunk(self, values: Sequence[Any], result: Any, corner: Sequence[Any]) -> None:
        *batch, row, column = _corner(result, corner)
        staging = self._stage_fragments(values)
        self._send(staging, result, (*batch, column, row) if self._store.transposed else corner)

    def finish(self) -> None:
        """Keep the CTA, and so its shared memory, alive until the last stores have read it."""
        tma.wait_stores(read_only=True)

    def _store_rows(self, words: Sequence[Uint32], chunks: int, result: Any, corner: Sequence[Any]) -> None:
        """The first 16 or all 32 lanes have a row each, which makes one chunk or two."""
        (*batch, row, column), lane = corner, threads.lane_index()
        together, in_a_word = min(chunks, self._store.buffers), self._store.chunk_n // len(words)
        for first in range(0, chunks, together):
            number, has_row = self._free_buffers(together), True if together == 2 else lane // CHUNK_ROWS == first
            staging = self._buffer(number + lane // CHUNK_ROWS % together)
            for i in range(0, len(words), 4):
                place = staging.address_of(lane % CHUNK_ROWS, i * in_a_word)
                memory.store_shared(place, words[i : i + 4], when=has_row)
            _publish()
            for chunk in range(together):
                self._send(self._buffer(number + chunk), result, (*batch, row + (first + chunk) * CHUNK_ROWS, column))

    def _stage_fragments(self, values: Sequence[Any]) -> SharedTile:
        store, lane = self._store, threads.lane_index()
        _check_count(values, store.chunk_n)
        staging, bits = self._buffer(self._free_buffers(1)), element_type(store.dtype).bits
        if bits == 16:
            words = convert.pack(store.dtype, values)
            for i in range(0, len(words), 4):  # two fragments at a time
                upright = lane % 16, lane // 16 * 8 + i * 4
                turned = lane % 8 + lane // 16 * 8 + i * 4, lane // 8 % 2 * 8
                place = staging.address_of(*(turned if store.transposed else upright))
                memory.store_matrices(place, words[i : i + 4], transpose=store.transposed)
        elif store.transposed:
            for index, value in enumerate(values):
                memory.store_shared(staging.address_of(*_place_of(index)[::-1]), [Float32(value)])
        else:
            for index in range(0, len(values), 2):
                pair = [Float32(value) for value in values[index : index + 2]]
                pair = pair if bits == 32 else [Uint16(convert.pack(store.dtype, [*pair, 0, 0])[0])]
                memory.store_shared(staging.address_of(*_place_of(index)), pair)
        _publish()
        return staging

    def _send(self, staging: SharedTile, result: Any, corner: Sequence[Any]) -> None:
        if not isinstance(result, GlobalMatrix):
            tma.store(result, corner, staging, reduce=self._store.reduce)
            tma.commit_stores()
        elif self._store.reduce:
            raise DescriptorError("this store reduces, which only TMA does: give it its `tensor_map` of the result")
        else:
            result.store_tile(staging, *corner)

    def _free_buffers(self, count: int) -> Uint32:
        """Wait until the stores that last used the next `count` buffers have read them, and give the first's number."""
        number = self._staged.value
        self._staged.value = number + count
        tma.wait_stores(self._store.buffers - count, read_only=True)
        threads.sync_warp()
        return number

    def _buffer(self, number: Uint32) -> SharedTile:
        buffers = self._store.buffers
        return self._running.shared.tile(self._store.region.name, self._warp * buffers + number % buffers)

    def _check_accumulator(self, columns: int) -> None:
        store = self._store
        rules = {
            f"a role whose warps are a multiple of {WARPGROUP}": store.role.warps % WARPGROUP == 0,
            f"n = {columns}, the columns that each lane has": columns % store.chunk_n == 0,
            "a result that is not transposed": not store.transposed,
        }
        for rule in (rule for rule, holds in rules.items() if not holds):
            raise DescriptorError(f"this store cannot read that accumulator from tensor memory: it needs {rule}")


def _place_of(index: int) -> tuple[Uint32, Uint32]:
    """The row and column in a chunk of this lane's value number `index`."""
    lane = threads.lane_index()
    return lane // 4 + index // 2 % 2 * 8, lane % 4 * 2 + (index // 4 * 8 + index % 2)


def _publish() -> None:
    tma.fence_shared_writes()  # orders each lane's writes before the copy engine's reads
    threads.sync_warp()


def _corner(result: Any, corner: Sequence[Any]) -> Sequence[Any]:
    if len(corner) < 2 or (isinstance(result, GlobalMatrix) and len(corner) > 2):
        raise DescriptorError(
            f"the corner has {len(corner)} coordinates, but it is a row and a column, after a tensor map's other axes"
        )
    return corner


def _check_count(values: Sequence[Any], columns: int) -> None:
    if len(values) != columns // 2:
        raise DescriptorError(f"got {len(values)} values, but a thread has {columns // 2} of 16 rows by {columns}")
