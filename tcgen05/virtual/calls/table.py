"""The table of calls.

    @call("cuEventCreate cudaEventCreateWithFlags")
    @call("cudaEventCreate", flags=0)
    def create(gpu: Gpu, event: OutWord, flags: Int) -> None: ...

After `gpu`, a function's parameters are those of the C call, up to the last that it uses, and their annotations say how
to read them (see `arguments.py`). A keyword supplies an argument that these names do not have. The function raises
`CudaError` to fail. If it returns a number, that is the C call's result in place of a status.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., int | None])


@dataclass(frozen=True)
class Call:
    function: Callable[..., int | None]
    supplied: dict[str, int]
    needs_context: bool

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        _gpu, *parameters = inspect.signature(self.function).parameters.values()
        return {parameter.name: parameter.annotation for parameter in parameters}


CALLS: dict[str, Call] = {}


def call(names: str, *, needs_context: bool = True, **supplied: int) -> Callable[[Function], Function]:
    """Declare calls that work in the current context, and so fail once a kernel has failed."""

    def declare(function: Function) -> Function:
        CALLS.update(dict.fromkeys(names.split(), Call(function, supplied, needs_context)))
        return function

    return declare


def call_anywhere(names: str, **supplied: int) -> Callable[[Function], Function]:
    """Declare calls that need no context."""
    return call(names, needs_context=False, **supplied)
