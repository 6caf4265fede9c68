"""Annotations for kernel parameters, from which `tcgen05.runtime.compile` learns what a launch must pass."""

from collections.abc import Callable
from dataclasses import dataclass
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


@dataclass(frozen=True)
class When:
    """A parameter or field of `kind` that exists only where `holds(*constants)`. Elsewhere the kernel sees None.

    An option can thus bring parameters of its own, and leave those of the kernels already in bundles as they are.
    """

    holds: Callable[..., Any]
    kind: Any
