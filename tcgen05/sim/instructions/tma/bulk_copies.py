"""`cp.async.bulk` of plain byte ranges, and what it shares with tensor copies: delivery, multicast and bulk groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from descriptors import Feature, Swizzle
from tcgen05.sim.counters import Work
from tcgen05.sim.decode.decoder import Address, Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.addressing import buffer_at, own_offset
from tcgen05.sim.instructions.memory.atomics import REDUCTIONS, reduction
from tcgen05.sim.instructions.modifiers import MEMORY_TYPES, take_hints
from tcgen05.sim.lanes import STORAGE, Array, lowest
from tcgen05.sim.ptx.syntax import TYPE_BITS
from tcgen05.sim.races.accesses import Access, Unit
from tcgen05.sim.races.cells import CELL, CELL_BYTES, WHOLE_CELL, Cells, cells_of_bytes
from tcgen05.sim.races.clocks import Plane
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.global_memory import Buffer
from tcgen05.sim.state.mbarrier import Copy, Mbarrier
from tcgen05.sim.state.memory import RANK_SHIFT
from tcgen05.sim.state.poison import Fetched
from tcgen05.sim.state.warp import Warp

SHARED_SPACES = ("shared::cta", "shared::cluster", "shared")
Reduce = Callable[[Array, Array], Array]  # of cells
Receivers = list[tuple[Cta, Mbarrier]]


def cell_reduction(name: str, type_: str) -> Reduce | None:
    function, storage = reduction(name, type_), STORAGE[TYPE_BITS[type_]]
    return function and (lambda old, new: function(old.view(storage), new.view(storage)).view(CELL))


def receivers(warp: Warp, target: int, signal: int, multicast: int | None, paired: bool) -> Receivers:
    """The CTAs that a load lands in, each with the barrier that counts its bytes."""
    cluster = warp.cluster
    (cta, _), (owner, offset) = cluster.cta_at(warp, target), cluster.cta_at(warp, signal)
    if multicast is None and owner is not cta and not (paired and owner.rank == cta.rank ^ 1):
        message = f"the copy lands in CTA rank {cta.rank} but signals an mbarrier in rank {owner.rank}"
        raise warp.error("cluster", f"{message}: only .cta_group::2 may, and only within a pair")
    found = []
    for receiver in [cta] if multicast is None else cluster.ctas_in(warp, multicast):
        receiver.life.visit(warp)
        signalled = cluster.ctas[receiver.rank & ~1 | owner.rank & 1] if paired else receiver
        found.append((receiver, signalled.mbarriers.find(warp, offset)))
    return found


def deliver(
    warp: Warp,
    receiver: tuple[Cta, Mbarrier],
    cells: Array,
    data: Fetched,
    *,
    nbytes: int | None = None,
    issuers: int = 1,
    reads: Sequence[Access] = (),
    swizzle: Swizzle | None = None,
    reduce: Reduce | None = None,
) -> Access:
    """Write cells of shared memory. They count as in flight until their bytes reach the barrier."""
    cta, barrier = receiver
    shared, write = cta.shared, barrier.access(warp, True, Unit.BULK_LOAD)
    write.detail, write.strong, write.defined = swizzle, reduce is not None, not (data.twin or reduce)
    if len(cells):
        shared.shadow.write(write, warp, WHOLE_CELL, cells, None)
    values, others = data.value, (data.twin or data).value
    if reduce:
        values, others = reduce(shared.cells[cells], values), reduce(shared.twin_cells[cells], others)
    shared.put_cells(cells, values, others)
    if data.twin:
        shared.poison_origin = data.twin.origin
    cta.life.must_outlive[barrier.agent] = write
    note = _warn_if_repeated(warp, issuers)
    nbytes = len(cells) * CELL_BYTES if nbytes is None else nbytes
    barrier.start_copy(warp, Copy(nbytes * issuers, [write, *reads], warp.release(), note))
    return write


def _warn_if_repeated(warp: Warp, issuers: int) -> str:
    if issuers == 1:
        return ""
    message = f"{issuers} lanes each issue the same bulk copy: elect one"
    warp.warn("race", message)
    return message


def start_store(warp: Warp, lanes: int, cells: Array, reducing: bool) -> tuple[Fetched, Access]:
    """Read the source of a copy to global memory. Returns it, and the access with which to write it."""
    if lanes & (lanes - 1):
        _warn_if_repeated(warp, lanes.bit_count())
    lane = lowest(lanes)
    read = warp.bulk_queue(lane, "read").issue(warp, False)
    write = warp.bulk_queue(lane, "write").issue(warp, True)
    write.strong = reducing
    warp.cta.life.must_outlive[read.agent] = read
    return warp.cta.shared.read_cells(warp, read, cells), write


def cell_range(warp: Warp, start: int, size: int) -> Array:
    if start % CELL_BYTES or size % CELL_BYTES:
        message = f"a bulk copy's addresses and size must be multiples of 16, not offset {start:#x} and {size} bytes"
        raise warp.error("out-of-bounds", message)
    return _cell_range(start // CELL_BYTES, (start + size) // CELL_BYTES)


_cell_range = lru_cache(maxsize=256)(np.arange)  # the shadow of shared memory is quicker for an array that it knows


def _shared_range(warp: Warp, address: int, size: int) -> Array:
    cta, offset = warp.cluster.cta_at(warp, address)
    cta.shared.check_range(warp, offset, offset + size)
    return cell_range(warp, offset, size)


def _global_range(warp: Warp, address: int, size: int, writes: bool) -> tuple[Buffer, Array]:
    buffer = buffer_at(warp, address, address + size, writes)
    return buffer, cell_range(warp, address - buffer.base, size)


def _whole(cells: Array) -> Cells:
    return [(WHOLE_CELL, cells)]


def shared_operand(warp: Warp, address: Address, lane: int, own: bool = False) -> int:
    value = (warp.registers[address.base].item(lane) + address.offset) & 0xFFFFFFFF
    if own and value >> RANK_SHIFT != warp.cta.rank:
        own_offset(warp, value)
    return value


@instruction("cp.async.bulk", "cp.reduce.async.bulk")
def copy_bytes(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.has(Feature.TMA))
    to, from_ = (decoder.need(*SHARED_SPACES, "global") for _ in range(2))
    decoder.need("bulk_group" if to == "global" else "mbarrier::complete_tx::bytes")
    reduce = None
    if "reduce" in decoder.name:
        decoder.take("noftz")
        if not (reduce := cell_reduction(decoder.need(*REDUCTIONS), decoder.need(*MEMORY_TYPES))):
            raise decoder.unsupported("that type has no such reduction")
    multicasts = to != "global" and bool(decoder.take("multicast::cluster"))
    operands = decoder.operands(3 + (to != "global") + multicasts + take_hints(decoder))
    target = decoder.address(operands[0])
    source = decoder.address(operands[1])
    size = decoder.source(operands[2], "u32")

    def store(warp: Warp, mask: int) -> None:
        for lane, lanes in warp.turns(mask, target.base, source.base, size):
            nbytes = warp.registers[size].item(lane)
            staged = _shared_range(warp, shared_operand(warp, source, lane, own=True), nbytes)
            buffer, cells = _global_range(warp, target.at(warp, lane), nbytes, writes=True)
            warp.tally[warp.instruction, Work(tma_bytes=nbytes)] += lanes.bit_count()
            data, write = start_store(warp, lanes, staged, reduce is not None)
            if data.twin:
                warp.poison_escapes("the data copied to global memory", data.twin.origin)
            if reduce and (unwritten := buffer.unwritten(warp, _whole(cells))):
                warp.poison_escapes("a reduction", unwritten)
            buffer.record(write, warp, _whole(cells))
            memory = buffer.data.view(CELL)
            for _ in range(lanes.bit_count() if reduce else 1):
                memory[cells] = reduce(memory[cells], data.value) if reduce else data.value

    if to == "global":
        return store
    signal, ctas = decoder.address(operands[3]), decoder.source(operands[4], "b16") if multicasts else None

    def load(warp: Warp, mask: int) -> None:
        for lane, lanes in warp.turns(mask, target.base, source.base, size, signal.base):
            nbytes, place = warp.registers[size].item(lane), shared_operand(warp, target, lane, to != "shared::cluster")
            cells = _shared_range(warp, place, nbytes)
            warp.tally[warp.instruction, Work(tma_bytes=nbytes)] += lanes.bit_count()
            multicast = None if ctas is None else warp.registers[ctas].item(lane)
            for receiver in receivers(warp, place, shared_operand(warp, signal, lane), multicast, paired=False):
                read = receiver[1].access(warp, False, Unit.BULK_LOAD)
                if from_ == "global":
                    buffer, origin = _global_range(warp, source.at(warp, lane), nbytes, writes=False)
                    buffer.record_read(read, warp, partial(_whole, origin))
                    data = buffer.fetch(warp, CELL_BYTES, origin)
                else:
                    origin = _shared_range(warp, shared_operand(warp, source, lane, own=True), nbytes)
                    data = warp.cta.shared.read_cells(warp, read, origin)
                    warp.cta.life.must_outlive[receiver[1].agent] = read
                deliver(warp, receiver, cells, data, issuers=lanes.bit_count(), reads=[read], reduce=reduce)

    return load


@instruction("cp.async.bulk.commit_group")
def commit(decoder: Decoder) -> Execute:
    def execute(warp: Warp, mask: int) -> None:
        for (lane, _), queue in warp.bulk_queues.items():
            if mask >> lane & 1:
                queue.commit(mask)

    return execute


@instruction("cp.async.bulk.wait_group")
def wait(decoder: Decoder) -> Execute:
    stages, pending = ("read",) if decoder.take("read") else ("read", "write"), decoder.integer(decoder.operands(1)[0])

    def execute(warp: Warp, mask: int) -> None:
        for (lane, stage), queue in warp.bulk_queues.items():
            if mask >> lane & 1 and stage in stages:
                tick = queue.finished_leaving(pending, mask)
                warp.clock.learn(queue.agent, tick, Plane.LANES)
                warp.by_lane.learn_own(1 << lane, queue.agent, tick)

    return execute


@instruction("st.bulk")
def clear_bytes(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.generation >= 10)
    decoder.take("weak")
    decoder.take("shared::cta")
    place, size_operand, _ = decoder.operands(3)
    address = decoder.address(place)
    size = decoder.source(size_operand, "u32" if decoder.register_bits(size_operand) == 32 else "u64")

    def execute(warp: Warp, mask: int) -> None:
        shared = warp.cta.shared
        for lane, _ in warp.turns(mask, address.base, size):
            start, nbytes = own_offset(warp, shared_operand(warp, address, lane)), warp.registers[size].item(lane)
            shared.check_range(warp, start, start + nbytes)
            if start % 8 or nbytes % 8:
                raise warp.error("out-of-bounds", f"st.bulk takes multiples of 8, not {nbytes} bytes at {start:#x}")
            shared.record(warp.access(True), warp, cells_of_bytes(np.arange(start, start + nbytes, 8), 8))
            shared.data[start : start + nbytes] = shared.twin[start : start + nbytes] = 0

    return execute
