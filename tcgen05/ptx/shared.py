"""A `SharedMemoryPlan` laid over a kernel's dynamic shared memory."""

from typing import Any

from cutlass import Int32, Uint32

from descriptors import DescriptorError, SharedMemoryPlan
from descriptors.plan_notes import as_comments, shared_notes
from tcgen05.ptx import memory
from tcgen05.ptx.mbarrier import Mbarrier
from tcgen05.tile import SharedTile
from tmem.handle import Handle
from tmem.inline import assembly
from tmem.values import known, shared_address, whole


class SharedMemory(Handle):
    """The plan's regions by name, in a kernel compiled with `shared_bytes=plan.nbytes`. An index may be run-time.

    The plan starts at the beginning of dynamic shared memory, or at `place`, such as bytes from CuTe's allocator.
    """

    def __init__(self, plan: SharedMemoryPlan, place: Any = None) -> None:
        self.plan = plan
        if place is None:
            assembly(as_comments(shared_notes(plan)))  # for the simulator's reports
        self._base = memory.dynamic_shared() if place is None else shared_address(place)

    def address(self, name: str, index: Any = 0) -> Uint32:
        """The shared address of a region's item."""
        return self._base + self.plan[name].at(_index(index))

    def barrier(self, name: str, index: Any = 0) -> Mbarrier:
        """One of the mbarriers that `plan.barriers` placed under this name."""
        region = self.plan[name]
        if region.layout is not None or region.item_bytes < Mbarrier.BYTES:
            raise DescriptorError(f"{name!r} is not a region of barriers: add one with plan.barriers")
        return Mbarrier(self.address(name, index))

    def tile(self, name: str, index: Any = 0) -> SharedTile:
        """One of the tiles that `plan.tile` placed under this name."""
        region = self.plan[name]
        if region.layout is None:
            raise DescriptorError(f"{name!r} has no layout, and a tile needs one: add it with plan.tile")
        region.at(_index(index))  # refuses a constant index that is out of range
        return SharedTile(region.layout, self.address(name)).moved(index, region.stride)


def _index(index: Any) -> Any:
    """A Python int, which a region can check, or else a register."""
    return whole("index", index) if known(index) is None else known(whole("index", index, Int32))
