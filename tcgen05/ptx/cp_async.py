"""Ampere's asynchronous copies from global to shared memory. Each thread calls, and has its own groups."""

from typing import Any

from cutlass import Boolean, Uint32

from descriptors import DescriptorError
from tmem.inline import At, emit
from tmem.values import global_address, group_count, shared_address, whole

__all__ = ["commit", "copy", "hold_until_done", "wait"]


def copy(destination: Any, source: Any, nbytes: int = 16, *, valid: Any = None) -> None:
    """Copy 4, 8 or 16 bytes between addresses that are multiples of that. It completes with its group.

    Only the first `valid` bytes are read, and the rest arrive as zeros. A truth value means all or none.
    """
    if nbytes not in (4, 8, 16):
        raise DescriptorError(f"nbytes is {nbytes}, but cp.async copies 4, 8 or 16 bytes: use one of those")
    if isinstance(valid, bool | Boolean):
        valid = Uint32(valid) * nbytes
    sizes = [] if valid is None else [whole("valid", valid, legal=range(nbytes + 1))]
    cache = "cg" if nbytes == 16 else "ca"  # only whole 16-byte copies can bypass L1
    operands = [At(shared_address(destination)), At(global_address(source)), nbytes]
    emit(f"cp.async.{cache}.shared.global.L2::128B", *operands, *sizes)


def commit() -> None:
    """Close a group, which may be empty, that holds this thread's copies since the last one."""
    emit("cp.async.commit_group")


def hold_until_done(barrier: Any) -> None:
    """Keep the mbarrier's present phase open until this thread's copies so far have landed. It counts as no arrival."""
    emit("cp.async.mbarrier.arrive.shared.b64", At(shared_address(barrier)))


def wait(pending: int = 0) -> None:
    """Wait for all but the newest `pending` groups. Other threads see the data after a barrier that follows."""
    emit("cp.async.wait_group", group_count(pending))
