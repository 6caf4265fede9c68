"""The rules that decide whether two accesses to the same bytes are properly ordered."""

from __future__ import annotations

from tcgen05.sim.findings import Kind, SimulationError, Site
from tcgen05.sim.races.accesses import Access, Unit
from tcgen05.sim.races.clocks import Plane
from tcgen05.sim.races.observer import Observer

_ASYNC_PROXY = (Unit.BULK_LOAD, Unit.BULK_STORE, Unit.WGMMA, Unit.TENSOR_PIPE)
_TMEM_TRANSFERS = (Unit.TMEM_LOAD, Unit.TMEM_STORE)
_REMEDIES = {
    Unit.THREAD: "put a barrier between them",
    Unit.CP_ASYNC: "wait for the cp.async's group, then synchronise the warps",
    Unit.ASYNC_STORE: "wait for the mbarrier phase that it completes on",
    Unit.BULK_LOAD: "wait for the mbarrier phase that the copy completes on, and check that wait's parity",
    Unit.BULK_STORE: "commit the copy and wait for its group in the issuing thread, then synchronise",
    Unit.WGMMA: "wait for the wgmma's group before its operands are released",
    Unit.TENSOR_PIPE: "wait on an mbarrier that the issuing thread commits to afterwards, and check that wait's parity",
    Unit.TMEM_LOAD: "execute tcgen05.wait::ld, then synchronise the warps",
    Unit.TMEM_STORE: "execute tcgen05.wait::st, then synchronise the warps",
    Unit.TMEM_FREE: "synchronise before tensor memory is used again",
}


def is_ordered(earlier: Access, later: Access, warp: Observer, space: str) -> bool:
    """Whether `earlier` is over before `warp` makes `later`. Missing fences are reported from here."""
    if earlier.known_to(warp.clock):
        if space == "tensor":
            _check_tcgen05_fences(earlier, later, warp)
        elif earlier.writes and earlier.unit not in _ASYNC_PROXY:
            _check_visibility(earlier, later, warp, space)
        return True
    if earlier.unit is later.unit is Unit.TENSOR_PIPE:
        # Tensor-core work runs in the order of issue, so it need not wait for completion.
        return warp.clock.knows(earlier.actor.cluster, earlier.actor.agent, earlier.issued)
    if earlier.actor is later.actor and earlier.unit in _TMEM_TRANSFERS and later.unit in _TMEM_TRANSFERS:
        if earlier.unit is not later.unit:
            message = f"one warp's tensor-memory accesses overlap with no wait between them: {_REMEDIES[earlier.unit]}"
            warp.warn("tmem", message, earlier.site())
        return True
    return False


def race(earlier: Access, later: Access, where: str) -> SimulationError:
    kind: Kind = "tmem" if Unit.TMEM_FREE in (earlier.unit, later.unit) else "race"
    if later.unit is Unit.TMEM_FREE:
        problem = f"{where} is deallocated while it may still be in use"
    else:
        verbs = ("overwritten" if later.writes else "read", "write" if earlier.writes else "read")
        problem = "{} is {} with nothing to order that after another {} of it".format(where, *verbs)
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
    return SimulationError(kind, f"{problem}: {remedy}", *sites)


def _check_visibility(write: Access, later: Access, warp: Observer, space: str) -> None:
    """A generic write has been executed; has it been published to the unit that makes `later`?"""
    if not write.known_to(warp.clock, Plane.MEMORY) and write.unit is Unit.THREAD and not later.writes:
        message = f"only relaxed operations order this read of {space} memory after its write: release and acquire"
        if write.actor.cta != later.actor.cta and not later.strong:
            warp.log.fail(warp.error("race", message, write.site()))
        else:
            warp.warn("race", message, write.site())
    if later.unit not in _ASYNC_PROXY:
        return
    if write.known_to(warp.clock, Plane.SHARED_PROXY if space == "shared" else Plane.GLOBAL_PROXY):
        return
    verb = "overwrites" if later.writes else "reads"
    message = (
        f"the async proxy {verb} {space} memory that the generic proxy wrote, with no fence.proxy.async between them: "
        "fence after the write and before the barrier"
    )
    # Only this case is known to give wrong results on silicon; compilers emit the others.
    if space == "shared" and write.unit is Unit.THREAD and not later.writes:
        warp.log.fail(warp.error("proxy-fence", message, write.site()))
    else:
        warp.warn("proxy-fence", message, write.site())


def _check_tcgen05_fences(earlier: Access, later: Access, warp: Observer) -> None:
    if Unit.TMEM_FREE in (earlier.unit, later.unit):
        return
    if earlier.actor is later.actor and (earlier.unit is later.unit or earlier.unit in _TMEM_TRANSFERS):
        return
    if not earlier.known_to(warp.clock, Plane.TCGEN05):
        missing = "tcgen05.fence::before_thread_sync before"
    elif not earlier.known_to(warp.at_tcgen05_fence):
        missing = "tcgen05.fence::after_thread_sync after"
    else:
        return
    message = f"the ISA asks for {missing} the barrier that orders these tensor-memory accesses"
    warp.warn("tmem", message, earlier.site())
