"""Programmatic dependent launch: overlap a kernel's start with the end of the one before it in the stream."""

from tmem.inline import emit, target

__all__ = ["release_next", "wait_for_previous"]


def wait_for_previous() -> None:
    """Each thread calls before it touches global memory: wait until the previous kernel's writes are visible.

    It returns at once in an ordinary launch, and architectures before sm_90 have only those.
    """
    if target().has_clusters:
        emit("griddepcontrol.wait")


def release_next() -> None:
    """Any thread calls: let the next kernel start, once every CTA of this one has said so or exited."""
    if target().has_clusters:
        emit("griddepcontrol.launch_dependents")
