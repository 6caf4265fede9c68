"""Spells a kernel's name and constants as text: the key by which a bundle finds it without the compiler."""

import dataclasses
import enum
import functools
import inspect
import sys
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcgen05.runtime.kernel import Order

_PLAIN = (type(None), bool, int, float, str, bytes, range, enum.Enum, np.dtype, np.generic)
_OUR_PACKAGES = ("descriptors", "tmem", "tcgen05", "gemm")
_DEEPEST = 32  # a constant that nests further than this probably holds itself


@dataclass(frozen=True)
class TracedFunction:
    """What a function of one `Float32` did when it was traced. Calling it inside a kernel does exactly that again."""

    name: str
    """As a `Key` spells the function."""
    code: str = dataclasses.field(repr=False)
    is_named: bool = dataclasses.field(repr=False)
    """Whether `name` leads to the function. A lambda's or a closure's does not."""
    coordinates: int = dataclasses.field(default=0, repr=False)
    """How many `Int32`s it takes after the value."""

    def __call__(self, x: Any, *coordinates: Any) -> Any:
        from tcgen05.runtime.compiler import replay

        return replay(self.code, x, *coordinates)


class Key:
    """A value as text. Bundles of format 1 hold these texts, so a spelling never changes."""

    def __init__(self, value: Any, prefix: str = "", is_named: bool = True) -> None:
        self.is_named = is_named
        """Whether the text says which kernel is meant, so that a bundle can be trusted with no DSL to check it."""
        self.is_exact = True
        """Whether the text, `traces` and our own source leave nothing open about the constants."""
        self.traces: list[str] = []
        self.text = prefix + self._spell(value, 0)

    def _spell(self, value: Any, depth: int) -> str:
        spell, package = functools.partial(self._spell, depth=depth + 1), type(value).__module__.partition(".")[0]
        if type(value) not in (*_PLAIN, tuple) and package not in _OUR_PACKAGES:
            self.is_exact = False
        if depth > _DEEPEST:
            return self._unnamed(value)
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({', '.join(map(spell, value))})"
        if isinstance(value, dict):
            return spell(list(value.items()))
        if isinstance(value, set | frozenset):
            return spell(sorted(map(spell, value)))
        if isinstance(value, functools.partial):
            return spell((value.func, value.args, value.keywords))
        if isinstance(value, types.ModuleType | type):
            self.is_exact = False
            return value.__name__
        if isinstance(value, TracedFunction):
            self.traces.append(value.code)
            self.is_named &= value.is_named
            return value.name
        if inspect.isroutine(value) and is_named(value):
            return f"{value.__qualname__}#"
        if dataclasses.is_dataclass(value):
            # Fields at their defaults are left out, so that a bundle stays valid when a later release adds one.
            fields = [(f.name, spell(getattr(value, f.name)), f.default) for f in dataclasses.fields(value)]
            chosen = [f"{name}={text}" for name, text, default in fields if text != repr(default)]
            return f"{type(value).__name__}({', '.join(chosen)})"
        if package in _OUR_PACKAGES and hasattr(value, "__dict__"):
            return spell((type(value), vars(value)))
        return self._unnamed(value)

    def _unnamed(self, value: Any) -> str:
        self.is_named = self.is_exact = False
        return f"{name_of(value)}#"


def key_for(order: Order, is_named: bool = True) -> Key:
    settings = order.constants, order.block, order.shared_bytes, order.blocks_per_sm
    return Key(settings, f"{order.name} {order.arch} ", is_named)


def coordinates_taken(function: Any) -> int:
    """Two for an elementwise function that must be given (value, row, column), and otherwise none."""
    if isinstance(function, TracedFunction):
        return function.coordinates
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):  # a decorator that passes on whatever it gets
            parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is no function, or a built-in one that does not say
        return 0
    return 2 if sum(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters) == 3 else 0


def name_of(function: Any) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def is_named(function: Any) -> bool:
    """Whether its module and name lead to this very function."""
    found: Any = sys.modules.get(getattr(function, "__module__", ""))
    for part in name_of(function).split("."):
        found = getattr(found, part, None)
    return found is function
