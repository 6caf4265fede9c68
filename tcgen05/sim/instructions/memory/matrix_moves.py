"""`ldmatrix`, `stmatrix` and `movmatrix`: each lane names one 16-byte row, and the warp shares out the elements."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute, SharedStore, StoreForm
from tcgen05.sim.instructions.addressing import Span, load, locate, store
from tcgen05.sim.instructions.checks import require_whole_warp
from tcgen05.sim.instructions.modifiers import take_space
from tcgen05.sim.lanes import OPAQUE, STORAGE, WARP_SIZE, Array
from tcgen05.sim.numerics.formats import unpack_fields
from tcgen05.sim.state.warp import Warp

_ROW_BYTES = 16


class _Layout(NamedTuple):
    shape: str
    transposed: bool
    registers: int

    @property
    def providers(self) -> int:
        """The lanes that name a row."""
        return (1 << 8 * self.registers) - 1


@cache
def _byte_places(layout: _Layout) -> Array:
    """For each byte of each lane of each register, its place among the rows' bytes."""
    shape, transposed, registers = layout
    register, lane, byte = np.ogrid[:registers, :WARP_SIZE, :4]
    group, position = lane // 4, lane % 4
    if shape == "m16n16":
        row, column = register // 2 * 16 + 4 * position + byte, group + 8 * (register % 2)
    elif shape == "m16n8":
        row, column = register * 8 + 2 * position + byte % 2, group + 8 * (byte // 2)
    elif transposed:
        row, column = register * 8 + 2 * position + byte // 2, 2 * group + byte % 2
    else:
        row, column = register * 8 + group, 4 * position + byte
    return (row * _ROW_BYTES + column).reshape(registers, -1)


@cache
def _store_form(layout: _Layout) -> StoreForm:
    sources = np.resize(np.argsort(_byte_places(layout), None), WARP_SIZE * _ROW_BYTES)

    def arrange(block: Array) -> Array:
        return block.view(np.uint8).take(sources).view(OPAQUE[_ROW_BYTES])

    return StoreForm(layout.registers, STORAGE[32], _ROW_BYTES, layout.providers, "matrix", arrange)


def _take_layout(decoder: Decoder, *shapes: str) -> tuple[str, _Layout]:
    decoder.aligned()
    shape, count, transposed = decoder.need(*shapes), decoder.take_count("x", 1, 2, 4), bool(decoder.take("trans"))
    if shape.startswith("m16") and (not transposed or (shape == "m16n16" and count == 4)):
        raise decoder.malformed(f".{shape} needs .trans, and fills at most four registers")
    return take_space(decoder), _Layout(shape, transposed, count * (2 if shape == "m16n16" else 1))


@instruction("ldmatrix")
def load_matrices(decoder: Decoder) -> Execute:
    space, layout = _take_layout(decoder, "m8n8", "m16n16", "m8n16")
    bits = int(decoder.need("b4x16_p64", "b6x16_p32")[1]) if decoder.need("b16", "b8", "b8x16") == "b8x16" else 8
    target, place = decoder.operands(2)
    address, slots = decoder.address(place), decoder.destinations(target, "b32", layout.registers)
    places, providers = _byte_places(layout), layout.providers

    def share_out(rows: Array) -> Array:
        data = rows.view(np.uint8)
        if bits < 8:
            data = unpack_fields(data.reshape(-1, _ROW_BYTES)[:, : 2 * bits], bits)
        return data.take(places).view(np.uint32)

    def execute(warp: Warp, mask: int) -> None:
        require_whole_warp(warp, mask)
        span = _one_span(warp, locate(warp, space, address, providers, _ROW_BYTES, writes=False))
        rows, twin = load(warp, span, warp.access(False), "matrix").map(share_out)
        warp.write_block(slots, rows, mask, twin)

    return execute


@instruction("stmatrix")
def store_matrices(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.generation >= 9)
    space, layout = _take_layout(decoder, "m8n8", "m16n8")
    form = _store_form(layout)
    decoder.need("b16", "b8")
    place, source = decoder.operands(2)
    address, slots = decoder.address(place), decoder.data(source, "b32", form.registers)
    if space == "cta":
        decoder.op.store = SharedStore(decoder.instruction, address.base, address.offset, slots, form)

    def execute(warp: Warp, mask: int) -> None:
        require_whole_warp(warp, mask)
        rows = warp.fetch(slots).map(form.arrange)
        span = _one_span(warp, locate(warp, space, address, form.lanes, _ROW_BYTES, writes=True))
        store(warp, span, warp.access(True), rows.value, rows.twin, "matrix")

    return execute


def _one_span(warp: Warp, spans: list[Span]) -> Span:
    if len(spans) > 1 or spans[0].memory is not warp.cta.shared:
        raise warp.error("out-of-bounds", "every row must lie in this CTA's shared memory")
    return spans[0]


@instruction("movmatrix")
def transpose(decoder: Decoder) -> Execute:
    decoder.aligned()
    for word in ("m8n8", "trans", "b16"):
        decoder.need(word)
    return decoder.elementwise(lambda a: a.view(np.uint16).reshape(8, 8).T.ravel().view(np.uint32), "b32", "b32")
