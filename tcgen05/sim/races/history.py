"""What a cell remembers: the writes and the reads that a later access could race with, each with its part of the cell.

A history is immutable, so cells that were accessed alike share one.
"""

from __future__ import annotations

from tcgen05.sim.races.accesses import THREAD, Access, Unit
from tcgen05.sim.races.clocks import Clock, Plane

_MAX_ENTRIES = 64  # beyond it the oldest are forgotten

Entries = tuple[tuple[Access, int], ...]
History = tuple[Entries, Entries]  # a plain tuple, since one is made for every access
UNTOUCHED: History = ((), ())


def after_write(history: History, write: Access, mask: int, unordered: Entries) -> History:
    """A write replaces the accesses that it is ordered after."""
    writes, reads = ([(access, part & ~mask) for access, part in entries if part & ~mask] for entries in history)
    for entry in unordered:
        (writes if entry[0].writes else reads).append(entry)
    return (*writes[-_MAX_ENTRIES:], (write, mask)), tuple(reads)


def after_read(history: History, read: Access, mask: int, clock: Clock | None) -> History:
    """A read replaces the same agent's earlier reads, if whatever follows it also follows them."""
    kept = []
    for entry in history[1]:
        other, part = entry
        if other.agent == read.agent and other.actor.cluster == read.actor.cluster and not part & ~mask:
            if other.tick >= read.tick and part == mask and read.unit is Unit.WGMMA:
                return history  # another warp of the warpgroup has come as far
            if other.tick <= read.tick and _stands_for(read, other, clock):
                continue
        kept.append(entry)
    return history[0], (*kept[-_MAX_ENTRIES:], (read, mask))


def _stands_for(read: Access, earlier: Access, clock: Clock | None) -> bool:
    if read.unit is THREAD:  # other lanes may have made the earlier one
        alike = read.spread is earlier.spread and read.origin == earlier.origin and read.lanes == earlier.lanes
        return alike or clock is None or earlier.known_to(clock, Plane.LANES)
    if isinstance(read.detail, Access) and isinstance(earlier.detail, Access):  # loads end in any order
        return read.detail.agent == earlier.detail.agent
    return True
