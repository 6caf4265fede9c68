"""Blocking barriers and fences."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from descriptors import Feature
from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Cause, Execute, Flow, Meeting, Wait
from tcgen05.sim.instructions.modifiers import SCOPES
from tcgen05.sim.instructions.residency import check_cluster_can_allocate
from tcgen05.sim.lanes import ALL_LANES, WARP_SIZE, flags_of, splat
from tcgen05.sim.races.clocks import Plane
from tcgen05.sim.state.barriers import Generation
from tcgen05.sim.state.warp import Warp

_TALLIES: dict[str, Callable[[list[bool]], int]] = {"popc": sum, "and": all, "or": any}
_PROXY_PLANES = {
    "": (Plane.SHARED_PROXY, Plane.GLOBAL_PROXY),
    "global": (Plane.GLOBAL_PROXY,),
    "shared::cta": (Plane.SHARED_PROXY,),
    "shared::cluster": (Plane.SHARED_PROXY,),
}


@instruction("bar.warp.sync")
def warp_barrier(decoder: Decoder) -> Execute:
    members = decoder.member_mask(decoder.operands(1)[0], Meeting.ANYWHERE)
    if (constant := decoder.symbols.constants.get(members)) is not None:
        return lambda warp, mask: warp.synchronise_lanes(constant)

    def execute(warp: Warp, mask: int) -> None:
        given = warp.registers[members].item
        # Lanes that come by another instruction gave their mask there, and this one's register says nothing of them.
        if any(given(lane) & mask != team for lane, team in warp.lane_groups(mask, members)):
            warp.synchronise_lanes(ALL_LANES)
            return
        for lane, _ in warp.turns(mask, members):
            warp.synchronise_lanes(given(lane))

    return execute


@instruction("bar", "barrier")
def named_barrier(decoder: Decoder) -> Execute:
    decoder.take("cta")
    decoder.op.meeting, decoder.op.aligned = Meeting.ANYWHERE, bool(decoder.take("aligned")) or decoder.name == "bar"
    mode = decoder.need("sync", "arrive", "red")
    tally = decoder.need(*_TALLIES) if mode == "red" else ""
    operands = list(decoder.operands(3, 4) if tally else decoder.operands(1 + (mode == "arrive"), 2))
    if tally:
        d = decoder.destination(operands.pop(0), decoder.need("u32" if tally == "popc" else "pred"))
        vote, negated = decoder.condition(operands.pop())
    name_slot, *count_slot = (decoder.source(operand, "u32") for operand in operands)

    def execute(warp: Warp, mask: int) -> Flow:
        barriers, name = warp.cta.barriers, warp.uniform(name_slot, mask)
        generation = barriers.arrive(warp, name, warp.uniform(count_slot[0], mask) if count_slot else None)
        if tally:
            generation.votes += (warp.registers[vote] ^ negated)[flags_of(mask)].tolist()

        def finish() -> None:
            warp.acquire(generation.clock)
            if tally:
                result = _TALLIES[tally](generation.votes)
                warp.write(d, splat(int(result), decoder.symbols.bits[d]), mask)

        if mode == "arrive":
            return None
        ready, describe = partial(getattr, generation, "complete"), partial(barriers.describe, name, generation)
        return Wait(ready, describe, finish, cause=partial(_why_stuck, warp, name, generation))

    return execute


def _why_stuck(warp: Warp, name: int, generation: Generation) -> Cause | None:
    """A named barrier usually waits only for warps that are stuck elsewhere."""
    if generation.count < warp.cta.life.live_warps:
        return None
    come = generation.count * WARP_SIZE
    return Cause(1, f"barrier {name} counts {generation.threads} threads, but only {come} come: check its count")


@instruction("barrier.cluster")
def cluster_barrier(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.has(Feature.CLUSTERS))
    decoder.operands(0)
    decoder.op.meeting, decoder.op.aligned = Meeting.ANYWHERE, bool(decoder.take("aligned"))
    if decoder.need("arrive", "wait") == "arrive":
        relaxed = decoder.take("release", "relaxed") == "relaxed"
        return lambda warp, mask: warp.cluster.barrier.arrive(warp, relaxed)
    decoder.take("acquire")
    cta_groups = decoder.symbols.cta_groups

    def wait(warp: Warp, mask: int) -> Flow:
        barrier = warp.cluster.barrier
        generation = barrier.awaited_by(warp)
        if warp.cta.has_used_tensor_memory and 1 in cta_groups:
            check_cluster_can_allocate(warp)
        ready, describe = partial(getattr, generation, "complete"), partial(barrier.describe, generation)
        return Wait(ready, describe, partial(warp.acquire, generation.clock))

    return wait


@instruction("fence", "membar")
def fence(decoder: Decoder) -> Execute:
    decoder.operands(0)
    decoder.take("mbarrier_init")
    decoder.take_prefixed("sync_restrict::")
    semantics = decoder.take("sc", "acq_rel", "acquire", "release")
    beyond_cta = decoder.need(*SCOPES, "gl") != "cta"
    return lambda warp, mask: warp.memory_fence(semantics != "release", semantics != "acquire", beyond_cta)


@instruction("fence.proxy", "membar.proxy")
def proxy_fence(decoder: Decoder) -> Execute:
    proxy = decoder.need("async", "async::generic", "alias")
    planes = _PROXY_PLANES[decoder.take(*_PROXY_PLANES)] if proxy.startswith("async") else ()
    decoder.take("acquire", "release")
    decoder.take_prefixed("sync_restrict::")
    decoder.take(*SCOPES)
    return lambda warp, mask: warp.proxy_fence(planes)
