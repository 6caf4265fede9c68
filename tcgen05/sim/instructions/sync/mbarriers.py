"""The `mbarrier` instructions."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from tcgen05.sim.decode.decoder import Address, Decoder, instruction
from tcgen05.sim.decode.op import Cause, Execute, Flow, Wait
from tcgen05.sim.instructions.addressing import own_offset, shared_address
from tcgen05.sim.instructions.modifiers import take_space
from tcgen05.sim.lanes import splat
from tcgen05.sim.ptx.operands import Name
from tcgen05.sim.races.accesses import Unit
from tcgen05.sim.state.mbarrier import Mbarrier
from tcgen05.sim.state.memory import OFFSET_MASK, RANK_SHIFT
from tcgen05.sim.state.warp import Warp

_PENDING_SHIFT = 32  # an arrival's opaque state holds its phase, and above this the count that was pending


def barrier_at(warp: Warp, space: str, address: Address, lane: int) -> Mbarrier:
    place = warp.registers[address.base].item(lane) + address.offset
    if space != "generic" and place >> RANK_SHIFT == warp.cta.rank:
        return warp.cta.mbarriers.find(warp, place & OFFSET_MASK)
    place = shared_address(warp, space, address, lane)
    if space == "cta":
        return warp.cta.mbarriers.find(warp, own_offset(warp, place))
    cta, offset = warp.cluster.cta_at(warp, place)
    return cta.mbarriers.find(warp, offset)


class _Qualifiers(NamedTuple):
    space: str
    relaxed: bool
    beyond_cta: bool


def _take_qualifiers(decoder: Decoder) -> _Qualifiers:
    decoder.need("b64")
    beyond_cta = decoder.take("cta", "cluster") == "cluster"
    return _Qualifiers(take_space(decoder), decoder.take("release", "acquire", "relaxed") == "relaxed", beyond_cta)


@instruction("mbarrier.init")
def initialise(decoder: Decoder) -> Execute:
    space, (place, count_operand) = _take_qualifiers(decoder).space, decoder.operands(2)
    address, count = decoder.address(place), decoder.source(count_operand, "u32")

    def execute(warp: Warp, mask: int) -> None:
        for lane, _ in warp.turns(mask, address.base, count):
            offset = own_offset(warp, shared_address(warp, space, address, lane))
            warp.cta.mbarriers.init(warp, offset, warp.registers[count].item(lane))

    return execute


@instruction("mbarrier.inval")
def invalidate(decoder: Decoder) -> Execute:
    space, address = _take_qualifiers(decoder).space, decoder.address(decoder.operands(1)[0])

    def execute(warp: Warp, mask: int) -> None:
        for lane, _ in warp.turns(mask, address.base):
            warp.cta.mbarriers.invalidate(warp, own_offset(warp, shared_address(warp, space, address, lane)))

    return execute


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def count_bytes(decoder: Decoder) -> Execute:
    space, (place, count_operand) = _take_qualifiers(decoder).space, decoder.operands(2)
    address, count, expects = decoder.address(place), decoder.source(count_operand, "u32"), "expect" in decoder.name

    def execute(warp: Warp, mask: int) -> None:
        for lane, lanes in warp.turns(mask, address.base, count):
            barrier = barrier_at(warp, space, address, lane)
            nbytes = warp.registers[count].item(lane) * lanes.bit_count()
            if expects:
                barrier.expect(warp, nbytes)
            else:
                access = warp.access(True)
                barrier.receive(nbytes, warp.release(relaxed=True), access)

    return execute


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(decoder: Decoder) -> Execute:
    space, relaxed, beyond_cta = _take_qualifiers(decoder)
    expects, drops = decoder.take("expect_tx"), "drop" in decoder.name
    decoder.take("noComplete")
    target, place, *rest = decoder.operands(2 + bool(expects), 3)
    address, state = decoder.address(place), None if target == Name("_") else decoder.destination(target, "b64")
    amount = decoder.source(rest[0], "u32") if rest else decoder.symbols.constant(1, 32)

    def execute(warp: Warp, mask: int) -> None:
        _note_unfinished_load(warp)
        for lane, lanes in warp.turns(mask, address.base, amount):
            barrier, access = barrier_at(warp, space, address, lane), warp.access(True)
            # A relaxed arrival has the scope of the fence before it.
            clock = warp.release(relaxed, (relaxed or not beyond_cta) and barrier.home.rank != warp.cta.rank)
            total = warp.registers[amount].item(lane) * lanes.bit_count()
            count = lanes.bit_count() if expects else total
            barrier.make_room(warp)
            if expects:
                barrier.expect(warp, total)
            if state is not None:
                warp.write(state, splat(barrier.pending << _PENDING_SHIFT | barrier.phase, 64), lanes)
            barrier.expected -= count * drops
            barrier.arrive(count, clock, access)

    return execute


def _note_unfinished_load(warp: Warp) -> None:
    queue = warp.queues.get((Unit.TMEM_LOAD, None))
    if queue and queue.last and not queue.last.known_to(warp.clock):
        queue.last.detail = warp.site("arrives while that tcgen05.ld is outstanding")
        message = "the warp arrives while a tcgen05.ld is outstanding: execute tcgen05.wait::ld before releasing"
        warp.warn("race", message, queue.last.site("is outstanding"))


@instruction("mbarrier.try_wait", "mbarrier.test_wait")
def wait(decoder: Decoder) -> Execute:
    (space, relaxed, beyond_cta), by_parity = _take_qualifiers(decoder), decoder.take("parity")
    target, place, awaited, *_ = decoder.operands(3, 4)
    address, phase = decoder.address(place), decoder.source(awaited, "u32" if by_parity else "b64")
    done = decoder.destination(target, "pred")

    def execute(warp: Warp, mask: int) -> Flow:
        flow = None
        for lane, lanes in warp.turns(mask, address.base, phase):
            barrier, parity = barrier_at(warp, space, address, lane), warp.registers[phase].item(lane) & 1
            if barrier.home.rank != warp.cta.rank:
                raise warp.error("cluster", f"a warp can wait only on its own CTA's mbarriers, not {barrier}")
            passed = barrier.try_wait(warp, barrier.users[warp.actor.agent], parity, relaxed, beyond_cta)
            warp.write(done, splat(passed, 1), lanes)
            if not passed and warp.is_spinning(barrier.offset, barrier.current.tick):
                flow = _until_next_phase(barrier, parity)
        return flow

    return execute


def _until_next_phase(barrier: Mbarrier, parity: int) -> Wait:
    return Wait(
        partial(getattr, barrier.current, "complete"),
        lambda: f"waits with parity {parity} on {barrier.describe()}",
        is_poll=True,
        cause=partial(_why_stuck, barrier, parity),
    )


def _why_stuck(barrier: Mbarrier, parity: int) -> Cause:
    came, expected = barrier.expected - barrier.pending, barrier.expected_bytes
    if barrier.surplus:
        return Cause(1, f"{barrier.count_is_too_low()}, so its phases run ahead: check the count")
    if not barrier.pending:
        return Cause(2, f"{barrier} expects {expected} bytes, but only {barrier.received_bytes} are sent to it")
    if came or barrier.received_bytes:
        return Cause(3, f"{barrier} has a count of {barrier.expected}, but only {came} arrivals come: check the count")
    hint = " (a producer's first lap waits with parity 1)" if not barrier.phase else ""
    message = f"a wait with parity {parity} is for a phase of {barrier} at which nothing arrives"
    return Cause(4 + bool(barrier.phase), f"{message}: check the parity{hint}, and who should arrive")


@instruction("mbarrier.pending_count")
def pending_count(decoder: Decoder) -> Execute:
    return decoder.elementwise(lambda state: (state >> _PENDING_SHIFT).astype(np.uint32), "u32", decoder.need("b64"))
