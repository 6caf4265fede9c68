"""`tcgen05.mma`: dense and sparse, block-scaled, weight-stationary, and across a pair of CTAs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from descriptors import KINDS, Decoding, Feature, InstructionDescriptor, ZeroColumnMask
from tcgen05.sim.counters import Work
from tcgen05.sim.decode.decoder import Address, Decoder, instruction, is_address
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.checks import checked
from tcgen05.sim.instructions.tensor_cores.collectors import Collector, take_collector
from tcgen05.sim.instructions.tensor_cores.datapath import Datapath, read_metadata, read_scales
from tcgen05.sim.instructions.tensor_cores.matrices import MatrixForm, matrix_form
from tcgen05.sim.instructions.tensor_cores.tcgen05_moves import SHIFT, shift_rows
from tcgen05.sim.instructions.tensor_cores.tcgen05_sync import group_of, require_tcgen05, single_issuer, take_cta_group
from tcgen05.sim.lanes import Array
from tcgen05.sim.numerics.formats import FORMATS
from tcgen05.sim.numerics.fragments import expand_sparse
from tcgen05.sim.numerics.tensor_core import BLACKWELL_FP4, HOPPER, Mma, decode_elements
from tcgen05.sim.ptx.operands import Group
from tcgen05.sim.races.accesses import Access, PipeOperation
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.poison import Fetched, on_both
from tcgen05.sim.state.tensor_memory import Block, Lanes, split_address
from tcgen05.sim.state.warp import Warp

_SCALE_BLOCKS = {"block16": 16, "block32": 32, "scale_vec::4X": 16, "scale_vec::2X": 32, "scale_vec::1X": 32}


@lru_cache(maxsize=256)
def _decode(
    word: int, kind: str, cta_group: int, ws: bool, block: int | None, arch: str
) -> Decoding[InstructionDescriptor]:
    return InstructionDescriptor.decode(word, kind, cta_group=cta_group, ws=ws, scale_block=block, arch=arch)


@dataclass(slots=True)
class _Operands:
    d: Address
    a: Address | int
    b: int
    metadata: Address | None
    descriptor: int
    scales: tuple[Address, ...]
    disabled_lanes: tuple[int, ...]
    accumulates: int
    input_shift: int
    column_mask: int | None
    shifts_a: bool


def _take_operands(decoder: Decoder, cta_group: int, ws: bool, sparse: bool, scaled: bool) -> _Operands:
    d, a, b, *rest = decoder.operands(5 + sparse + 2 * scaled, 7 + sparse)
    metadata = decoder.address(rest.pop(0)) if sparse else None
    descriptor = decoder.source(rest.pop(0), "b32")
    scales = tuple(decoder.address(rest.pop(0)) for _ in range(2 * scaled))
    masks = decoder.vector(rest.pop(0), 4 * cta_group) if isinstance(rest[0], Group) and rest[1:] else ()
    if len(rest) > 2:
        raise decoder.malformed("it has too many operands")
    if rest[1:] and not ws:
        require_tcgen05(decoder, Feature.MMA_SCALE_INPUT)
    return _Operands(
        decoder.address(d),
        decoder.address(a) if is_address(a) else decoder.source(a, "b64"),
        decoder.source(b, "b64"),
        metadata,
        descriptor,
        scales,
        tuple(decoder.source(item, "b32") for item in masks),
        decoder.source(rest[0], "pred"),
        decoder.integer(rest[1]) & 15 if rest[1:] and not ws else 0,
        decoder.source(rest[1], "b64") if rest[1:] and ws else None,
        is_address(a) and bool(decoder.take("ashift")),
    )


@instruction("tcgen05.mma")
def multiply(decoder: Decoder) -> Execute:
    cta_group, ws, sparse = take_cta_group(decoder), bool(decoder.take("ws")), bool(decoder.take("sp"))
    kind = KINDS[decoder.need(*(f"kind::{name}" for name in KINDS)).removeprefix("kind::")]
    collector = take_collector(decoder, ws)
    if kind.block_scaled:
        decoder.need("block_scale")
    block = _SCALE_BLOCKS.get(decoder.take(*_SCALE_BLOCKS), 32) if kind.block_scaled else None
    operands = _take_operands(decoder, cta_group, ws, sparse, kind.block_scaled)
    arch = decoder.symbols.target.architecture.name
    forms: dict[tuple[int, int], _Form] = {}

    def execute(warp: Warp, mask: int) -> None:
        lane, queue = single_issuer(warp, mask)
        key = (warp.registers[operands.descriptor].item(lane), operands.d.at(warp, lane))
        if (form := forms.get(key)) is None or form.decoding.warnings:
            decoding = _decode(key[0], kind.name, cta_group, ws, block, arch)
            shape = checked(warp, decoding, "the instruction descriptor")
            if shape.sparse != sparse:
                message = "the instruction descriptor's sparse bit must be set with .sp, and only then"
                raise warp.error("descriptor", message)
            form = forms[key] = _Form(warp, decoding, shape, key[1])
        write, read = queue.issue(warp, True), queue.access(warp, False)
        write.detail = read.detail = form.operation
        warp.tally[warp.instruction, form.work] += 1
        _Issue(warp, lane, operands, form, write, read).run(collector)

    return execute


_operation = lru_cache(maxsize=1024)(PipeOperation)  # so that equal ones are quick to compare


class _Form:
    """All that follows from an instruction descriptor and the address of D."""

    def __init__(self, warp: Warp, decoding: Decoding, shape: InstructionDescriptor, address: int) -> None:
        self.decoding, self.shape = decoding, shape
        self.bits, self.stored_k = KINDS[shape.kind].container_bits, shape.k // (1 + shape.sparse)
        self.first_lane, column = split_address(address)
        datapath = Datapath.of(warp, shape, self.first_lane)
        self.blocks = [Block(lanes, column, datapath.columns) for lanes in datapath.parts]
        self.a = matrix_form("A", range(datapath.rows), self.stored_k, self.bits, shape.transpose_a, shape.a)
        self.b = self.shifted_b(0)
        adder = BLACKWELL_FP4 if self.bits == 4 else HOPPER
        self.mma = Mma(shape.a, shape.b, shape.d, adder, shape.scale, shape.saturate, shape.sparse)
        self.operation = _operation("mma", address, (shape.m, shape.n, shape.k))
        self.work = Work(tensor_core_instructions=1, tensor_core_flops=2 * shape.m * shape.n * shape.k)

    def shifted_b(self, shift: int) -> MatrixForm:
        """Each CTA of a pair holds half of B's rows."""
        shape = self.shape
        rows = range(shift, shift + shape.n // shape.cta_group)
        return matrix_form("B", rows, shape.k, self.bits, shape.transpose_b, shape.b)


def _whole_of(*halves: Array) -> Array:
    """A pair's B, in the order in which both CTAs' products want it."""
    return np.asfortranarray(np.concatenate(halves))


@dataclass(slots=True)
class _Issue:
    """One execution of the instruction."""

    warp: Warp
    lane: int
    operands: _Operands
    form: _Form
    write: Access
    read: Access

    def run(self, collector: Collector) -> None:
        warp, form, operands = self.warp, self.form, self.operands
        ctas = group_of(warp, form.shape.cta_group)
        whole_b = self._b(ctas)
        source = operands.a.at(warp, self.lane) if isinstance(operands.a, Address) else self._register(operands.a)
        for index, cta in enumerate(ctas):
            collects = collector.action != "discard" or cta.tensor_memory.collectors
            shared_a = None if isinstance(operands.a, Address) else form.a.read(warp, cta, self.read, source)
            for part, block in enumerate(form.blocks):
                a, b = shared_a or self._tensor_a(cta, block.lanes, source), whole_b
                if collects and collector.buffer == "a" and not part:
                    collector.apply(warp, cta, (source, form.a), a)
                if len(form.blocks) > 1:
                    b = b.map(itemgetter(slice(part * block.width, (part + 1) * block.width)))
                self._accumulate(cta, index, block, a, b)
            if collects and collector.buffer != "a":
                collector.apply(warp, cta, (self._register(operands.b), form.b), whole_b)
            if operands.shifts_a:
                shift = warp.access_by(self.write.unit, self.write.agent, self.write.tick, True)
                shift.detail = SHIFT
                shift_rows(warp, cta.tensor_memory, shift, split_address(source)[1])

    def _register(self, slot: int) -> Any:
        return self.warp.registers[slot].item(self.lane)

    def _tensor_a(self, cta: Cta, lanes: Lanes, address: int) -> Fetched:
        form, (lane, column) = self.form, split_address(address)
        if form.shape.transpose_a:
            raise self.warp.error("descriptor", "an A in tensor memory is K-major, so transpose_a must not be set")
        if lane != form.first_lane:
            message = f"A starts at lane {lane} and D at lane {form.first_lane}, but they must agree"
            raise self.warp.error("tmem", message)
        words = cta.tensor_memory.read(self.warp, self.read, Block(lanes, column, form.stored_k * form.bits // 32))
        return words.map(lambda data: decode_elements(data.copy().view(np.uint8), form.shape.a, form.bits))

    def _b(self, ctas: list[Cta]) -> Fetched:
        shape, slot, matrix, zeros = self.form.shape, self.operands.column_mask, self.form.b, None
        if slot is not None:
            columns = checked(self.warp, ZeroColumnMask.decode(self._register(slot)), "the zero-column mask")
            if columns.column_shift and shape.transpose_b:
                raise self.warp.error("unsupported", "the simulator shifts B's columns only when B is K-major")
            zeros, matrix = columns.zeroed(shape), self.form.shifted_b(columns.column_shift)
        word = self._register(self.operands.b)
        b = matrix.read(self.warp, ctas[0], self.read, word)
        if len(ctas) > 1:
            b = on_both(_whole_of, b, matrix.read(self.warp, ctas[1], self.read, word))
        return b if zeros is None else b.map(lambda values: np.where(zeros[:, None], 0, values))

    def _accumulate(self, cta: Cta, index: int, block: Block, a: Fetched, b: Fetched) -> None:
        warp, shape, operands, memory = self.warp, self.form.shape, self.operands, cta.tensor_memory
        if operands.metadata:
            address, warn = operands.metadata.at(warp, self.lane), partial(warp.warn, "descriptor")
            selectors = read_metadata(warp, self.read, memory, address, block.lanes, shape)
            a = on_both(partial(expand_sparse, type_=shape.a, warn=warn, paired=self.form.bits == 4), a, selectors)
        if shape.negate_a != shape.negate_b:
            a = a.map(np.negative)
        accumulates, disabled = self._register(operands.accumulates), 0
        for word, slot in enumerate(operands.disabled_lanes[4 * index :][:4]) if operands.disabled_lanes else ():
            disabled |= self._register(slot) << 32 * word
        plain = accumulates and not (disabled or a.twin or b.twin or operands.input_shift)
        in_place = plain and self.form.mma.adds_in_place(warp.machine.numerics)
        if in_place and (sums := memory.sums_to_update(warp, self.write, block)):
            return sums.add(a.value, b.value)

        scales = [
            read_scales(warp, self.read, memory, address.at(warp, self.lane), block, shape, name)
            for address, name in zip(operands.scales, "ab", strict=False)
        ]
        # The write that follows checks everything that this read would.
        result = on_both(self._product, a, b, memory.read(warp, None, block) if accumulates else None, *scales)
        if disabled:
            kept = [row for row, lane in enumerate(block.lanes) if not disabled >> lane & 1]
            lanes = tuple(block.lanes[row] for row in kept)
            block, result = Block(lanes, block.first, block.width), result.map(itemgetter(kept))
        return memory.write(warp, self.write, block, result)

    def _product(self, a: Array, b: Array, c: Array | None, *scales: Array) -> Array:
        mma, shift = self.form.mma, self.operands.input_shift
        if c is not None and mma.d == "f16":
            c = c.astype(np.uint16)
        if c is not None and shift:
            c = FORMATS[mma.d].encode(FORMATS[mma.d].decode(c) * np.float32(2.0**-shift))
        return mma(self.warp.machine.numerics, a, b, c, (scales[0], scales[1]) if scales else None)
