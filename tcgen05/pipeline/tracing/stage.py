"""A role's way round a ring: the waits as it takes each stage, and the fences and arrivals as it releases one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import cutlass
from cutlass import Uint32

import tcgen05
import tmem
from descriptors import DescriptorError, TileLayout
from tcgen05 import mma
from tcgen05.pipeline.agents import Agent, Mma, Threads, Tma
from tcgen05.pipeline.ring import Ring, Signal, leads
from tcgen05.ptx import Mbarrier, Variable, loop, only_if, threads, tma
from tmem.handle import Handle
from tmem.inline import author_line

if TYPE_CHECKING:
    from tcgen05.pipeline.tracing.running import Running


class Stage(Handle):
    """One stage of a ring, which a role has taken. Leaving a `with` block on it releases it.

    `stage.name` or `stage["name"]` is an item: a `SharedTile`, or an address in shared or tensor memory.
    """

    def __init__(self, _place: "Place", index: Any) -> None:
        self.index = index
        self._place, self._line = _place, author_line()
        self._loaded: set[str] = set()
        self._events: set[str] = set()  # "entered" and "left", of a `with` block

    def __getitem__(self, name: str) -> Any:
        ring, running = self._place.ring, self._place.running
        if name not in ring.holds:
            raise DescriptorError(f"{ring} holds {list(ring.holds)}, and no {name!r}: use one of those")
        if "left" in self._events:
            raise DescriptorError(f"this stage of {ring} was released when its `with` block ended: use it inside")
        region = f"{ring.name}.{name}"
        if name not in ring._in_shared:
            return running.columns + ring.pipeline.columns[region].at(self.index)
        find = running.shared.tile if isinstance(ring.holds[name], TileLayout) else running.shared.address
        return find(region, self.index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._place.ring.holds:
            raise AttributeError(f"this stage has no item named {name!r}")
        return self[name]

    def __enter__(self) -> Self:
        self._events.add("entered")
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is None:
            self._check_loaded()
            self._place.release(self.index)
            self._events.add("left")

    @property
    def full(self) -> Mbarrier:
        """The barrier on which a TMA producer's bytes count, for copies that `load` does not make."""
        self._loaded.update(self._place.loads)
        return self._place.barrier("full", self.index)

    def load(self, name: str, tensor_map: Any, corner: Sequence[Any], *, eviction: Any = None) -> None:
        """A TMA producer calls: fill the tile `name` from `corner` = (..., row, k) on, through `Ring.tensor_map`.

        Of a multicast tile, this CTA loads its share for all. An item that is not a tile takes the box at `corner`.
        """
        place, ring = self._place, self._place.ring
        if name not in place.loads:
            raise DescriptorError(f"{place.agent.role} loads {place.loads} of {ring}, not {name!r}: see Tma(role, ...)")
        self._loaded.add(name)
        item, full = self[name], place.barrier("full", self.index)
        options = {"eviction": eviction, "cta_group": ring._full().span}
        if ranks := ring._sharers.get(name):
            rank, rows = place.running.rank, ring.share(name).rows
            share = rank // ranks.step % len(ranks)
            options["multicast"] = Uint32(sum(1 << other for other in ranks)) << rank - share * ranks.step
            item, corner = item.band(share, rows), (*corner[:-2], corner[-2] + share * rows, corner[-1])
        (tma.load_tile if isinstance(ring.holds[name], TileLayout) else tma.load)(
            item, tensor_map, corner, full, **options
        )

    def release(self, *, when: Any = True) -> None:
        """The role's warps call: hand the stage to the other side, once what they have issued on it is complete."""
        if "entered" in self._events:
            raise DescriptorError("a `with` block releases its stage, so this would be the second time: use one way")
        if when is True:
            self._place.release(self.index)
        elif self._place.releases_by_arrival:
            self._place.release(self.index, when)
        else:
            with only_if(when):
                self._place.release(self.index)

    def _check_loaded(self) -> None:
        if missing := [name for name in self._place.loads if name not in self._loaded]:
            raise DescriptorError(
                f"{self._line}: this stage of {self._place.ring} waits for the bytes of {missing}, which nothing "
                "loads: call `stage.load` for each"
            )


class Place:
    """Where one role is on one side of a ring."""

    def __init__(self, running: "Running", ring: Ring, agent: Agent, producing: bool) -> None:
        self.running, self.ring, self.agent, self.producing = running, ring, agent, producing
        self.loads = list(ring._filled_by(agent)) if producing and isinstance(agent, Tma) else []
        self.releases_by_arrival = not isinstance(agent, Mma | Tma)
        self.stages: list[Stage] = []
        self._releases: list[str] = []
        self._fills = producing or not ring.producers  # whoever waits for stages to be empty
        self._awaited = ring._empty() if self._fills else ring._full()
        self._touches_tmem = isinstance(agent, Mma | Threads) and (ring._has_mma or ring.holds != ring._in_shared)
        # On a fresh barrier parity 1 passes at once, so the first lap finds every stage empty.
        self._index, self._parity = Variable(Uint32(0)), Variable(Uint32(int(self._fills)))
        self._taken = [Variable(Uint32(0)) for _ in range(2)]

    def barrier(self, name: str, index: Any) -> Mbarrier:
        return self.running.shared.barrier(f"{self.ring.name}.{name}", index)

    def take(self) -> Stage:
        index = self._wait()
        self._taken[1].value, self._taken[0].value = self._taken[0].value, index
        if self._touches_tmem:
            tcgen05.fence_after_thread_sync()  # orders the MMAs, loads and stores that follow after the wait
        if self.producing and isinstance(self.agent, Tma):
            nbytes, counts_here = self.ring._expected_bytes(self.agent), self._receives(self.ring._full())
            self.barrier("full", index).arrive_expecting(nbytes, when=counts_here)
        self.stages.append(Stage(self, index))
        return self.stages[-1]

    def taken(self, ago: int) -> Stage:
        if ago not in range(min(2, self.ring.stages)):
            raise DescriptorError(f"ago is {ago}, but a role can hold 0, or 1 in a ring of several stages: use those")
        return Stage(self, self._taken[ago].value)

    def release(self, index: Any, when: Any = True) -> None:
        self._releases.append(author_line())
        agent, signal = self.agent, self.ring._full() if self.producing else self.ring._empty()
        barrier = self.barrier("full" if self.producing else "empty", index)
        whole_cluster = signal.span == self.ring.pipeline.cluster
        first = 0 if whole_cluster else self.running.rank // signal.span * signal.span
        if isinstance(agent, Mma):
            alone = signal.span == 1 or signal.first_only
            mask = None if alone else Uint32((1 << signal.span) - 1) << first
            mma.commit(barrier, cta_group=self.ring.pipeline.cta_group, multicast=mask)
        elif not (self.producing and isinstance(agent, Tma)):  # its copies complete the barrier by themselves
            self._complete_accesses()
            if signal.span == 1:
                barrier.arrive(when=when)
            for rank in range(1 if signal.first_only else signal.span) if signal.span > 1 else ():
                barrier.arrive_at(first + rank, when=when, cluster_scope=signal.remote_stores)

    def finish(self) -> None:
        """At the end of the role: refuse what would leave the other side waiting, and outlast late arrivals."""
        role, verb = self.agent.role, "produce" if self.producing else "consume"
        if not self.stages:
            how = "`indices` of the DynamicScheduler" if self.ring.name.startswith("schedule.") else f"`{verb}`"
            raise DescriptorError(f"{self.ring} counts on {role}, which never calls {how}: call it, or drop the role")
        if not self._releases and not (self.producing and isinstance(self.agent, Tma)):
            raise DescriptorError(
                f"{self.stages[0]._line}: {role} never releases a stage of {self.ring}: write `with ring.{verb}()`"
            )
        for stage in self.stages:
            stage._check_loaded()
        # Commits, and other CTAs' arrivals, must not land in the memory of a CTA that has exited.
        if self._fills and (self._awaited.span > 1 or any(isinstance(agent, Mma) for agent in self.ring.consumers)):
            for _ in loop(0, self.ring.stages):
                self._wait()

    def _wait(self) -> Any:
        index, parity, depth = self._index.value, self._parity.value, self.ring.stages
        if depth == 1:
            index, self._parity.value = 0, parity ^ 1
        elif depth == 2:  # the same in fewer instructions
            self._index.value, self._parity.value = index ^ 1, parity ^ index
        else:
            wraps = index == depth - 1
            self._index.value = cutlass.select_(wraps, Uint32(0), index + 1)
            self._parity.value = parity ^ Uint32(wraps)
        barrier, signal = self.barrier("empty" if self._fills else "full", index), self._awaited
        barrier.wait(parity, cluster_scope=signal.remote_stores, when=self._receives(signal))
        return index

    def _receives(self, signal: Signal) -> Any:
        return True if not signal.first_only or leads(self.agent.role) else self.running.rank % signal.span == 0

    def _complete_accesses(self) -> None:
        """Order all that the warp has done to a stage before its one arrival."""
        ring = self.ring
        if isinstance(self.agent, Tma):
            tma.commit_stores()
            tma.wait_stores(read_only=True)
        if not isinstance(self.agent, Threads):
            return
        if self._touches_tmem:
            tmem.wait_load()
            tmem.wait_store()
            tcgen05.fence_before_thread_sync()
        others = ring.consumers if self.producing else ring.producers
        if (ring._in_shared or not ring.holds) and not all(isinstance(agent, Threads) for agent in others):
            tma.fence_shared_writes()  # TMA and the tensor cores reach shared memory by another path than threads
        threads.sync_warp()
