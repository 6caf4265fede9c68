"""Who a thread is, and how the threads of one CTA wait for each other."""

from typing import Any

from cutlass import Uint32, Uint64, cute

from tmem.inline import Out, emit

__all__ = [
    "block_count",
    "block_index",
    "grow_registers",
    "lane_index",
    "nanoseconds",
    "shrink_registers",
    "shuffle",
    "sync",
    "sync_warp",
    "thread_count",
    "thread_index",
    "warp_index",
]


def thread_index() -> Uint32:
    return Uint32(cute.arch.thread_idx()[0])


def thread_count() -> Uint32:
    return Uint32(cute.arch.block_dim()[0])


def lane_index() -> Uint32:
    return thread_index() % 32


def warp_index() -> Uint32:
    """A whole warp calls. The value comes through a shuffle, so the assembler knows that branches on it are uniform."""
    return Uint32(cute.arch.warp_idx())


def block_index(axis: int = 0) -> Uint32:
    return Uint32(cute.arch.block_idx()[axis])


def block_count(axis: int = 0) -> Uint32:
    return Uint32(cute.arch.grid_dim()[axis])


def nanoseconds() -> Uint64:
    """The timer that all SMs share. It may advance in steps of as much as a microsecond."""
    return emit("mov.u64", Out(Uint64), "%globaltimer")


def sync(barrier: Any = 0, threads: int | None = None) -> None:
    """Whole warps call: wait until `threads` threads (by default the CTA) reach named barrier `barrier`."""
    if isinstance(barrier, int) and not 0 <= barrier < 16:
        raise ValueError(f"barrier is {barrier}, but a CTA has named barriers 0 to 15: use one of those")
    if threads is not None and (threads <= 0 or threads % 32):
        raise ValueError(f"threads is {threads}, but a named barrier counts whole warps: give a multiple of 32")
    emit("bar.sync", barrier, *([] if threads is None else [threads]))


def shuffle(value: Any, lane: Any) -> Any:
    """A whole warp calls: each lane gets the 32-bit `value` that lane `lane` passed."""
    return emit("shfl.sync.idx.b32", Out(type(value)), value, Uint32(lane), 31, "0xffffffff")


def sync_warp() -> None:
    """A whole warp calls: order each lane's earlier memory accesses before every lane's later ones."""
    emit("bar.warp.sync", "0xffffffff")


def shrink_registers(count: int) -> None:
    """A whole warpgroup calls: keep `count` registers a thread, and give the rest to the CTA's pool."""
    _set_registers("dec", count)


def grow_registers(count: int) -> None:
    """A whole warpgroup calls: wait until the CTA's pool can raise it to `count` registers a thread."""
    _set_registers("inc", count)


def _set_registers(direction: str, count: int) -> None:
    if count % 8 or not 24 <= count <= 256:
        raise ValueError(f"count is {count}, but setmaxnreg takes a multiple of 8 from 24 to 256: round it")
    emit(f"setmaxnreg.{direction}.sync.aligned.u32", count)
