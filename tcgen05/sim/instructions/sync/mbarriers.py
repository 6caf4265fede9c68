"""The `mbarrier` instructions."""

from __future__ import annotations

import numpy as np

from tcgen05.sim.decode.decoder import Address, Decoder, instruction
from tcgen05.sim.decode.op import Execute, Flow, Wait
from tcgen05.sim.instructions.addressing import own_offset, shared_address
from tcgen05.sim.instructions.modifiers import take_space
from tcgen05.sim.lanes import splat
from tcgen05.sim.ptx.operands import Name
from tcgen05.sim.races.accesses import Unit
from tcgen05.sim.state.mbarrier import Mbarrier
from tcgen05.sim.state.warp import Warp

_PENDING_SHIFT = 32  # an arrival's opaque state holds its phase, and above this the count that was pending


def barrier_at(warp: Warp, space: str, address: Address, lane: int) -> Mbarrier:
    place = shared_address(warp, space, address, lane)
    if space == "cta":
        return warp.cta.mbarriers.find(warp, own_offset(warp, place))
    cta, offset = warp.cluster.cta_at(warp, place)
    return cta.mbarriers.find(warp, offset)


def _take_qualifiers(decoder: Decoder) -> tuple[str, bool]:
    """The state space, and whether the operation is relaxed."""
    decoder.need("b64")
    decoder.take("cta", "cluster")
    return take_space(decoder), decoder.take("release", "acquire", "relaxed") == "relaxed"


@instruction("mbarrier.init")
def initialise(decoder: Decoder) -> Execute:
    (space, _), (place, count_operand) = _take_qualifiers(decoder), decoder.operands(2)
    address, count = decoder.address(place), decoder.source(count_operand, "u32")

    def execute(warp: Warp, mask: int) -> None:
        for lane, _ in warp.lane_groups(mask, address.base, count):
            offset = own_offset(warp, shared_address(warp, space, address, lane))
            warp.cta.mbarriers.init(warp, offset, warp.registers[count].item(lane))

    return execute


@instruction("mbarrier.inval")
def invalidate(decoder: Decoder) -> Execute:
    (space, _), address = _take_qualifiers(decoder), decoder.address(decoder.operands(1)[0])

    def execute(warp: Warp, mask: int) -> None:
        for lane, _ in warp.lane_groups(mask, address.base):
            warp.cta.mbarriers.invalidate(warp, own_offset(warp, shared_address(warp, space, address, lane)))

    return execute


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def count_bytes(decoder: Decoder) -> Execute:
    (space, _), (place, count_operand) = _take_qualifiers(decoder), decoder.operands(2)
    address, count, expects = decoder.address(place), decoder.source(count_operand, "u32"), "expect" in decoder.name

    def execute(warp: Warp, mask: int) -> None:
        for lane, lanes in warp.lane_groups(mask, address.base, count):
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
    (space, relaxed), expects, drops = _take_qualifiers(decoder), decoder.take("expect_tx"), "drop" in decoder.name
    decoder.take("noComplete")
    target, place, *rest = decoder.operands(2 + bool(expects), 3)
    address, state = decoder.address(place), None if target == Name("_") else decoder.destination(target, "b64")
    amount = decoder.source(rest[0], "u32") if rest else decoder.symbols.constant(1, 32)

    def execute(warp: Warp, mask: int) -> None:
        groups = warp.lane_groups(mask, address.base, amount)
        barriers = [barrier_at(warp, space, address, lane) for lane, _ in groups]
        _note_unfinished_load(warp)
        access, clock = warp.access(True), warp.release(relaxed)
        for barrier, (lane, lanes) in zip(barriers, groups, strict=True):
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
    (space, relaxed), by_parity = _take_qualifiers(decoder), decoder.take("parity")
    target, place, awaited, *_ = decoder.operands(3, 4)
    address, phase = decoder.address(place), decoder.source(awaited, "u32" if by_parity else "b64")
    done = decoder.destination(target, "pred")

    def execute(warp: Warp, mask: int) -> Flow:
        flow = None
        for lane, lanes in warp.lane_groups(mask, address.base, phase):
            barrier, parity = barrier_at(warp, space, address, lane), warp.registers[phase].item(lane) & 1
            if barrier.home.rank != warp.cta.rank:
                raise warp.error("cluster", f"a warp can wait only on its own CTA's mbarriers, not {barrier}")
            passed = barrier.try_wait(warp, parity, relaxed)
            warp.write(done, splat(passed, 1), lanes)
            if not passed and warp.is_spinning(barrier.offset, barrier.current.tick):
                flow = _until_next_phase(barrier, parity)
        return flow

    return execute


def _until_next_phase(barrier: Mbarrier, parity: int) -> Wait:
    phase = barrier.phase
    return Wait(
        lambda: barrier.phase != phase, lambda: f"waits with parity {parity} on {barrier.describe()}", is_poll=True
    )


@instruction("mbarrier.pending_count")
def pending_count(decoder: Decoder) -> Execute:
    return decoder.elementwise(lambda state: (state >> _PENDING_SHIFT).astype(np.uint32), "u32", decoder.need("b64"))
