"""Annotations for kernel parameters, from which `tcgen05.runtime.compile` learns what a launch must pass."""

from typing import Annotated, Any

import cutlass
from cutlass import cute
from cutlass.experimental.cuda.tensor_map import TensorMap

TensorMapParameter: Any = cutlass.GridConstant[TensorMap]
"""A `descriptors.TensorMap`, passed by value as 128 bytes."""


class _Global:
    def __init__(self, element: Any = None) -> None:
        self.element = element

    def __getitem__(self, element: Any) -> Any:
        return Annotated[cute.Pointer, _Global(element)]


Global: Any = _Global()
"""`Global[Float32]` is an array argument, seen as a `cute.Pointer` to its first element."""
