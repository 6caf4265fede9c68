"""Data in and out of tensor memory: `tcgen05.ld`, `st`, `cp` and `shift`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from operator import itemgetter

import numpy as np

from descriptors import Feature
from tcgen05.sim.decode.decoder import Address, Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.checks import require_whole_warp
from tcgen05.sim.instructions.scalar.floating import pick_float
from tcgen05.sim.instructions.scalar.integer import typed
from tcgen05.sim.instructions.tensor_cores.matrices import matrix_form
from tcgen05.sim.instructions.tensor_cores.tcgen05_sync import group_of, require_tcgen05, single_issuer, take_cta_group
from tcgen05.sim.lanes import WARP_SIZE, Array
from tcgen05.sim.numerics.formats import F32, unpack_fields
from tcgen05.sim.races.accesses import Access, PipeOperation, Unit
from tcgen05.sim.state.poison import on_both
from tcgen05.sim.state.registers import Loan
from tcgen05.sim.state.tensor_memory import LANES, QUADRANTS, Block, TensorMemory, split_address
from tcgen05.sim.state.warp import Warp

SHIFT = PipeOperation("shift")
_SHIFTED_COLUMNS = 8  # the 32 bytes of each row of A that one MMA reads
_REGISTERS_PER_REPEAT = {"32x32b": 1, "16x32bx2": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4}

# The source row that each lane of tensor memory gets from a tcgen05.cp.
_LANE = np.arange(LANES)
_COPY_ROWS = {
    ("128x256b", ""): _LANE,
    ("128x128b", ""): _LANE,
    ("64x128b", "warpx2::02_13"): _LANE % 64,
    ("64x128b", "warpx2::01_23"): _LANE // 64 * 32 + _LANE % 32,
    ("32x128b", "warpx4"): _LANE % 32,
    ("4x256b", ""): np.arange(QUADRANTS),
}


@dataclass(slots=True)
class _Transfer:
    """A load or store: one block of tensor memory for the warp, or one for each half of it."""

    lanes: int
    columns: int
    offsets: tuple[int, ...]  # of each block, as an address
    places: Array  # for each register and thread, its word among the blocks'
    packed: bool
    known: dict[tuple[int, int], list[Block]] = field(default_factory=dict)  # by address and first own lane

    def blocks(self, warp: Warp, address: Address, mask: int) -> list[Block]:
        require_whole_warp(warp, mask)
        base, own = warp.uniform(address.base, mask) + address.offset, warp.index % QUADRANTS * WARP_SIZE
        if blocks := self.known.get((base, own)):
            return blocks
        blocks, is_proper = [], True
        for offset in self.offsets:
            lane, column = split_address((base + offset) & 0xFFFFFFFF)
            if lane % self.lanes:
                raise warp.error("tmem", f"an access of {self.lanes} lanes cannot start at lane {lane}")
            if lane - lane % WARP_SIZE != own:  # hardware ignores those bits
                message = f"warp {warp.index} reaches only lanes {own} to {own + WARP_SIZE - 1} of tensor memory, and"
                warp.warn(
                    "tmem", f"{message} gets those although it asks for lane {lane}: put {own} << 16 in the address"
                )
                lane, is_proper = own + lane % WARP_SIZE, False
            blocks.append(Block(range(lane, lane + self.lanes), column, self.columns * (1 + self.packed)))
        if is_proper:
            self.known[base, own] = blocks
        return blocks

    def to_registers(self, *blocks: Array) -> Array:
        words = np.concatenate(blocks) if blocks[1:] else blocks[0]
        return (words[:, ::2] & 0xFFFF | words[:, 1::2] << 16 if self.packed else words).take(self.places)

    def to_blocks(self, registers: Array) -> Array:
        words = np.empty(registers.size, np.uint32)
        words[self.places] = registers
        return (words.view(np.uint16).astype(np.uint32) if self.packed else words).reshape(
            len(self.offsets), self.lanes, -1
        )


def _take_transfer(decoder: Decoder, packing: str, split_operand: int) -> _Transfer:
    require_tcgen05(decoder)
    decoder.aligned()
    shape = decoder.need(*_REGISTERS_PER_REPEAT)
    count = decoder.take_count("x", 1, 2, 4, 8, 16, 32, 64, 128) * _REGISTERS_PER_REPEAT[shape]
    register, thread = np.ogrid[:count, :WARP_SIZE]
    lane, column = {
        "32x32b": (thread, register),
        "16x32bx2": (thread, register),
        "16x64b": (thread // 4 + 8 * (thread % 2), 2 * register + thread // 2 % 2),
        "16x128b": (thread // 4 + 8 * (register % 2), register // 2 * 4 + thread % 4),
        "16x256b": (thread // 4 + 8 * (register // 2 % 2), register // 4 * 8 + thread % 4 * 2 + register % 2),
    }[shape]
    columns = int(column.max()) + 1
    offsets = (0, decoder.integer(decoder.operands(3, 4)[split_operand])) if shape == "16x32bx2" else (0,)
    return _Transfer(int(shape[:2]), columns, offsets, lane * columns + column, bool(decoder.take(packing)))


@instruction("tcgen05.ld")
def load(decoder: Decoder) -> Execute:
    reduces = bool(decoder.take("red"))
    transfer = _take_transfer(decoder, "pack::16b", split_operand=-1)
    operands = decoder.operands(1 + reduces + len(transfer.offsets))
    slots = decoder.destinations(operands[0], "b32", len(transfer.places))
    address = decoder.address(operands[1 + reduces])
    if reduces:
        require_tcgen05(decoder, Feature.TMEM_LOAD_REDUCE)
        slots += (decoder.destination(operands[1], "b32"),)
    append_reduction = _take_reduction(decoder) if reduces else None
    decoder.take("b32")
    decoder.op.lends, lent = slots, frozenset(slots)

    def execute(warp: Warp, mask: int) -> None:
        warp.require_registers(len(slots))
        access, memory = warp.queue(Unit.TMEM_LOAD).issue(warp, False), warp.cta.tensor_memory
        first, *others = transfer.blocks(warp, address, mask)
        result = memory.read(warp, access, first)
        if others:
            result = on_both(transfer.to_registers, result, memory.read(warp, access, others[0]))
        else:
            result = result.map(transfer.to_registers)
        result = result.map(append_reduction) if append_reduction else result
        if warp.loans:
            warp.take_back(lent)
        warp.write_block(slots, result.value, mask, result.twin)
        warp.loans.append(Loan(lent, access))

    return execute


def _take_reduction(decoder: Decoder) -> Callable[[Array], Array]:
    name, type_ = decoder.need("min", "max"), decoder.need("f32", "u32", "s32")
    magnitude, keeps_nan = (type_ == "f32" and bool(decoder.take(word)) for word in ("abs", "NaN"))

    def append(rows: Array) -> Array:
        if type_ != "f32":
            return np.vstack([rows, reduce(typed(np.minimum if name == "min" else np.maximum, type_), rows)])
        values = F32.decode(rows & 0x7FFFFFFF if magnitude else rows).astype(np.float64)
        return np.vstack([rows, F32.encode(reduce(pick_float(name, keeps_nan), values))])

    return append


@instruction("tcgen05.st")
def store(decoder: Decoder) -> Execute:
    transfer = _take_transfer(decoder, "unpack::16b", split_operand=1)
    operands = decoder.operands(1 + len(transfer.offsets))
    address, slots = decoder.address(operands[0]), decoder.data(operands[-1], decoder.need("b32"), len(transfer.places))

    def execute(warp: Warp, mask: int) -> None:
        access = warp.queue(Unit.TMEM_STORE).issue(warp, True)
        words = warp.fetch(slots).map(transfer.to_blocks)
        for index, block in enumerate(transfer.blocks(warp, address, mask)):
            warp.cta.tensor_memory.write(warp, access, block, words.map(itemgetter(index)))

    return execute


@instruction("tcgen05.cp")
def copy(decoder: Decoder) -> Execute:
    cta_group, shape = take_cta_group(decoder), decoder.need(*dict.fromkeys(shape for shape, _ in _COPY_ROWS))
    rows = _COPY_ROWS.get((shape, decoder.take("warpx2::02_13", "warpx2::01_23", "warpx4")))
    if rows is None:
        raise decoder.malformed(f".{shape} does not go with that multicast")
    bits = int(decoder.need("b4x16_p64", "b6x16_p32")[1]) if decoder.take("b8x16") else 8
    place, source = decoder.operands(2)
    address, word, row_bytes = decoder.address(place), decoder.source(source, "b64"), int(shape[-4:-1]) // 8
    spacing, form = LANES // len(rows), matrix_form("the source", range(int(rows.max()) + 1), row_bytes, 8, False, None)

    operation = PipeOperation("cp.4x256b" if shape == "4x256b" else "cp")

    def spread(data: Array) -> Array:
        if bits < 8:
            data = (unpack_fields(data.reshape(-1, 16)[:, : 2 * bits], bits) << (6 - bits)).reshape(data.shape)
        return data.view(np.uint32)[rows]

    def execute(warp: Warp, mask: int) -> None:
        lane, queue = single_issuer(warp, mask)
        write, read = queue.issue(warp, True), queue.access(warp, False)
        write.detail = operation
        first, column = split_address(address.at(warp, lane))
        if first >= spacing:
            raise warp.error("tmem", f"a .{shape} copy cannot start at lane {first}")
        for cta in group_of(warp, cta_group):
            data = form.read(warp, cta, read, warp.registers[word].item(lane))
            cta.tensor_memory.write(
                warp, write, Block(range(first, LANES, spacing), column, row_bytes // 4), data.map(spread)
            )

    return execute


def shift_rows(warp: Warp, memory: TensorMemory, write: Access, column: int) -> None:
    """In each 32-lane quadrant, every row but the last takes the values of the next."""
    block, sources = Block(range(LANES), column, _SHIFTED_COLUMNS), np.minimum(_LANE + 1, _LANE | WARP_SIZE - 1)
    memory.write(warp, write, block, memory.read(warp, None, block).map(itemgetter(sources)))


@instruction("tcgen05.shift")
def shift(decoder: Decoder) -> Execute:
    require_tcgen05(decoder, Feature.TMEM_SHIFT)
    cta_group, address = take_cta_group(decoder), decoder.address(decoder.operands(1)[0])
    decoder.need("down")

    def execute(warp: Warp, mask: int) -> None:
        lane, queue = single_issuer(warp, mask)
        (first, column), write = split_address(address.at(warp, lane)), queue.issue(warp, True)
        write.detail = SHIFT
        if first % WARP_SIZE:
            raise warp.error("tmem", f"a shift must start at a lane that is a multiple of 32, not {first}")
        for cta in group_of(warp, cta_group):
            shift_rows(warp, cta.tensor_memory, write, column)

    return execute
