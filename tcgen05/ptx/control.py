"""Run-time state, loops and branches for helper objects, so that a kernel can say `for tile in tiles`."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import cutlass
from cutlass import Boolean, Float32, Int32, Int64, Numeric, Uint32, cute

from descriptors import DescriptorError
from tcgen05.ptx.plain_state import PlainState
from tmem.handle import Handle
from tmem.inline import Region
from tmem.values import known, predicate, whole

_TYPES_OF_LITERALS = {bool: Boolean, int: Int32, float: Float32}


class Variable(Handle):
    """A per-thread register whose `.value` may be assigned anywhere, even inside run-time `if`s and loops.

    It keeps the type of `initial`, where a Python int means Int32 and a float Float32. Later values are cast to it.
    """

    def __init__(self, initial: Any) -> None:
        self._type = _TYPES_OF_LITERALS.get(type(initial), type(initial))
        if not issubclass(self._type, Numeric):
            raise DescriptorError(
                f"a Variable holds one number of Python's or the DSL's, not a {self._type.__name__}: "
                "convert it, or make one for each"
            )
        self._cell = cute.make_rmem_tensor(1, self._type)
        self.value = initial

    @property
    def value(self) -> Any:
        """What the variable holds at this point of the kernel. Assign to it to change that."""
        return self._type(self._cell[0])

    @value.setter
    def value(self, value: Any) -> None:
        if not self._type.is_float and (type(value).is_float if isinstance(value, Numeric) else value % 1):
            raise DescriptorError(
                f"this Variable holds a {self._type.__name__}, which would drop a float's fraction: "
                "start it as Variable(Float32(...)), or convert the value"
            )
        self._cell[0] = self._type(value)

    def __bool__(self) -> NoReturn:
        raise DescriptorError("a Variable is not a number itself: use its .value")

    def __eq__(self, other: object) -> bool:
        return bool(self) if isinstance(other, Numeric | int | float) else self is other

    __hash__ = Handle.__hash__


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Any]:
    """A run-time `range`, not unrolled, that plain Python functions and generators can open.

    The body is traced once. It must keep what outlives an iteration in a `Variable`, and must not `break` or `return`.
    The index is a Uint32, an Int32 if it might be negative, or an Int64 if a bound needs that. A run-time Uint32
    bound is read as signed, so `loop(0, n - 1)` is empty when n is 0: widen one that can reach 2**31.
    """
    if known(step) == 0:
        raise DescriptorError("step is 0, so the loop would never end: use another")
    bounds = {"start": start, "stop": stop, "step": step}
    counter = Int64 if any(map(_is_wide, bounds.values())) else Int32
    first, last, stride = (whole(name, bound, counter) for name, bound in bounds.items())
    sign = None
    if _may_be_below(step, 0):  # the DSL's loops only count up, so this one counts the index's negative
        sign = counter(-1) if known(step) else counter(cutlass.select_(stride < 0, counter(-1), counter(1)))
        first, last, stride = first * sign, last * sign, stride * sign
    signed = counter is Int64 or _may_be_below(start, 0) or (sign is not None and _may_be_below(stop, -1))

    first += 0  # a new value: the DSL fails on a run-time start that an earlier loop also had
    for index in cutlass.for_generate(first, last, stride, unroll=cutlass.LoopUnroll(count=1)):  # noqa: B007
        body = Region()
    state = PlainState()
    with body.filled():
        index = index if sign is None else index * sign
        yield counter(index) if signed else Uint32(index)
    state.check_loop()


def loop_while(condition: Callable[[], Any]) -> Iterator[None]:
    """A `loop` that runs for as long as `condition()`, which reads what it depends on from a `Variable`."""
    if not callable(condition):
        raise DescriptorError("the condition is a value, which would never change: pass a function, as `lambda: ...`")
    with cutlass.while_generate([], lambda: predicate("the condition", condition())):
        body = Region()
    state = PlainState()
    with body.filled():
        yield
    state.check_loop()


class only_if(Handle):
    """A run-time `if` that plain Python functions can open: `with only_if(row < rows) as test: ...`.

    `with test.otherwise(): ...` runs where the condition was false. The rules for a body are those of `loop`.
    """

    def __init__(self, condition: Any) -> None:
        self._condition = predicate("the condition", condition)

    def __enter__(self) -> Self:
        self._state = PlainState()
        self._state.check_no_jump()
        self._body = Region.branches(self._condition, 1)[0].filled()
        self._body.__enter__()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._body.__exit__(kind, error, traceback)
        if kind is None:
            self._state.check_branch()

    def __bool__(self) -> NoReturn:
        raise DescriptorError("only_if opens a block: write `with only_if(...):`")

    def otherwise(self) -> "only_if":
        """The block that runs where the condition was false."""
        return only_if(self._condition == 0)


def _is_wide(bound: Any) -> bool:
    return abs(known(bound)) >= 2**31 if known(bound) is not None else getattr(bound, "width", 0) > 32


def _may_be_below(bound: Any, limit: int) -> bool:
    return known(bound) < limit if known(bound) is not None else bound.signed
