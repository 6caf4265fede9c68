"""The lives of the mbarriers in a CTA's shared memory: nothing may use one before its init, or after its end."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from tcgen05.sim.findings import Kind, Postponed, SimulationError
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.races.cells import Cells, cells_of_bytes
from tcgen05.sim.races.clocks import Plane
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.state.lifetime import Lifetime
from tcgen05.sim.state.mbarrier import MAX_COUNT, Home, Mbarrier
from tcgen05.sim.state.memory import SharedMemory

_BYTES = 8
_CONTENTS = b"mbarrier"  # what the object's bytes hold, so that a store over it is noticed


@lru_cache(maxsize=1024)
def _cells(offset: int) -> Cells:
    return cells_of_bytes(np.array([offset]), _BYTES)


class MbarrierTable:
    def __init__(self, home: Home, shared: SharedMemory, life: Lifetime) -> None:
        self._home = home
        self._shared = shared
        self._bytes = shared.data.data
        self._life = life
        self._objects: dict[int, Mbarrier] = {}
        self._early_uses: dict[int, Access] = {}

    def __iter__(self) -> Iterator[Mbarrier]:
        return iter(self._objects.values())

    def init(self, warp: Observer, offset: int, count: int) -> None:
        self._check_address(warp, offset)
        if not 0 < count <= MAX_COUNT:
            raise warp.error("barrier", f"an mbarrier's count must be from 1 to {MAX_COUNT}, not {count}")
        access, shared, earlier = warp.access(True), self._shared, self._objects.get(offset)
        if (use := self._early_uses.get(offset)) and not use.known_to(warp.clock):
            raise self._used_too_early(offset, use, access)
        # Whole warps often initialise one barrier side by side, which is harmless while nothing has used it.
        repeated = bool(earlier and earlier.valid and not earlier.users and earlier.expected == count)
        shared.record(access, warp, _cells(offset), lambda cell, mask: repeated)
        if earlier and earlier.valid:
            self._check_unused(warp, earlier, "initialised again")
        shared.data[offset : offset + _BYTES] = shared.twin[offset : offset + _BYTES] = list(_CONTENTS)
        self._objects[offset] = Mbarrier(self._home, offset, count, access, earlier)

    def invalidate(self, warp: Observer, offset: int) -> None:
        barrier = self.find(warp, offset)
        self._check_unused(warp, barrier, "invalidated")
        self._shared.record(warp.access(True), warp, _cells(offset))
        barrier.valid = False

    def find(self, warp: Observer, offset: int) -> Mbarrier:
        """The barrier that the current instruction uses, which must have been initialised beforehand."""
        barrier, use = self._objects.get(offset), warp.access(False)
        if barrier is None or not barrier.valid:
            self._check_address(warp, offset)
            self._life.visit(warp)
            self._early_uses[offset] = use
            state = "has been invalidated" if barrier else "has not been initialised"
            raise Postponed(warp.error("barrier", f"{self._home.name_of(offset)} {state}"))
        if warp.actor.agent not in barrier.users:
            if not barrier.init.known_to(warp.clock):
                self._life.visit(warp)
                warp.log.fail(self._used_too_early(offset, use, barrier.init))
            elif not barrier.init.known_to(warp.clock, Plane.MEMORY):
                message = "the ISA asks for fence.mbarrier_init before a relaxed barrier that publishes an mbarrier"
                warp.warn("barrier", message, barrier.init.site("initialises it"))
        if not barrier.init.known_to(warp.clock, Plane.LANES):
            self._check_lanes(warp, barrier, use)
        if warp.actor.cta != self._home.cta:
            self._life.visit(warp)
        if self._bytes[offset : offset + _BYTES] != _CONTENTS:
            stores = self._shared.shadow.writers(_cells(offset))
            raise warp.error("barrier", f"{barrier} has been overwritten", *(store.site() for store in stores[-1:]))
        barrier.users[warp.actor.agent] = use
        return barrier

    def _check_lanes(self, warp: Observer, barrier: Mbarrier, use: Access) -> None:
        init = barrier.init
        if init.actor is use.actor and not use.lanes & ~init.lanes:
            return
        if init.known_to(warp.clock) and (gap := warp.by_lane.gap(init, use, None, Plane.LANES)):
            message = f"lane {gap[1]} uses {barrier} with no barrier between that and its init by lane {gap[0]}"
            warp.warn("race", f"{message}: put bar.warp.sync or a CTA barrier there", init.site("initialises it"))

    def _check_address(self, warp: Observer, offset: int) -> None:
        self._shared.check_range(warp, offset, offset + _BYTES)
        if offset % _BYTES:
            raise warp.error("barrier", f"an mbarrier's address must be a multiple of {_BYTES}, not {offset:#x}")

    def _check_unused(self, warp: Observer, barrier: Mbarrier, fate: str) -> None:
        for use in barrier.users.values():
            if not use.known_to(warp.clock):
                message = f"{barrier} is {fate} while another warp may still use it: synchronise first"
                warp.log.fail(warp.error("barrier", message, use.site("uses it")))

    def _used_too_early(self, offset: int, use: Access, init: Access) -> SimulationError:
        kind: Kind = "race" if use.actor.cta == self._home.cta else "cluster"
        message = (
            f"{self._home.name_of(offset)} is used with nothing to order that after its "
            f"mbarrier.init: pass a {'CTA' if kind == 'race' else 'cluster'} barrier in between"
        )
        return SimulationError(kind, message, use.site("uses it"), init.site("initialises it"))
