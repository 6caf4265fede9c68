"""Unwritten memory and registers are poison.

Poison has two values, all ones and all zeros, which a write makes equal. Whatever is computed from it is computed from
both, and it is an error only where the two results differ and matter: in an address, a branch or global memory. So a
kernel may load padding that it then throws away.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tcgen05.sim.findings import Site
from tcgen05.sim.lanes import Array, differs


class Twin(NamedTuple):
    """A poisoned register's other value, and the read or register that the poison came from."""

    value: Array
    origin: Site | str


@dataclass(slots=True)
class Fetched:
    """Some bits, and their other value if any of them is poison."""

    value: Array
    twin: Twin | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.value, self.twin))

    def map(self, function: Callable[[Array], Array]) -> Fetched:
        return Fetched(function(self.value), self.twin and Twin(function(self.twin.value), self.twin.origin))


def on_both(function: Callable[..., Array], *inputs: Fetched | None) -> Fetched:
    """Apply `function` to the values, and again to the other values if there is poison."""
    value = function(*[None if item is None else item.value for item in inputs])
    origin = next((item.twin.origin for item in inputs if item and item.twin), None)
    if origin is None:
        return Fetched(value)
    other = function(*[None if item is None else (item.twin or item).value for item in inputs])
    return Fetched(value, Twin(other, origin) if differs(other, value) else None)
