"""Who a thread is, and how the threads of one CTA wait for each other."""

from contextvars import ContextVar
from typing import Any

from cutlass import Int32, Uint32, Uint64, cute

from descriptors import DescriptorError
from descriptors.errors import integer
from tmem.inline import Out, author_line, emit
from tmem.values import known, registers, whole

__all__ = [
    "arrive",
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

CTA_BARRIERS: ContextVar[list[str]] = ContextVar("cta_barriers")
"""While a pipeline traces a role, the source lines at which that role waits for the whole CTA."""


def thread_index(axis: int = 0) -> Uint32:
    """This thread's place in its CTA, along x unless `axis` says otherwise."""
    return _along(axis, cute.arch.thread_idx())


def thread_count(axis: int = 0) -> Uint32:
    """How many threads the CTA has along an axis: CUDA's `blockDim`."""
    return _along(axis, cute.arch.block_dim())


def lane_index() -> Uint32:
    """This thread's place in its warp, in a CTA of any shape."""
    return (thread_index() + thread_count() * (thread_index(1) + thread_count(1) * thread_index(2))) % 32


def warp_index() -> Uint32:
    """A whole warp calls: its number in the CTA. The assembler knows that a branch on this value is uniform."""
    return Uint32(cute.arch.warp_idx())


def block_index(axis: int = 0) -> Uint32:
    """This CTA's place in the grid along an axis: CUDA's `blockIdx`."""
    return _along(axis, cute.arch.block_idx())


def block_count(axis: int = 0) -> Uint32:
    """How many CTAs the grid has along an axis: CUDA's `gridDim`."""
    return _along(axis, cute.arch.grid_dim())


def nanoseconds() -> Uint64:
    """The timer that all SMs share. It may advance in steps of as much as a microsecond."""
    return emit("mov.u64", Out(Uint64), "%globaltimer")


def sync(barrier: Any = 0, threads: int | None = None) -> None:
    """Whole warps call: wait until `threads` threads (by default the CTA) reach named barrier `barrier`."""
    if threads is None:
        CTA_BARRIERS.get([]).append(author_line())
    _named_barrier("sync", barrier, threads)


def arrive(barrier: Any, threads: int) -> None:
    """Whole warps call: count among the `threads` that others `sync` for at that named barrier, and do not wait."""
    _named_barrier("arrive", barrier, integer("threads", threads))


def shuffle(value: Any, lane: Any) -> Any:
    """A whole warp calls: each lane gets the 32-bit `value` that lane `lane % 32` passed."""
    (value,) = registers("value", [value], 32)
    return emit("shfl.sync.idx.b32", Out(type(value)), value, whole("lane", lane, Int32), 31, "0xffffffff")


def sync_warp() -> None:
    """A whole warp calls: order each lane's earlier memory accesses before every lane's later ones."""
    emit("bar.warp.sync", "0xffffffff")


def shrink_registers(count: int) -> None:
    """A whole warpgroup calls: keep `count` registers a thread, and give the rest to the CTA's pool."""
    _set_registers("dec", count)


def grow_registers(count: int) -> None:
    """A whole warpgroup calls: wait until the CTA's pool can raise it to `count` registers a thread."""
    _set_registers("inc", count)


def _named_barrier(action: str, barrier: Any, threads: int | None) -> None:
    number = whole("barrier", barrier, legal=range(16))
    if threads is not None and integer("threads", threads) not in range(32, 1025, 32):
        raise DescriptorError(f"threads is {threads}, but a named barrier counts whole warps: give 32, 64, ..., 1024")
    emit(f"bar.{action}", number if known(number) is None else known(number), *([threads] if threads else []))


def _along(axis: int, values: tuple[Any, ...]) -> Uint32:
    if integer("axis", axis) not in range(-3, 3):
        raise DescriptorError(f"axis is {axis}, but a launch has three: use 0, 1 or 2")
    return Uint32(values[axis])


def _set_registers(direction: str, count: int) -> None:
    if integer("count", count) % 8 or not 24 <= count <= 256:
        raise DescriptorError(f"count is {count}, but setmaxnreg takes a multiple of 8 from 24 to 256: round it")
    emit(f"setmaxnreg.{direction}.sync.aligned.u32", count)
