"""Allocating and freeing tensor memory, for one CTA or a pair."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cutlass import Int32, Uint32, cute

from descriptors import DescriptorError
from descriptors.errors import one_of
from descriptors.plan_notes import Note, as_comments
from tmem.addresses import COLUMNS
from tmem.columns import ALLOCATION_SIZES, ColumnPlan, allocation_size
from tmem.fences import fence_after_thread_sync, fence_before_thread_sync
from tmem.inline import At, Out, assembly, emit
from tmem.tracing import group_qualifier, require, tensor_address
from tmem.values import known, shared_address, whole


def alloc(slot: Any, columns: Any, *, cta_group: int = 1, when: Any = True) -> None:
    """One whole warp calls (one in each CTA of a pair): wait for `columns` free columns and take them.

    Their address is written to the 4 bytes of shared memory at `slot`. Other warps may read it after a barrier.
    `when`, the same in every lane, skips the call.
    """
    require()
    opcode = f"tcgen05.alloc{group_qualifier(cta_group)}.sync.aligned.shared::cta.b32"
    emit(opcode, At(shared_address(slot)), _column_count(columns), when=when)


def dealloc(address: Any, columns: Any, *, cta_group: int = 1, when: Any = True) -> None:
    """One whole warp calls (one in each CTA of a pair), once no warp uses the columns: free them."""
    require()
    opcode = f"tcgen05.dealloc{group_qualifier(cta_group)}.sync.aligned.b32"
    emit(opcode, tensor_address("address", address), _column_count(columns), when=when)


def relinquish(*, cta_group: int = 1, when: Any = True) -> None:
    """One whole warp calls (one in each CTA of a pair): promise to allocate no more, so that other CTAs can."""
    require()
    emit(f"tcgen05.relinquish_alloc_permit{group_qualifier(cta_group)}.sync.aligned", when=when)


def allocated_address(slot: Any) -> Uint32:
    """Each thread calls, after the barrier that follows `alloc`: read the address from `slot`."""
    return emit("ld.shared.b32", Out(Uint32), At(shared_address(slot)))


@contextmanager
def allocation(slot: Any, columns: Any, *, cta_group: int = 1, warp: int = 0, last: bool = True) -> Iterator[Uint32]:
    """Every warp of the CTA (for a pair, of the cluster) enters and leaves: hold `columns` columns meanwhile.

    Entering and leaving are each a barrier of all those warps, so barriers initialised before it are ready
    inside. Warp number `warp` does the allocating. Unless another allocation follows (`last=False`), it also
    relinquishes. Wait for MMAs, copies, loads and stores to complete before leaving.
    """
    allocates = cute.arch.warp_idx() == whole("warp", warp, Int32, range(32))
    if cta_group == 2:
        _synchronise(cta_group)  # the peer must be running before a paired allocation touches it
    if isinstance(columns, ColumnPlan):  # for the simulator's reports
        assembly(as_comments(Note("tensor", r.name, r.offset, r.columns, r.stride, r.count) for r in columns))
    alloc(slot, columns, cta_group=cta_group, when=allocates)
    if last:
        relinquish(cta_group=cta_group, when=allocates)
    _synchronise(cta_group)  # publishes the slot
    address = allocated_address(slot)
    yield address
    _synchronise(cta_group)  # no warp of either CTA still uses the columns
    dealloc(address, columns, cta_group=cta_group, when=allocates)


def _synchronise(cta_group: int) -> None:
    fence_before_thread_sync()
    if cta_group == 1:
        emit("bar.sync", 0)
    else:
        emit("barrier.cluster.arrive.release.aligned")
        emit("barrier.cluster.wait.acquire.aligned")
    fence_after_thread_sync()


def _column_count(columns: Any) -> Uint32:
    if isinstance(columns, ColumnPlan):
        return Uint32(columns.columns)
    if known(columns) is not None:
        columns = known(columns)
        if columns not in ALLOCATION_SIZES:
            remedy = f"; round it up to {allocation_size(int(columns))}" if 0 < columns < COLUMNS else ""
            raise DescriptorError(
                f"columns = {columns} cannot be allocated: it must be {one_of(ALLOCATION_SIZES)}{remedy}"
            )
    return whole("columns", columns)
