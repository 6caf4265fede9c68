"""Moves between registers, and conversions between address spaces."""

from __future__ import annotations

from functools import partial

import numpy as np

from descriptors import Feature
from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute, Formula, Nature
from tcgen05.sim.instructions.modifiers import take_space
from tcgen05.sim.lanes import STORAGE, WARP_SIZE, Array, interleaved, splat
from tcgen05.sim.ptx.operands import Group, Name
from tcgen05.sim.ptx.syntax import TYPE_BITS
from tcgen05.sim.state.memory import LOCAL_WINDOW, OFFSET_MASK, RANK_SHIFT, SHARED_WINDOW
from tcgen05.sim.state.warp import Warp

_TIMERS = {"%clock": 0, "%clock64": 0, "%globaltimer": 0, "%globaltimer_lo": 0, "%clock_hi": 32, "%globaltimer_hi": 32}
_WINDOWS = {"global": 0, "cta": SHARED_WINDOW, "cluster": SHARED_WINDOW, "local": LOCAL_WINDOW}


@instruction("mov")
def move(decoder: Decoder) -> Execute:
    type_ = decoder.need(*TYPE_BITS)
    bits, (target, source) = TYPE_BITS[type_], decoder.operands(2)
    if isinstance(source, Name) and source.name in _TIMERS:
        d, shift = decoder.destination(target, type_), _TIMERS[source.name]
        return lambda warp, mask: warp.write(d, splat(warp.machine.steps >> shift, bits), mask)

    decoder.op.copies = True
    parts = next((len(side.items) for side in (target, source) if isinstance(side, Group)), 1)
    if parts == 1:
        a, d = decoder.source(source, type_), decoder.destination(target, type_)
        decoder.op.pure, decoder.op.formulas = True, (Formula(None, d, (a,)),)
        decoder.op.sets_constant = not decoder.symbols.is_register(a)
        return lambda warp, mask: warp.write(d, warp.registers[a], mask)
    if parts not in (2, 4) or bits // parts < 8:
        raise decoder.malformed(f"a .{type_} cannot be made of {parts} parts")
    part = f"b{bits // parts}"
    if isinstance(source, Group):
        slots = [decoder.source(item, part) for item in decoder.vector(source, parts)]
        return decoder.compute(
            lambda *each: interleaved(each).view(STORAGE[bits]), decoder.destination(target, type_), *slots
        )

    whole, pieces = decoder.source(source, type_), decoder.destinations(target, part, parts)
    decoder.op.pure = True
    decoder.op.formulas = pieces_of(pieces, bits, (whole,))

    def unpack(warp: Warp, mask: int) -> None:
        warp.write_block(
            pieces, warp.registers[whole].view(STORAGE[bits // parts]).reshape(WARP_SIZE, -1).T.copy(), mask
        )

    return unpack


def pieces_of(
    targets: tuple[int, ...], bits: int, sources: tuple[int, ...], whole: int | None = None
) -> tuple[Formula, ...]:
    """Cuts a value of `bits` into registers. It is the one source, or else the `whole` that a formula just made."""
    return tuple(
        Formula(partial(_piece, index, len(targets)), slot, sources, (bits, index, len(targets)), Nature.FLOAT, whole)
        for index, slot in enumerate(targets)
    )


def _piece(index: int, parts: int, whole: Array) -> Array:
    return whole.view(STORAGE[8 * whole.itemsize // parts])[index::parts].copy()


def _space(decoder: Decoder) -> str:
    if (space := take_space(decoder)) == "generic":
        raise decoder.unsupported("expected a state space")
    return space


@instruction("cvta")
def convert_address(decoder: Decoder) -> Execute:
    sign, space, type_ = -1 if decoder.take("to") else 1, _space(decoder), decoder.need("u64")
    target, operand = decoder.operands(2)
    a, d = decoder.source(operand, type_), decoder.destination(target, type_)
    if space != "bank":
        return decoder.compute(partial(np.add, np.uint64(sign * _WINDOWS[space] % 2**64)), d, a)
    decoder.op.pure = True

    def execute(warp: Warp, mask: int) -> None:
        warp.write(d, warp.registers[a] + splat(sign * warp.machine.memory.bank, 64), mask)

    return execute


@instruction("isspacep")
def is_in_space(decoder: Decoder) -> Execute:
    if (space := _space(decoder)) == "bank":
        raise decoder.unsupported()
    target, operand = decoder.operands(2)
    a, d = decoder.source(operand, "u64"), decoder.destination(target, "pred")

    def execute(warp: Warp, mask: int) -> None:
        offset = warp.registers[a] - np.uint64(_WINDOWS[space])
        inside = offset >> RANK_SHIFT == warp.cta.rank if space == "cta" else offset >> 56 == 0
        warp.write(d, inside, mask)

    return execute


@instruction("mapa")
def map_address(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.has(Feature.CLUSTERS))
    window, type_ = 0 if decoder.take("shared::cluster") else SHARED_WINDOW, decoder.need("u32", "u64")

    def function(address: Array, rank: Array) -> Array:
        return (address & OFFSET_MASK | rank << RANK_SHIFT) + address.dtype.type(window % (1 << TYPE_BITS[type_]))

    return decoder.elementwise(function, type_, type_, "u32")


@instruction("getctarank")
def rank_of_address(decoder: Decoder) -> Execute:
    decoder.take("shared::cluster")
    return decoder.elementwise(lambda a: a.astype(np.uint32) >> RANK_SHIFT, "u32", decoder.need("u32", "u64"))
