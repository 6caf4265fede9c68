"""Lets an object into a kernel's run-time control flow. Host-side objects use it too, so it loads no DSL."""

from typing import Any, Self


class Handle:
    """Base of objects that kernels use inside run-time `if`s and loops.

    The DSL wants to thread such an object's values through the control flow. A handle has none to thread: its
    fields never change once made, and what does change lives in memory or in a `tcgen05.ptx.Variable`.
    """

    def __extract_mlir_values__(self) -> list[Any]:
        return []

    def __new_from_mlir_values__(self, values: list[Any]) -> Self:
        return self
