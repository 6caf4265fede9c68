"""The rules that decide whether two accesses to the same bytes are properly ordered."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tcgen05.sim.findings import Kind, SimulationError, Site
from tcgen05.sim.lanes import Array
from tcgen05.sim.races.accesses import ASYNC_PROXY, THREAD, Access, PipeOperation, Unit
from tcgen05.sim.races.clocks import BY_LANE, Plane
from tcgen05.sim.races.lane_order import is_each_lanes_own
from tcgen05.sim.races.observer import Observer

_PROXY_PLANES = {"shared": Plane.SHARED_PROXY, "global": Plane.GLOBAL_PROXY}
_TMEM_TRANSFERS = (Unit.TMEM_LOAD, Unit.TMEM_STORE)
# Besides two MMAs of one shape on one accumulator, the ISA keeps only these pairs in order (9.7.16.6.2).
_PIPELINED = {("cp", "mma"), ("cp.4x256b", "mma"), ("shift", "mma"), ("shift", "cp.4x256b"), ("mma", "shift")}
_REMEDIES = {
    Unit.THREAD: "put a barrier between them",
    Unit.CP_ASYNC: "wait for the cp.async's group, then synchronise the warps",
    Unit.ASYNC_STORE: "wait for the mbarrier phase that it completes on",
    Unit.BULK_LOAD: "wait for the mbarrier phase that the copy completes on, and check that wait's parity",
    Unit.BULK_STORE: "commit the copy and wait for its group in the issuing thread, then synchronise",
    Unit.TENSOR_MAP: "wait for every copy that uses the tensor map, then synchronise",
    Unit.WGMMA: "wait for the wgmma's group before its operands are released",
    Unit.TENSOR_PIPE: "wait on an mbarrier that the issuing thread commits to afterwards, and check that wait's parity",
    Unit.TMEM_LOAD: "execute tcgen05.wait::ld, then synchronise the warps",
    Unit.TMEM_STORE: "execute tcgen05.wait::st, then synchronise the warps",
    Unit.TMEM_FREE: "synchronise before tensor memory is used again",
}


class Clash(NamedTuple):
    """Two accesses to the same bytes, of which at least one writes. `warp` is making the later one."""

    earlier: Access
    later: Access
    warp: Observer
    space: str
    cells: Array  # those in which the two meet
    harmed: Callable[[], str | None]  # names the first byte, unless their order cannot matter


def _quick_test(proxy_plane: int) -> Callable[[Access, Access, Observer], bool]:
    lanes, scoped = Plane.LANES, Plane.SCOPED

    def is_plainly_ordered(earlier: Access, later: Access, warp: Observer) -> bool:
        is_generic, times = earlier.unit not in ASYNC_PROXY, warp.clock.times
        plane = proxy_plane if is_generic and later.unit in ASYNC_PROXY else lanes
        if earlier.actor.cluster != later.actor.cluster or earlier.agent >= len(times):
            return earlier.known_to(warp.clock, plane) and earlier.known_to(warp.clock, scoped)
        if times.item(earlier.agent, plane) < earlier.tick and not (
            plane == lanes and is_each_lanes_own(earlier, later)
        ):
            return False
        unscoped = not earlier.writes or not is_generic or earlier.actor is later.actor
        return unscoped or times.item(earlier.agent, scoped) >= earlier.tick

    return is_plainly_ordered


def _is_plainly_ordered_in_tensor_memory(earlier: Access, later: Access, warp: Observer) -> bool:
    if earlier.agent == later.agent and earlier.detail is later.detail:
        return not isinstance(later.detail, PipeOperation) or later.detail.name == "mma"
    if earlier.known_to(warp.at_tcgen05_fence, Plane.TCGEN05):
        return True
    if known := earlier.known_to(warp.clock):  # other compilers' kernels lack these fences at every step
        _check_tcgen05_fences(earlier, later, warp)
    return known


# Most pairs of accesses pass one of these. `is_ordered` has the rules for the rest.
QUICK_TESTS = {
    **{space: _quick_test(BY_LANE[plane]) for space, plane in _PROXY_PLANES.items()},
    "tensor": _is_plainly_ordered_in_tensor_memory,
}


def is_ordered(clash: Clash) -> bool:
    """Whether the earlier access is over before the later one. Missing fences are reported from here."""
    earlier, later, warp = clash[:3]
    if not earlier.known_to(warp.clock):
        return _may_overlap(earlier, later, warp)
    if earlier.writes and earlier.unit in (THREAD, Unit.ASYNC_STORE) and (not later.writes or _could_overtake(clash)):
        _check_visibility(clash)
    _check_lanes(clash)
    if later.unit in ASYNC_PROXY and earlier.unit not in ASYNC_PROXY:
        _check_proxy_fence(clash)
    return True


def race(earlier: Access, later: Access, where: str) -> SimulationError:
    kind: Kind = "tmem" if Unit.TMEM_FREE in (earlier.unit, later.unit) else "race"
    sites = [
        later.site("deallocates" if later.unit is Unit.TMEM_FREE else ""),
        earlier.site(f"{'wrote' if earlier.writes else 'read'} it before, in this schedule"),
    ]
    if isinstance(earlier.detail, Site):
        sites.append(earlier.detail)
    remedy = _REMEDIES[earlier.unit]
    if later.writes and not earlier.writes and later.unit is not earlier.unit:
        # Either of the two may be the one that the author meant to come first.
        remedy += f". If the write was meant to come first, {_REMEDIES[later.unit]}"
    return SimulationError(kind, f"{symptom(earlier, later, where)}: {remedy}", *sites)


def symptom(earlier: Access, later: Access, where: str) -> str:
    if later.unit is Unit.TMEM_FREE:
        return f"{where} is deallocated while it may still be in use"
    verb, other = "overwritten" if later.writes else "read", "write" if earlier.writes else "read"
    return f"{where} is {verb} with nothing to order that after another {other} of it"


def _may_overlap(earlier: Access, later: Access, warp: Observer) -> bool:
    """The earlier access is not known to be over. Can the later one be issued all the same?"""
    if earlier.unit is Unit.TENSOR_MAP:
        if isinstance(earlier.detail, Access) and earlier.detail.known_to(warp.clock):
            return True
        message = "a tensor map is rewritten while a copy may still be reading it: wait for the copy or its bulk group"
        if issued := earlier.issue_known_to(warp.clock):
            warp.warn("race", message, earlier.site("uses the tensor map"))
        return issued
    if earlier.unit is later.unit is Unit.TENSOR_PIPE:
        if issued := earlier.issue_known_to(warp.clock):
            _check_pipelined(earlier, later, warp)
        return issued
    if earlier.actor is later.actor and earlier.unit in _TMEM_TRANSFERS and later.unit in _TMEM_TRANSFERS:
        if earlier.unit is not later.unit:
            message = f"one warp's tensor-memory accesses overlap with no wait between them: {_REMEDIES[earlier.unit]}"
            warp.warn("tmem", message, earlier.site())
        return True
    return False


def _check_pipelined(earlier: Access, later: Access, warp: Observer) -> None:
    first, second = earlier.detail, later.detail
    assert isinstance(first, PipeOperation) and isinstance(second, PipeOperation)
    both_mmas = first.name == second.name == "mma"
    through_an_mma = earlier.precedes_an_mma and ("mma", second.name) in _PIPELINED
    if not (first == second if both_mmas else through_an_mma or (first.name, second.name) in _PIPELINED):
        other = " of another shape or accumulator" if both_mmas else ""
        message = (
            f"the tensor pipe does not keep a tcgen05.{second.name} in order after a tcgen05.{first.name}{other}, and "
            "they use the same tensor memory: commit the first and wait for it, or give each its own columns"
        )
        warp.warn("tmem", message, earlier.site())
        return
    earlier.precedes_an_mma |= second.name == "mma"
    if earlier.actor is not later.actor:
        _require_tcgen05_fences(earlier, earlier.issue_known_to, warp)


def _could_overtake(clash: Clash) -> bool:
    """Whether a thread's store or atomic could arrive before another CTA's write that was executed first."""
    earlier, later = clash[:2]
    return later.unit is THREAD and earlier.actor.cta != later.actor.cta and not (earlier.strong and later.strong)


def _check_visibility(clash: Clash) -> None:
    """A generic write has been executed; has it been published to the warp that now uses its bytes?"""
    write, later, warp = clash[:3]
    from_afar, use = write.actor.cta != later.actor.cta, "update" if later.writes else "read"
    if write.unit is THREAD and not write.known_to(warp.clock, Plane.MEMORY):
        message = (
            f"only relaxed operations, or ones of too narrow a scope, order this {use} of {clash.space} memory after "
            "its write: release and acquire, at a scope that covers both threads"
        )
        if from_afar and not (later.strong or later.writes):
            warp.log.fail(warp.error("race", message, write.site()))
        else:
            warp.warn("race", message, write.site())
    elif from_afar and not write.known_to(warp.clock, Plane.SCOPED):
        remedy = "arrive with .release.cluster, and wait" if write.unit is THREAD else "wait"
        message = (
            f"an mbarrier at CTA scope is all that publishes another CTA's write of {clash.space} memory to this "
            f"{use}: {remedy} with .acquire.cluster"
        )
        warp.warn("race", message, write.site())


def _check_lanes(clash: Clash) -> None:
    """Some lane of this warp knows of some lane's part in the earlier access. Do the right ones?"""
    earlier, later, warp = clash[:3]
    if (earlier.strong and later.strong) or (earlier.jointly and later.jointly):
        return
    if not (gap := warp.by_lane.gap(earlier, later, clash.cells, Plane.LANES)) or not (where := clash.harmed()):
        return
    use = f"lane {gap[1]} {'overwrites' if later.writes else 'reads'} {where}"
    if earlier.unit not in (THREAD, Unit.CP_ASYNC):
        message = f"{use}, but only other lanes waited for the work on it: put bar.warp.sync after that wait"
    elif earlier.actor is later.actor:
        did = "wrote" if earlier.writes else "read"
        message = f"{use}, which lane {gap[0]} of the same warp {did}, with no warp barrier between them: put one there"
        message += " (bar.warp.sync)"
    else:
        message = (
            f"{use}, but the arrival and the wait between the two warps do not order that after lane {gap[0]} of the "
            "other: if only some lanes arrive or wait, put bar.warp.sync before the arrival and after the wait"
        )
    if not earlier.writes:
        warp.log.came_early(earlier, warp.error("race", message, earlier.site()))
    warp.warn("race", message, earlier.site())


def _check_proxy_fence(clash: Clash) -> None:
    earlier, later, warp, space = clash[:4]
    if space == "global" and not earlier.writes and earlier.actor.cta == later.actor.cta and warp.is_staged(earlier):
        space = "shared"  # an update in place: the fence for the staged tile comes after the read
    did, access = ("wrote", "write") if earlier.writes else ("read", "read")
    problem = (
        f"the async proxy {'overwrites' if later.writes else 'reads'} {clash.space} memory that the generic proxy {did}"
    )
    if not earlier.known_to(warp.clock, _PROXY_PLANES[space]):
        message = f"{problem}, with no fence.proxy.async between them: fence after the {access} and before the barrier"
        # Only this case is known to give wrong results on silicon; compilers emit the others.
        if space == "shared" and earlier.unit is THREAD and not later.writes:
            warp.log.fail(warp.error("proxy-fence", message, earlier.site()))
        else:
            warp.warn("proxy-fence", message, earlier.site())
        return
    gap = warp.by_lane.gap(earlier, later, clash.cells, BY_LANE[_PROXY_PLANES[space]])
    if gap and not warp.by_lane.gap(earlier, later, clash.cells, Plane.LANES):
        message = f"{problem} in lane {gap[0]}, and only other lanes' fence.proxy.async lies between them"
        warp.warn("proxy-fence", f"{message}: fence in every lane, before the barrier", earlier.site())


def _check_tcgen05_fences(earlier: Access, later: Access, warp: Observer) -> None:
    if Unit.TMEM_FREE in (earlier.unit, later.unit):
        return
    if earlier.actor is not later.actor or not (earlier.unit is later.unit or earlier.unit in _TMEM_TRANSFERS):
        _require_tcgen05_fences(earlier, earlier.known_to, warp)


def _require_tcgen05_fences(earlier: Access, known_to: Callable[..., bool], warp: Observer) -> None:
    if not known_to(warp.clock, Plane.TCGEN05):
        missing = "tcgen05.fence::before_thread_sync before"
    elif not known_to(warp.at_tcgen05_fence):
        missing = "tcgen05.fence::after_thread_sync after"
    else:
        return
    message = f"the ISA asks for {missing} the barrier that orders these tensor-memory accesses"
    warp.warn("tmem", message, earlier.site())
