"""Ampere's `cp.async`: each lane copies 4, 8 or 16 bytes from global to shared memory."""

from __future__ import annotations

from functools import partial

import numpy as np

from tcgen05.sim.counters import Work
from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.addressing import buffer_at, load, locate, store
from tcgen05.sim.instructions.modifiers import take_hints, take_space
from tcgen05.sim.instructions.sync.mbarriers import barrier_at
from tcgen05.sim.lanes import OPAQUE, WARP_SIZE, Array, common_value, flags_of, lanes_of, mask_of
from tcgen05.sim.races.accesses import Access, Unit
from tcgen05.sim.races.cells import cells_of_bytes
from tcgen05.sim.races.clocks import Plane
from tcgen05.sim.state.poison import Fetched, on_both
from tcgen05.sim.state.warp import Warp


def _read_part(warp: Warp, read: Access, start: int, length: int, size: int) -> Fetched:
    """One lane's `length` bytes, padded with zeros to `size`."""
    buffer = buffer_at(warp, start, start + length, writes=False)
    start -= buffer.base
    if start % size:
        raise warp.error("out-of-bounds", f"a misaligned address: cp.async needs a multiple of {size}")
    buffer.record_read(read, warp, partial(cells_of_bytes, np.array([start]), length))
    warp.tally[warp.instruction, Work(global_sectors=1)] += 1
    found = buffer.fetch(warp, 1, np.arange(start, start + length))
    return found.map(lambda data: np.frombuffer(data.tobytes().ljust(size, b"\0"), OPAQUE[size]))


@instruction("cp.async.ca", "cp.async.cg")
def copy(decoder: Decoder) -> Execute:
    decoder.need("shared", "shared::cta")
    decoder.need("global")
    hints = take_hints(decoder)
    target, source, size_operand, *rest = decoder.operands(3 + hints, 4 + hints)
    destination, origin, size = decoder.address(target), decoder.address(source), decoder.integer(size_operand)
    if size not in ((16,) if decoder.name.endswith("cg") else (4, 8, 16)):
        raise decoder.malformed(f"it cannot copy {size} bytes")
    limit_operand = rest[0] if len(rest) > hints else size_operand
    ignores = decoder.register_bits(limit_operand) == 1
    limit = decoder.source(limit_operand, "pred" if ignores else "u32")

    def fetch(warp: Warp, mask: int, read: Access) -> Fetched:
        lengths = ~warp.registers[limit] * size if ignores else warp.registers[limit]
        whole = mask if common_value(lengths.tobytes()) == size else mask & mask_of(lengths == size)
        if whole != mask and mask & mask_of(lengths > size):
            raise warp.error("out-of-bounds", f"the source size of a cp.async must be at most its {size} bytes")
        parts = [
            (span.mask, load(warp, span, read))
            for span in (locate(warp, "global", origin, whole, size, False) if whole else ())
        ]
        if parts and parts[0][0] == mask:
            return parts[0][1]
        for lane in lanes_of(mask & ~whole & mask_of(lengths > 0)):
            parts.append((1 << lane, _read_part(warp, read, origin.at(warp, lane), int(lengths[lane]), size)))

        def merged(*pieces: Array) -> Array:
            values = np.zeros(WARP_SIZE, OPAQUE[size])
            for (lanes, _), piece in zip(parts, pieces, strict=True):
                np.copyto(values, piece, where=flags_of(lanes))
            return values

        return on_both(merged, *(piece for _, piece in parts))

    def execute(warp: Warp, mask: int) -> None:
        queue = warp.queue(Unit.CP_ASYNC)
        write, data = queue.issue(warp, True), fetch(warp, mask, queue.access(warp, False))
        for span in locate(warp, "cta", destination, mask, size, writes=True):
            store(warp, span, write, data.value, data.twin)

    return execute


@instruction("cp.async.commit_group")
def commit(decoder: Decoder) -> Execute:
    return lambda warp, mask: warp.queue(Unit.CP_ASYNC).commit(mask)


@instruction("cp.async.wait_group", "cp.async.wait_all")
def wait(decoder: Decoder) -> Execute:
    everything = decoder.name.endswith("all")
    pending = 0 if everything else decoder.integer(decoder.operands(1)[0])

    def execute(warp: Warp, mask: int) -> None:
        queue = warp.queue(Unit.CP_ASYNC)
        if everything:
            queue.commit(mask)
        tick = queue.finished_leaving(pending, mask)
        warp.clock.learn(queue.agent, tick, Plane.LANES)
        warp.by_lane.learn_own(mask, queue.agent, tick)

    return execute


@instruction("cp.async.mbarrier.arrive")
def arrive_when_copied(decoder: Decoder) -> Execute:
    decoder.need("b64")
    counted, space, address = decoder.take("noinc"), take_space(decoder), decoder.address(decoder.operands(1)[0])

    def execute(warp: Warp, mask: int) -> None:
        queue = warp.queue(Unit.CP_ASYNC)
        for lane, lanes in warp.turns(mask, address.base):
            barrier, access, clock = barrier_at(warp, space, address, lane), queue.issue(warp, True), warp.release()
            clock.learn(queue.agent, queue.issued, Plane.LANES)
            clock.learn_in(Plane.LANES, warp.by_lane.agent_for(queue.agent, lanes), queue.issued)
            if not counted:
                barrier.pending += lanes.bit_count()
            warp.cluster.agenda.later(access, partial(barrier.arrive, lanes.bit_count(), clock, access), after=queue)

    return execute
