"""Hangs that need two CTAs on one multiprocessor, each holding tensor memory that the other waits for.

The simulator runs CTAs side by side only when they wait for each other, so these are found by reckoning.
"""

from __future__ import annotations

import math

from descriptors.integers import ceil_div
from tcgen05.sim.state.launch import Launch
from tcgen05.sim.state.tensor_memory import COLUMNS
from tcgen05.sim.state.warp import Warp

_REMEDY = "or ask for enough shared memory that one CTA fills the multiprocessor"


def _competitors(launch: Launch) -> int:
    """On one multiprocessor. Two clusters may always meet there, and more do once the grid outgrows the GPU."""
    crowding = ceil_div(math.prod(launch.grid), launch.multiprocessors)
    return min(launch.ctas_per_multiprocessor, math.prod(launch.clusters), max(2, crowding))


def _holders(warp: Warp) -> int:
    """How many CTAs on one multiprocessor could each hold as many columns as this one does."""
    held = warp.cta.tensor_memory.held
    return min(_competitors(warp.launch), COLUMNS // held) if held else 0


def check_further_allocation(warp: Warp, count: int) -> None:
    held, holders = warp.cta.tensor_memory.held, _holders(warp)
    if held + count <= COLUMNS < holders * held + count:
        message = (
            f"{holders} CTAs can be resident on one multiprocessor, and if each holds {held} columns of tensor memory, "
            f"all wait for {count} more for ever: allocate once, {_REMEDY}"
        )
        warp.warn("tmem", message)


def check_cluster_can_allocate(warp: Warp) -> None:
    """At a cluster barrier. Two clusters may each get the columns of one of the multiprocessors that they share."""
    memory = warp.cta.tensor_memory
    if len(warp.cluster.ctas) > 1 and 2 * memory.held > COLUMNS and _competitors(warp.launch) > 1:
        message = (
            f"the CTA waits for its cluster while it holds {memory.held} columns of tensor memory, which another "
            f"resident CTA, of a cluster that does likewise, may be waiting for: allocate at most 256, {_REMEDY}"
        )
        warp.warn("tmem", message, *(site for _, site in memory.allocations.values()))
