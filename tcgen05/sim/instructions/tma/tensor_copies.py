"""Tiled TMA: `cp.async.bulk.tensor` and its reductions."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from descriptors import Feature, Swizzle, TensorMap
from descriptors.integers import ceil_div
from tcgen05.sim.decode.decoder import Address, Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.addressing import buffer_at
from tcgen05.sim.instructions.memory.atomics import REDUCTIONS
from tcgen05.sim.instructions.modifiers import take_hints
from tcgen05.sim.instructions.tma.bulk_copies import (
    CELL,
    SHARED_SPACES,
    Reduce,
    cell_reduction,
    deliver,
    receivers,
    shared_operand,
    start_store,
)
from tcgen05.sim.instructions.tma.tensor_maps import read_tensor_map
from tcgen05.sim.lanes import Array, differs, signed
from tcgen05.sim.numerics.formats import F32, FORMATS
from tcgen05.sim.ptx.operands import Group
from tcgen05.sim.races.accesses import Unit
from tcgen05.sim.races.shadow import CELL_BYTES, WHOLE_CELL, Cells
from tcgen05.sim.state.global_memory import Buffer
from tcgen05.sim.state.poison import Fetched
from tcgen05.sim.state.warp import Warp

_TILE_ALIGNMENT = 128
_NAN_FILL = np.frombuffer(b"\xf7\x7f" * 8, np.uint8)  # a NaN in every float type


class Box(NamedTuple):
    """One copy's box, as rows along the contiguous axis, and the part of it that lies inside the tensor."""

    rows: int
    row_bytes: int
    inside: Array  # the rows that are in bounds
    columns: slice  # and the bytes of each that are
    buffer: Buffer | None
    starts: Array  # for each of those rows, the buffer's cell that holds its first such byte

    def cells(self) -> Array:
        return self.starts[:, None] + np.arange(ceil_div(self.columns.stop - self.columns.start, CELL_BYTES))

    def touched(self) -> Cells:
        cells, tail = self.cells(), self.columns.stop % CELL_BYTES
        return (
            [(WHOLE_CELL, cells[:, :-1].ravel()), ((1 << tail) - 1, cells[:, -1])]
            if tail
            else [(WHOLE_CELL, cells.ravel())]
        )


def _find_box(warp: Warp, tensor: TensorMap, coordinates: list[int], four_rows: bool, writes: bool) -> Box:
    """`coordinates` are in PTX's order, the contiguous axis first."""
    if tensor.interleave:
        raise warp.error("unsupported", "the simulator does not implement interleaved tensor maps")
    if tensor.rank != (2 if four_rows else len(coordinates)) or (four_rows and tensor.box[0] != 1):
        message = f"the instruction has {len(coordinates)} coordinates, but the tensor map's box is {tensor.box}"
        raise warp.error("descriptor", message)
    bits = tensor.element_bits
    if coordinates[0] * bits % (8 * CELL_BYTES):
        message = f"the box starts at element {coordinates[0]} of its row, which is not a multiple of 16 bytes"
        raise warp.error("descriptor", message)
    if writes and min(coordinates) < 0:
        raise warp.error("out-of-bounds", f"a TMA store's coordinates must not be negative, but are {coordinates}")

    offsets, valid = np.zeros(1, np.int64), np.ones(1, bool)
    for axis in range(tensor.rank - 1):
        steps = np.arange(0, tensor.box[axis], tensor.element_strides[axis])
        indices = np.array(coordinates[1:]) if four_rows else coordinates[-1 - axis] + steps
        offsets = (offsets[:, None] + indices * tensor.strides[axis]).ravel()
        valid = (valid[:, None] & (indices >= 0) & (indices < tensor.shape[axis])).ravel()
    start, row_bytes = coordinates[0] * bits // 8, tensor.box[-1] * bits // 8
    columns = slice(max(-start, 0), min(row_bytes, tensor.shape[-1] * bits // 8 - start))
    inside = np.flatnonzero(valid & (columns.start < columns.stop))
    if not len(inside):
        return Box(len(offsets), row_bytes, inside, slice(0, 0), None, inside)
    offsets, first = offsets[inside], tensor.address + start
    low, high = first + int(offsets.min()) + columns.start, first + int(offsets.max()) + columns.stop
    buffer = buffer_at(warp, low, high, writes, len(inside) * (columns.stop - columns.start))
    return Box(
        len(valid), row_bytes, inside, columns, buffer, (offsets + (first + columns.start - buffer.base)) // CELL_BYTES
    )


@lru_cache(maxsize=1024)
def _swizzled_cells(offset: int, rows: int, row_bytes: int, swizzle: Swizzle) -> tuple[Array, int]:
    """A row that is narrower than its swizzle still takes the whole span."""
    addresses = offset + np.arange(rows)[:, None] * max(row_bytes, swizzle.bytes) + np.arange(0, row_bytes, CELL_BYTES)
    addresses = swizzle.apply(addresses.ravel())
    return addresses // CELL_BYTES, int(addresses.max()) + CELL_BYTES


def _tile_cells(warp: Warp, address: int, tensor: TensorMap, box: Box) -> Array:
    cta, offset = warp.cluster.cta_at(warp, address)
    if offset % _TILE_ALIGNMENT:
        raise warp.error("descriptor", f"a TMA tile's shared address must be a multiple of 128, not {offset:#x}")
    row_bytes = tensor.box[-1] if _is_padded(tensor) else box.row_bytes
    cells, end = _swizzled_cells(offset, box.rows, row_bytes, tensor.swizzle)
    cta.shared.check_range(warp, offset, end)
    return cells


def _is_padded(tensor: TensorMap) -> bool:
    """Whether each 16 elements take 16 bytes of shared memory, although they are narrower than bytes."""
    return "_p" in tensor.dtype


def _load_box(tensor: TensorMap, box: Box) -> Array:
    tile = np.zeros((box.rows, box.row_bytes), np.uint8)
    if tensor.oob_fill == "nan":
        tile.reshape(-1, CELL_BYTES)[:] = _NAN_FILL
    if box.buffer:
        found = box.buffer.data.view(CELL).take(box.cells()).view(np.uint8)
        if tensor.dtype.startswith("tf32"):
            found = FORMATS["tf32"].encode(F32.decode(found.view(np.uint32))).view(np.uint8)
        tile[box.inside, box.columns] = found[:, : box.columns.stop - box.columns.start]
    if _is_padded(tensor):
        groups = tile.reshape(-1, 2 * tensor.element_bits)
        tile = np.pad(groups, ((0, 0), (0, CELL_BYTES - groups.shape[1])))
    return tile.view(CELL).ravel()


def _reduction_for(warp: Warp, tensor: TensorMap, operation: str) -> Reduce:
    type_ = tensor.dtype.removeprefix("t").removesuffix(".ftz")
    if tensor.element_bits <= 8 or not (reduce := cell_reduction(operation, type_)):
        raise warp.error("descriptor", f"TMA has no .{operation} reduction for a tensor of {tensor.dtype}")
    return reduce


def _bytes_written(warp: Warp, tensor: TensorMap, box: Box, cells: Array) -> Array:
    """How many bytes of each cell a store changes.

    Where a row ends inside a cell, an H100 writes the whole cell, unless the tensor ends there too.
    """
    lengths, tail = np.full(cells.shape, CELL_BYTES), box.columns.stop % CELL_BYTES
    if tail and box.buffer:
        last_row = sum((size - 1) * stride for size, stride in zip(tensor.shape[:-1], tensor.strides, strict=False))
        last_byte = tensor.address + last_row + tensor.shape[-1] * tensor.element_bits // 8 - 1
        overruns = cells[:, -1] != (last_byte - box.buffer.base) // CELL_BYTES
        lengths[~overruns, -1] = tail
        if overruns.any():
            message = f"TMA stores whole 16 bytes, so it also overwrites the {CELL_BYTES - tail} bytes after each row"
            warp.warn("out-of-bounds", f"{message}: make the rows a multiple of 16 bytes, or leave padding there")
    return lengths


def _store_box(warp: Warp, tensor: TensorMap, box: Box, lanes: int, tile: Array, operation: str) -> None:
    if _is_padded(tensor):
        raise warp.error("unsupported", f"the simulator does not implement TMA stores of {tensor.dtype}")
    reduce = _reduction_for(warp, tensor, operation) if operation else None
    staged, write = start_store(warp, lanes, tile, bool(reduce))
    if box.buffer is None:
        return
    cells, memory = box.cells(), box.buffer.data.view(CELL)
    lengths = _bytes_written(warp, tensor, box, cells).ravel()
    values, twin = staged.map(lambda data: data.reshape(box.rows, -1)[box.inside, : cells.shape[1]].ravel())
    cells, written = cells.ravel(), (np.arange(CELL_BYTES) < lengths[:, None]).ravel()
    if twin and differs(twin.value.view(np.uint8)[written], values.view(np.uint8)[written]):
        raise warp.poison_reaches("the tile stored to global memory", twin.origin)
    box.buffer.record(write, warp, [((1 << n) - 1, cells[lengths == n]) for n in {CELL_BYTES, int(lengths.min())}])
    for _ in range(lanes.bit_count() if reduce else 1):
        new, whole = reduce(memory[cells], values) if reduce else values, lengths == CELL_BYTES
        memory[cells[whole]] = new[whole]
        if (tail := lengths.min()) < CELL_BYTES:
            box.buffer.data.reshape(-1, CELL_BYTES)[cells[~whole], :tail] = new[~whole, None].view(np.uint8)[:, :tail]


@instruction("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def copy_tile(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.has(Feature.TMA))
    if decoder.take_prefixed("im2col"):
        raise decoder.unsupported("only the tiled modes are implemented")
    rank = int(decoder.need("1d", "2d", "3d", "4d", "5d")[0])
    to = decoder.need(*SHARED_SPACES, "global")
    stores = to == "global"
    decoder.need(*SHARED_SPACES if stores else ("global",))
    decoder.need("bulk_group" if stores else "mbarrier::complete_tx::bytes")
    four_rows = decoder.take("tile", "tile::scatter4" if stores else "tile::gather4").endswith("4")
    operation = decoder.need(*REDUCTIONS) if stores and "reduce" in decoder.name else ""
    multicasts = not stores and bool(decoder.take("multicast::cluster"))
    paired = not stores and decoder.take("cta_group::1", "cta_group::2").endswith("2")
    operands = decoder.operands(3 - stores + multicasts + take_hints(decoder))
    tile, tensor_operand = decoder.address(operands[stores]), operands[not stores]
    tensor_map = decoder.address(tensor_operand, items=2)
    assert isinstance(tensor_operand, Group)
    slots = [decoder.source(item, "s32") for item in decoder.vector(tensor_operand.items[1], 5 if four_rows else rank)]
    signal = Address(tile.base, 0) if stores else decoder.address(operands[2])
    ctas = decoder.source(operands[3], "b16") if multicasts else None

    def execute(warp: Warp, mask: int) -> None:
        for lane, lanes in warp.lane_groups(mask, tile.base, tensor_map.base, signal.base, *slots):
            tensor = read_tensor_map(warp, tensor_map.at(warp, lane))
            box = _find_box(
                warp, tensor, [signed(warp.registers[slot].item(lane)) for slot in slots], four_rows, stores
            )
            place = shared_operand(warp, tile, lane, own=to != "shared::cluster")
            cells = _tile_cells(warp, place, tensor, box)
            if stores:
                _store_box(warp, tensor, box, lanes, cells, operation)
                continue
            multicast = None if ctas is None else warp.registers[ctas].item(lane)
            targets = receivers(warp, place, shared_operand(warp, signal, lane), multicast, paired)
            reads = [targets[0][1].access(warp, False, Unit.BULK_LOAD)]
            if box.buffer:
                box.buffer.record_read(reads[0], warp, box.touched)
            send = partial(deliver, nbytes=box.rows * box.row_bytes, issuers=lanes.bit_count(), swizzle=tensor.swizzle)
            data = Fetched(_load_box(tensor, box))
            for receiver in targets:
                send(warp, receiver, cells, data, reads=reads if receiver is targets[0] else ())

    return execute
