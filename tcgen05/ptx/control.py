"""Run-time state and loops for helper objects, so that a kernel can say `for tile in tiles`."""

from collections.abc import Callable, Iterator
from typing import Any

import cutlass
from cutlass import cute

from tmem.inline import Handle


class Variable(Handle):
    """A per-thread register whose `.value` may be assigned anywhere, even inside run-time `if`s and loops."""

    def __init__(self, initial: Any) -> None:
        self._type = type(initial)
        self._cell = cute.make_rmem_tensor(1, self._type)
        self.value = initial

    @property
    def value(self) -> Any:
        return self._type(self._cell[0])

    @value.setter
    def value(self, value: Any) -> None:
        self._cell[0] = self._type(value)


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[cutlass.Uint32]:
    """A run-time loop, not unrolled, that plain Python functions and generators can open.

    The body is traced once. It must keep what outlives an iteration in a `Variable`, and must not `break`.
    """
    bounds = (cutlass.Int32(bound) for bound in (start, stop, step))
    for index in cutlass.for_generate(*bounds, unroll=cutlass.LoopUnroll(count=1)):
        yield cutlass.Uint32(index)
        cutlass.yield_out()


def loop_while(condition: Callable[[], Any]) -> Iterator[None]:
    """A `loop` that runs for as long as `condition()`, which reads what it depends on from a `Variable`."""
    with cutlass.while_generate([], lambda: cutlass.Boolean(condition())):
        yield
        cutlass.yield_out()
