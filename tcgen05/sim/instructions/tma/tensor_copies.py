"""Tiled and im2col TMA: `cp.async.bulk.tensor` and its reductions."""

from __future__ import annotations

from functools import lru_cache, partial

import numpy as np

from descriptors import Feature, Im2colMap, Swizzle, TensorMap
from tcgen05.sim.counters import Work
from tcgen05.sim.decode.decoder import Address, Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.memory.atomics import REDUCTIONS
from tcgen05.sim.instructions.modifiers import take_hints
from tcgen05.sim.instructions.tma.boxes import Box, im2col_box, tiled_box
from tcgen05.sim.instructions.tma.bulk_copies import (
    SHARED_SPACES,
    Receivers,
    Reduce,
    cell_reduction,
    deliver,
    receivers,
    shared_operand,
    start_store,
)
from tcgen05.sim.instructions.tma.tensor_maps import read_tensor_map
from tcgen05.sim.instructions.tma.whole_boxes import WholeBoxes
from tcgen05.sim.lanes import Array, differs, signed
from tcgen05.sim.numerics.formats import F32, FORMATS
from tcgen05.sim.ptx.operands import Group
from tcgen05.sim.races.accesses import Access, Unit
from tcgen05.sim.races.cells import CELL, CELL_BYTES
from tcgen05.sim.state.poison import Fetched
from tcgen05.sim.state.warp import Warp

_TILE_ALIGNMENT = 128
_NAN_FILL = np.frombuffer(b"\xf7\x7f" * 8, np.uint8)  # a NaN in every float type


@lru_cache(maxsize=1024)
def _swizzled_cells(offset: int, rows: int, row_bytes: int, swizzle: Swizzle) -> tuple[Array, int]:
    """A row that is narrower than its swizzle still takes the whole span."""
    addresses = offset + np.arange(rows)[:, None] * max(row_bytes, swizzle.bytes) + np.arange(0, row_bytes, CELL_BYTES)
    addresses = swizzle.apply(addresses.ravel())
    return addresses // CELL_BYTES, int(addresses.max()) + CELL_BYTES


def _tile_cells(warp: Warp, address: int, tensor: TensorMap, box: Box | WholeBoxes) -> Array:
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


def _as_tile(tensor: TensorMap, box: Box, found: Array) -> Array:
    tile = np.zeros((box.rows, box.row_bytes), np.uint8)
    if tensor.oob_fill == "nan":
        tile.reshape(-1, CELL_BYTES)[:] = _NAN_FILL
    if box.buffer:
        found = found.view(np.uint8)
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


def _bytes_written(warp: Warp, box: Box, cells: Array) -> Array:
    """How many bytes of each cell a store changes.

    Where a row ends inside a cell, an H100 writes the whole cell. Any part beyond the buffer is left out here.
    """
    lengths, tail = np.full(cells.shape, CELL_BYTES), box.columns.stop % CELL_BYTES
    if tail and box.buffer:
        overruns = box.buffer.base + (cells[:, -1] + 1) * CELL_BYTES <= box.buffer.end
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
    lengths = _bytes_written(warp, box, cells).ravel()
    values, twin = staged.map(lambda data: data.reshape(box.rows, -1)[box.inside, : cells.shape[1]].ravel())
    cells, written = cells.ravel(), (np.arange(CELL_BYTES) < lengths[:, None]).ravel()
    if twin and differs(twin.value.view(np.uint8)[written], values.view(np.uint8)[written]):
        warp.poison_escapes("the tile stored to global memory", twin.origin)
    if reduce and (unwritten := box.buffer.unwritten(warp, box.touched())):
        warp.poison_escapes("a reduction", unwritten)
    box.buffer.record(write, warp, [((1 << n) - 1, cells[lengths == n]) for n in {CELL_BYTES, int(lengths.min())}])
    for _ in range(lanes.bit_count() if reduce else 1):
        new, whole = reduce(memory[cells], values) if reduce else values, lengths == CELL_BYTES
        memory[cells[whole]] = new[whole]
        if (tail := lengths.min()) < CELL_BYTES:
            box.buffer.data.reshape(-1, CELL_BYTES)[cells[~whole], :tail] = new[~whole, None].view(np.uint8)[:, :tail]


def _send(
    warp: Warp, targets: Receivers, cells: Array, data: Fetched, nbytes: int, tensor: TensorMap, read: Access
) -> None:
    reads, issuers = [read], warp.lanes.bit_count()
    for receiver in targets:
        deliver(warp, receiver, cells, data, nbytes=nbytes, issuers=issuers, reads=reads, swizzle=tensor.swizzle)
        reads = []


@instruction("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def copy_tile(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.has(Feature.TMA))
    rank = int(decoder.need("1d", "2d", "3d", "4d", "5d")[0])
    to = decoder.need(*SHARED_SPACES, "global")
    stores = to == "global"
    decoder.need(*SHARED_SPACES if stores else ("global",))
    decoder.need("bulk_group" if stores else "mbarrier::complete_tx::bytes")
    mode = decoder.take("tile", *(("tile::scatter4", "im2col_no_offs") if stores else ("tile::gather4", "im2col")))
    four_rows, has_taps = mode.endswith("4"), mode == "im2col"
    operation = decoder.need(*REDUCTIONS) if stores and "reduce" in decoder.name else ""
    multicasts = not stores and bool(decoder.take("multicast::cluster"))
    paired = not stores and decoder.take("cta_group::1", "cta_group::2").endswith("2")
    operands = decoder.operands(3 - stores + has_taps + multicasts + take_hints(decoder))
    tile, tensor_operand = decoder.address(operands[stores]), operands[not stores]
    tensor_map = decoder.address(tensor_operand, items=2)
    assert isinstance(tensor_operand, Group)
    slots = [decoder.source(item, "s32") for item in decoder.vector(tensor_operand.items[1], 5 if four_rows else rank)]
    signal = Address(tile.base, 0) if stores else decoder.address(operands[2])
    taps = [decoder.source(item, "u16") for item in decoder.vector(operands[3], rank - 2)] if has_taps else []
    ctas = decoder.source(operands[3 + has_taps], "b16") if multicasts else None

    def find_box(warp: Warp, lane: int, found: TensorMap | Im2colMap) -> tuple[TensorMap, Box]:
        tensor = found.tensor if isinstance(found, Im2colMap) else found
        if isinstance(found, Im2colMap) != mode.startswith("im2col"):
            raise warp.error("descriptor", "an im2col copy needs an im2col tensor map, and a tiled copy a tiled one")
        coordinates = [signed(warp.registers[slot].item(lane)) for slot in slots]
        if isinstance(found, Im2colMap):
            return tensor, im2col_box(
                warp, found, coordinates, [warp.registers[tap].item(lane) for tap in taps], stores
            )
        return tensor, tiled_box(warp, tensor, coordinates, four_rows, stores)

    def start_load(warp: Warp, lane: int, place: int, map_read: Access | None) -> tuple[Receivers, Access]:
        """Where a load lands, and its read of global memory."""
        multicast = None if ctas is None else warp.registers[ctas].item(lane)
        targets = receivers(warp, place, shared_operand(warp, signal, lane), multicast, paired)
        read = targets[0][1].access(warp, False, Unit.BULK_LOAD)
        if map_read:
            map_read.detail = read
        return targets, read

    def copy_any_box(warp: Warp, lane: int, place: int, found: TensorMap | Im2colMap, map_read: Access | None) -> None:
        tensor, box = find_box(warp, lane, found)
        nbytes, cells = box.rows * box.row_bytes, _tile_cells(warp, place, tensor, box)
        warp.tally[warp.instruction, Work(tma_bytes=nbytes)] += warp.lanes.bit_count()
        if stores:
            return _store_box(warp, tensor, box, warp.lanes, cells, operation)
        targets, read = start_load(warp, lane, place, map_read)
        if box.buffer:
            box.buffer.record_read(read, warp, box.touched)
        return _send(warp, targets, cells, box.fetch(warp).map(partial(_as_tile, tensor, box)), nbytes, tensor, read)

    def copy_whole_box(warp: Warp, lane: int, place: int, boxes: WholeBoxes, map_read: Access | None) -> bool:
        if not (found := boxes.find(warp, lane, slots, stores)):
            return False
        (buffer, first), key = found, (place, len(warp.cluster.ctas), warp.launch.shared_end)
        if (cells := boxes.tiles.get(key)) is None:
            cells = boxes.tiles[key] = _tile_cells(warp, place, boxes.tensor, boxes)
        warp.tally[warp.instruction, boxes.work] += warp.lanes.bit_count()
        if stores:
            staged, write = start_store(warp, warp.lanes, cells, False)
            if staged.twin:
                warp.poison_escapes("the tile stored to global memory", staged.twin.origin)
            buffer.record(write, warp, touched := boxes.touched(first))
            buffer.data.view(CELL)[touched[0][1]] = staged.value
        else:
            targets, read = start_load(warp, lane, place, map_read)
            buffer.record_read(read, warp, partial(boxes.touched, first))
            data = buffer.fetch(warp, CELL_BYTES, boxes.cells(first))
            _send(warp, targets, cells, data, boxes.nbytes, boxes.tensor, read)
        return True

    operand_slots, may_be_whole = (tile.base, tensor_map.base, signal.base, *slots, *taps), mode in ("", "tile")

    def execute(warp: Warp, mask: int) -> None:
        for lane, _ in warp.turns(mask, *operand_slots):
            (found, boxes), map_read = read_tensor_map(warp, tensor_map.at(warp, lane), lane)
            place = shared_operand(warp, tile, lane, own=to != "shared::cluster")
            if not (boxes and may_be_whole and not operation and copy_whole_box(warp, lane, place, boxes, map_read)):
                copy_any_box(warp, lane, place, found, map_read)

    return execute
