"""`tcgen05` allocation, commits, waits and fences."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from descriptors import Feature
from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Cause, Execute, Flow, Wait
from tcgen05.sim.instructions.addressing import locate, shared_address, store
from tcgen05.sim.instructions.checks import require_whole_warp
from tcgen05.sim.instructions.modifiers import take_space
from tcgen05.sim.instructions.residency import check_further_allocation
from tcgen05.sim.lanes import lowest, splat
from tcgen05.sim.races.accesses import Access, Unit
from tcgen05.sim.races.clocks import Clock, Plane
from tcgen05.sim.races.queues import Queue
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.mbarrier import Mbarrier
from tcgen05.sim.state.tensor_memory import Collective
from tcgen05.sim.state.warp import Warp

_COLUMN_COUNTS = (32, 64, 128, 256, 512)


def require_tcgen05(decoder: Decoder, *features: Feature) -> None:
    decoder.require_target(all(map(decoder.symbols.target.has, (Feature.TCGEN05, *features))))


def take_cta_group(decoder: Decoder) -> int:
    require_tcgen05(decoder)
    group = int(decoder.need("cta_group::1", "cta_group::2")[-1])
    decoder.symbols.cta_groups.add(group)
    if len(decoder.symbols.cta_groups) > 1:
        raise decoder.malformed("every tcgen05 instruction of a kernel must have the same .cta_group")
    return group


def group_of(warp: Warp, cta_group: int) -> list[Cta]:
    """The CTAs that an instruction works on, in order of rank."""
    if cta_group == 1:
        return [warp.cta]
    warp.peer.life.visit(warp)
    return warp.cluster.ctas[warp.cta.rank & ~1 :][:2]


def single_issuer(warp: Warp, mask: int) -> tuple[int, Queue]:
    """The lane that issues tensor-core work, and its pipeline."""
    if mask & (mask - 1):
        message = (
            f"{mask.bit_count()} lanes each issue {warp.instruction.opcode}, so it runs that many times: elect one"
        )
        raise warp.error("divergence", message)
    return lowest(mask), warp.queue(Unit.TENSOR_PIPE, mask)


def _with_peer(warp: Warp, verb: str, count: int, alone: Wait) -> Wait:
    """A paired allocation or deallocation may block until the peer's warp gets there too. Here it always does."""
    own, peer = warp.cta.tensor_memory, warp.peer.tensor_memory
    own.collectives.append(Collective(verb, count, warp.site(), warp.release()))
    turn = len(own.collectives)
    if len(peer.collectives) >= turn and (other := peer.collectives[turn - 1])[:2] != (verb, count):
        message = f"one CTA of the pair is to {verb} {count} columns, and its peer to {other.verb} {other.columns}"
        raise warp.error("tmem", f"{message}: the two must execute the same allocations, in one order", other.site)

    def met() -> bool:
        return len(peer.collectives) >= turn

    lonely = Cause(2, f"only one CTA of a pair comes to {verb} tensor memory, which the two must do together")
    return replace(
        alone,
        ready=lambda: met() and alone.ready(),
        describe=lambda: alone.describe() if met() else f"waits for its peer CTA to {verb} too",
        kind="deadlock",
        cause=lambda: alone.cause() if met() and alone.cause else lonely,
    )


def _column_count(warp: Warp, slot: int, mask: int) -> int:
    require_whole_warp(warp, mask)
    if (count := warp.uniform(slot, mask)) not in _COLUMN_COUNTS:
        raise warp.error("tmem", f"{count} columns cannot be allocated: the count must be 32, 64, 128, 256 or 512")
    return count


@instruction("tcgen05.alloc")
def allocate(decoder: Decoder) -> Execute:
    cta_group, space = take_cta_group(decoder), take_space(decoder)
    decoder.aligned()
    decoder.need("b32")
    place, columns = decoder.operands(2)
    address, count_slot = decoder.address(place), decoder.source(columns, "u32")

    def execute(warp: Warp, mask: int) -> Flow:
        memory, count = warp.cta.tensor_memory, _column_count(warp, count_slot, mask)
        if memory.relinquished:
            site = memory.relinquished.site("gives up the permit")
            raise warp.error("tmem", "tensor memory is allocated after its permit was given up", site)
        if count > memory.last_count:
            warp.warn(
                "tmem", f"the ISA asks that allocations do not grow, but {count} columns follow {memory.last_count}"
            )
        memory.last_count, memory.last_allocation = count, warp.access(True)
        check_further_allocation(warp, count)
        if cta_group == 2 and not warp.peer.life.has_started_for(warp):
            message = "a paired tcgen05.alloc needs the peer CTA to have started: pass a cluster barrier before it"
            warp.warn("cluster", message)

        def finish() -> None:
            if (first := memory.room_for(count)) is None:
                raise warp.error("tmem", full())
            memory.allocate(warp, first, count)
            for span in locate(warp, space, address, mask, 4, writes=True):
                store(warp, span, warp.access(True), splat(first, 32).view("V4"), None)

        def full() -> str:
            holders = f"its own CTA holds {memory.held} of the 512"
            if others := memory.held_by_others:
                holders += f", and other CTAs that are resident on its multiprocessor hold {others}"
            return f"waits for {count} columns of tensor memory, while {holders}"

        warp.cluster.waits_for_others |= memory.held_by_others > 0
        wait = Wait(
            lambda: memory.room_for(count) is not None,
            full,
            finish,
            kind="tmem",
            cause=lambda: Cause(0, f"a tcgen05.alloc {full()}"),
        )
        return _with_peer(warp, "allocate", count, wait) if cta_group == 2 else wait

    return execute


def _meet_before_freeing(warp: Warp, first: int, count: int) -> None:
    """Where no cluster barrier has ordered the peer's work before a paired deallocation, the meeting itself does."""
    own, peer = warp.cta.tensor_memory, warp.peer.tensor_memory
    if unordered := peer.still_in_use(warp, first, count):
        message = "the ISA asks for a cluster barrier between the peer's use of tensor memory and a paired dealloc"
        warp.warn("tmem", message, unordered.sites[1])
        warp.acquire(peer.collectives[len(own.collectives) - 1].clock)


@instruction("tcgen05.dealloc")
def deallocate(decoder: Decoder) -> Execute:
    cta_group = take_cta_group(decoder)
    decoder.aligned()
    decoder.need("b32")
    address, count_slot = (decoder.source(operand, "u32") for operand in decoder.operands(2))

    def execute(warp: Warp, mask: int) -> Flow:
        memory = warp.cta.tensor_memory
        count = _column_count(warp, count_slot, mask)
        first = warp.uniform(address, mask)

        def finish() -> None:
            if not memory.holds(first, count):
                message = f"{count} columns at {first:#x} are deallocated, but the CTA holds {memory.describe()}"
                raise warp.error("tmem", message, *filter(None, [memory.last_free]))
            if cta_group == 2:
                _meet_before_freeing(warp, first, count)
            if error := memory.still_in_use(warp, first, count):
                warp.log.fail(error)
            memory.free(warp, first, count)

        if cta_group == 2:
            return _with_peer(warp, "deallocate", count, Wait(lambda: True, str, finish))
        finish()
        return None

    return execute


@instruction("tcgen05.relinquish_alloc_permit")
def relinquish(decoder: Decoder) -> Execute:
    paired = take_cta_group(decoder) == 2
    decoder.aligned()

    def execute(warp: Warp, mask: int) -> None:
        memory = warp.cta.tensor_memory
        peers = warp.peer.tensor_memory.relinquished if paired and not memory.relinquished else None
        memory.relinquished = memory.relinquished or warp.access(True)
        if peers and peers.known_to(warp.clock):
            message = (
                "one CTA of the pair gives up its permit only once the other is past doing so, which may block until "
                "both come: relinquish on the same side of every barrier"
            )
            warp.warn("tmem", message, peers.site("gives up the permit"))
        if (allocation := memory.last_allocation) and not allocation.known_to(warp.clock):
            message = "tensor memory may be allocated after its permit was given up: relinquish in the allocating warp"
            warp.log.fail(warp.error("tmem", message, allocation.site("allocates")))

    return execute


@instruction("tcgen05.commit")
def commit(decoder: Decoder) -> Execute:
    take_cta_group(decoder)
    decoder.need("mbarrier::arrive::one")
    decoder.need("b64")
    space, multicasts = take_space(decoder), bool(decoder.take("multicast::cluster"))
    place, *rest = decoder.operands(1 + multicasts)
    address, ctas = decoder.address(place), decoder.source(rest[0], "b16") if rest else None

    def arrive(barriers: list[Mbarrier], clock: Clock, by: Access) -> None:
        for barrier in barriers:
            barrier.arrive(1, clock, by)

    def execute(warp: Warp, mask: int) -> None:
        lane, queue = single_issuer(warp, mask)
        cta, offset = warp.cluster.cta_at(warp, shared_address(warp, space, address, lane))
        targets = [cta] if ctas is None else warp.cluster.ctas_in(warp, warp.registers[ctas].item(lane))
        barriers = [target.mbarriers.find(warp, offset) for target in targets]
        warp.clock.promote(Plane.TCGEN05)  # a commit implies tcgen05.fence::before_thread_sync
        by, clock = queue.issue(warp, True), warp.release()
        clock.learn(queue.agent, queue.issued, Plane.COUNT)
        warp.cluster.agenda.later(by, partial(arrive, barriers, clock, by), after=queue)

    return execute


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(decoder: Decoder) -> Execute:
    require_tcgen05(decoder)
    decoder.aligned()
    unit = Unit.TMEM_LOAD if decoder.name.endswith("ld") else Unit.TMEM_STORE
    return lambda warp, mask: warp.complete(warp.queue(unit).agent, warp.queue(unit).issued)


@instruction("tcgen05.fence::before_thread_sync")
def fence_before(decoder: Decoder) -> Execute:
    require_tcgen05(decoder)
    return lambda warp, mask: warp.clock.promote(Plane.TCGEN05)


@instruction("tcgen05.fence::after_thread_sync")
def fence_after(decoder: Decoder) -> Execute:
    require_tcgen05(decoder)

    def execute(warp: Warp, mask: int) -> None:
        warp.at_tcgen05_fence = warp.clock.copy()

    return execute
