"""`tcgen05.mma`: dense and sparse, block-scaled, weight-stationary, and across a pair of CTAs."""

from __future__ import annotations

from functools import lru_cache, partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from descriptors import KINDS, Decoding, Feature, InstructionDescriptor, ZeroColumnMask
from tcgen05.sim.decode.decoder import Address, Decoder, instruction, is_address
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.checks import checked
from tcgen05.sim.instructions.tensor_cores.datapath import Datapath, read_metadata, read_scales
from tcgen05.sim.instructions.tensor_cores.matrices import matrix_form
from tcgen05.sim.instructions.tensor_cores.tcgen05_moves import shift_rows
from tcgen05.sim.instructions.tensor_cores.tcgen05_sync import group_of, require_tcgen05, single_issuer, take_cta_group
from tcgen05.sim.lanes import Array
from tcgen05.sim.numerics.formats import FORMATS
from tcgen05.sim.numerics.fragments import expand_sparse
from tcgen05.sim.numerics.tensor_core import BLACKWELL_FP4, HOPPER, Mma, add_product, decode_elements
from tcgen05.sim.ptx.operands import Group
from tcgen05.sim.races.accesses import Access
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


class _Operands(NamedTuple):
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
    decoder.take_prefixed("collector::")  # a hint: the operand must stay unchanged either way
    if kind.block_scaled:
        decoder.need("block_scale")
    block = _SCALE_BLOCKS.get(decoder.take(*_SCALE_BLOCKS), 32) if kind.block_scaled else None
    operands = _take_operands(decoder, cta_group, ws, sparse, kind.block_scaled)
    arch = decoder.symbols.target.architecture.name

    def execute(warp: Warp, mask: int) -> None:
        lane, queue = single_issuer(warp, mask)
        word = warp.registers[operands.descriptor].item(lane)
        shape = checked(warp, _decode(word, kind.name, cta_group, ws, block, arch), "the instruction descriptor")
        if shape.sparse != sparse:
            raise warp.error(
                "descriptor", "the instruction descriptor's sparse bit must be set with .sp, and only then"
            )
        _Issue(warp, lane, operands, shape, queue.issue(warp, True), queue.access(warp, False)).run()

    return execute


class _Issue(NamedTuple):
    """One execution of the instruction."""

    warp: Warp
    lane: int
    operands: _Operands
    shape: InstructionDescriptor
    write: Access
    read: Access

    def run(self) -> None:
        warp, shape = self.warp, self.shape
        ctas = group_of(warp, shape.cta_group)
        first_lane, column = split_address(self.operands.d.at(warp, self.lane))
        datapath = Datapath.of(warp, shape, first_lane)
        b = self._b(ctas)
        for index, cta in enumerate(ctas):
            shared_a = self._shared_a(cta, datapath)
            for part, lanes in enumerate(datapath.parts):
                a = shared_a or self._tensor_a(cta, lanes, first_lane)
                columns = slice(part * datapath.columns, (part + 1) * datapath.columns)
                self._accumulate(cta, index, Block(lanes, column, datapath.columns), a, b.map(itemgetter(columns)))
            if self.operands.shifts_a and isinstance(self.operands.a, Address):
                shift_rows(warp, cta.tensor_memory, self.write, split_address(self.operands.a.at(warp, self.lane))[1])

    @property
    def _bits(self) -> int:
        return KINDS[self.shape.kind].container_bits

    def _register(self, slot: int) -> int:
        return int(self.warp.registers[slot].item(self.lane))

    def _from_shared(self, cta: Cta, slot: int, name: str, rows: range, k: int) -> Fetched:
        shape = self.shape
        type_, transposed = (shape.a, shape.transpose_a) if name == "A" else (shape.b, shape.transpose_b)
        form = matrix_form(name, rows, k, self._bits, transposed, type_)
        return form.read(self.warp, cta, self.read, self._register(slot))

    def _shared_a(self, cta: Cta, datapath: Datapath) -> Fetched | None:
        if isinstance(self.operands.a, Address):
            return None
        return self._from_shared(
            cta, self.operands.a, "A", range(datapath.rows), self.shape.k // (1 + self.shape.sparse)
        )

    def _tensor_a(self, cta: Cta, lanes: Lanes, first_lane: int) -> Fetched:
        assert isinstance(self.operands.a, Address)
        shape, (lane, column) = self.shape, split_address(self.operands.a.at(self.warp, self.lane))
        if shape.transpose_a:
            raise self.warp.error("descriptor", "an A in tensor memory is K-major, so transpose_a must not be set")
        if lane != first_lane:
            raise self.warp.error("tmem", f"A starts at lane {lane} and D at lane {first_lane}, but they must agree")
        block = Block(lanes, column, shape.k // (1 + shape.sparse) * self._bits // 32)
        words = cta.tensor_memory.read(self.warp, self.read, block)
        return words.map(lambda data: decode_elements(data.copy().view(np.uint8), shape.a, self._bits))

    def _b(self, ctas: list[Cta]) -> Fetched:
        """Each CTA of a pair holds half of B's rows."""
        shape, slot = self.shape, self.operands.column_mask
        zeros, shift = None, 0
        if slot is not None:
            columns = checked(self.warp, ZeroColumnMask.decode(self._register(slot)), "the zero-column mask")
            zeros, shift = columns.zeroed(shape), columns.column_shift
        if shift and shape.transpose_b:
            raise self.warp.error("unsupported", "the simulator shifts B's columns only when B is K-major")
        rows = range(shift, shift + shape.n // len(ctas))
        halves = [self._from_shared(cta, self.operands.b, "B", rows, shape.k) for cta in ctas]
        b = on_both(lambda *parts: np.concatenate(parts), *halves) if halves[1:] else halves[0]
        return b if zeros is None else b.map(lambda values: np.where(zeros[:, None], 0, values))

    def _accumulate(self, cta: Cta, index: int, block: Block, a: Fetched, b: Fetched) -> None:
        warp, shape, operands, memory = self.warp, self.shape, self.operands, cta.tensor_memory
        if operands.metadata:
            selectors = read_metadata(
                warp, self.read, memory, operands.metadata.at(warp, self.lane), block.lanes, shape
            )
            a = on_both(
                partial(expand_sparse, type_=shape.a, warn=partial(warp.warn, "descriptor"), paired=self._bits == 4),
                a,
                selectors,
            )
        scales = [
            read_scales(warp, self.read, memory, address.at(warp, self.lane), block, shape, name)
            for address, name in zip(operands.scales, "ab", strict=False)
        ]
        mma = Mma(
            shape.a,
            shape.b,
            shape.d,
            BLACKWELL_FP4 if self._bits == 4 else HOPPER,
            shape.scale,
            shape.saturate,
            shape.sparse,
        )

        def compute(x: Array, y: Array, z: Array | None, *factors: Array) -> Array:
            if z is not None and shape.d == "f16":
                z = z.astype(np.uint16)
            if z is not None and operands.input_shift:
                z = FORMATS[shape.d].encode(FORMATS[shape.d].decode(z) * np.float32(2.0**-operands.input_shift))
            x = -x if shape.negate_a != shape.negate_b else x
            return mma(warp.machine.numerics, x, y, z, (factors[0], factors[1]) if factors else None)

        accumulates, disabled = self._register(operands.accumulates), 0
        for word, slot in enumerate(operands.disabled_lanes[4 * index :][:4]):
            disabled |= self._register(slot) << 32 * word
        plain = not (disabled or a.twin or b.twin or operands.input_shift or shape.negate_a != shape.negate_b)
        in_place = accumulates and plain and mma.adds_in_place(warp.machine.numerics)
        if in_place and (sums := memory.sums_to_update(warp, self.write, block)) is not None:
            return add_product(sums, a.value, b.value)
        # The write that follows checks everything that this read would.
        result = on_both(compute, a, b, memory.read(warp, None, block) if accumulates else None, *scales)
        if disabled:
            kept = [row for row, lane in enumerate(block.lanes) if not disabled >> lane & 1]
            block, result = block._replace(lanes=tuple(block.lanes[row] for row in kept)), result.map(itemgetter(kept))
        return memory.write(warp, self.write, block, result)
