"""The fences that carry the order of tcgen05 operations across a barrier between threads."""

from tmem.inline import emit
from tmem.tracing import require


def fence_before_thread_sync() -> None:
    """Each thread calls, before it arrives: order its earlier tcgen05 operations before that arrival."""
    require()
    emit("tcgen05.fence::before_thread_sync")


def fence_after_thread_sync() -> None:
    """Each thread calls, after it has waited: order its later tcgen05 operations after that wait."""
    require()
    emit("tcgen05.fence::after_thread_sync")
