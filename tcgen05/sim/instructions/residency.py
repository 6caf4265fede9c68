"""Hangs that need two CTAs on one multiprocessor, each holding tensor memory that the other waits for.

The simulator runs CTAs side by side only when they wait for each other, so these are found by reckoning.
"""

from __future__ import annotations

import math

from tcgen05.sim.state.tensor_memory import COLUMNS
from tcgen05.sim.state.warp import Warp

_REMEDY = "or ask for enough shared memory that one CTA fills the multiprocessor"


def _holders(warp: Warp) -> int:
    """How many CTAs on one multiprocessor could each hold as many columns as this one does."""
    launch, held = warp.launch, warp.cta.tensor_memory.held
    return min(launch.ctas_per_multiprocessor, math.prod(launch.clusters), COLUMNS // held) if held else 0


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
    launch, memory = warp.launch, warp.cta.tensor_memory
    competing = min(launch.ctas_per_multiprocessor, math.prod(launch.clusters))
    if len(warp.cluster.ctas) > 1 and 2 * memory.held > COLUMNS and competing > 1:
        message = (
            f"the CTA waits for its cluster while it holds {memory.held} columns of tensor memory, which another "
            f"resident CTA, of a cluster that does likewise, may be waiting for: allocate at most 256, {_REMEDY}"
        )
        warp.warn("tmem", message, *(site for _, site in memory.allocations.values()))
