"""A ring of buffers between a producer and its consumers, guarded by two barriers a stage."""

from typing import Any

import cutlass
from cutlass import Uint32

from tcgen05.ptx import Handle, Mbarrier, SharedMemory, Variable, loop
from tcgen05.tile import SharedTile


class Stage(Handle):
    """One buffer of a ring. The producer completes `full`; consumers arrive on `empty` when they are done with it."""

    def __init__(self, shared: SharedMemory, ring: str, index: Any) -> None:
        self.index = index
        self.full: Mbarrier = shared.barrier(f"{ring}.full", index)
        self.empty: Mbarrier = shared.barrier(f"{ring}.empty", index)
        self._shared = shared

    @property
    def a(self) -> SharedTile:
        return self._shared.tile("a", self.index)

    @property
    def b(self) -> SharedTile:
        return self._shared.tile("b", self.index)

    def address(self, name: str) -> Uint32:
        """This stage's item of any other region of the plan, such as "a_scales"."""
        return self._shared.address(name, self.index)


class Ring(Handle):
    """The ring whose barriers the plan has under `name`. Each warp is on one side, and keeps its own place."""

    def __init__(self, shared: SharedMemory, name: str) -> None:
        self.depth = shared.plan[f"{name}.full"].count
        self._shared, self._name = shared, name
        self._index = Variable(Uint32(0))
        self._parity = Variable(Uint32(0))  # flips on each lap

    def init(self, consumers: int) -> None:
        """One warp calls. A stage is full after one arrival, and empty again after `consumers` of them."""
        for index in loop(0, self.depth):
            self.stage(index).full.init(1)
            self.stage(index).empty.init(consumers)

    def stage(self, index: Any) -> Stage:
        return Stage(self._shared, self._name, index)

    def acquire(self, when: Any = True) -> Stage:
        """Producer: the next stage, once its last lap has been consumed. The first lap does not wait.

        Where `when` is false, another CTA does the waiting for this one.
        """
        stage, parity = self._advance()
        stage.empty.wait(parity ^ 1, when=when)
        return stage

    def wait_full(self, cluster_scope: bool = False) -> Stage:
        """Consumer: the next stage, once it has been filled."""
        stage, parity = self._advance()
        stage.full.wait(parity, cluster_scope=cluster_scope)
        return stage

    def drain(self) -> None:
        """Producer: wait until every stage has been consumed."""
        for _ in loop(0, self.depth):
            self.acquire()

    def _advance(self) -> tuple[Stage, Uint32]:
        index, parity = self._index.value, self._parity.value
        if self.depth == 2:  # the same in fewer instructions
            self._index.value, self._parity.value = index ^ 1, parity ^ index
            return self.stage(index), parity
        wraps = index == self.depth - 1
        self._index.value = cutlass.select_(wraps, Uint32(0), index + 1)
        self._parity.value = parity ^ Uint32(wraps)
        return self.stage(index), parity
