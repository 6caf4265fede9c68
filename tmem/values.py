"""Turns what an intrinsic is given into the operand that it needs. The DSL's own casts would wrap or truncate."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from cutlass import Boolean, Numeric, Uint16, Uint32, Uint64

from descriptors import DescriptorError
from descriptors.errors import integer

_MOST_CTAS = 16  # in a cluster


def known(value: Any) -> Any:
    """The Python number that `value` is while the kernel is traced, or None if only a run can tell."""
    value = value.value if isinstance(value, Numeric) else value
    return value if isinstance(value, Real | np.bool_) else None


def whole(name: str, value: Any, kind: Any = Uint32, legal: range | None = None) -> Any:
    """`value` in an integer register of DSL type `kind`. A constant must be in `legal`, or else fit the type."""
    number = known(value)
    if number is None and isinstance(value, Numeric) and not type(value).is_float:
        return kind(value)
    if number is None or number % 1:
        raise DescriptorError(
            f"{name} is {_described(value)}, but it must be an integer: divide with //, or convert it"
        )
    half = 1 << kind.width - 1
    legal = legal or (range(-half, half) if kind.signed else range(2 * half))
    if int(number) not in legal:
        raise DescriptorError(f"{name} is {number}, but it must be from {legal[0]} to {legal[-1]}: stay in that range")
    return kind(int(number))


def predicate(name: str, value: Any) -> Boolean:
    """Whether `value`, a truth value or a number, is other than zero."""
    if known(value) is not None:
        return Boolean(bool(known(value)))
    if not isinstance(value, Numeric):
        raise DescriptorError(f"{name} is {_described(value)}, but it must be true or false: give a comparison")
    return value if isinstance(value, Boolean) else Boolean(value != 0)


def registers(name: str, values: Sequence[Any], width: int | None = None) -> list[Any]:
    """`values` as registers of one width. Python numbers among them take the type of the first DSL number."""
    values = list(values)
    kind = next((type(value) for value in values if isinstance(value, Numeric)), Uint32 if width == 32 else None)
    for value in values:
        literal = isinstance(value, Integral) or (isinstance(value, Real) and kind is not None and kind.is_float)
        if kind is None or not (literal or isinstance(value, Numeric)):
            raise DescriptorError(f"{name} holds {value!r}: give it a DSL type, such as Uint32(...) or Float32(...)")
        if not literal and value.width != (width or kind.width):
            raise DescriptorError(
                f"{name} holds a {type(value).__name__}, but each must have {width or kind.width} bits: "
                "convert or pack them"
            )
    return [value if isinstance(value, Numeric) else kind(value) for value in values]  # type: ignore[misc]


def group_count(pending: Any) -> int:
    """How many groups a wait may leave running, which is part of the instruction."""
    if integer("pending", pending) < 0:
        raise DescriptorError(f"pending is {pending}, but it counts groups: use 0 or more")
    return int(pending)


def cluster_rank(rank: Any) -> Uint32:
    return whole("rank", rank, legal=range(_MOST_CTAS))


def rank_mask(multicast: Any) -> Uint16:
    """A multicast's mask, with a bit for each CTA of the cluster."""
    number = known(multicast)
    if isinstance(multicast, bool | Boolean) or (number is not None and not 0 < number < 1 << _MOST_CTAS):
        raise DescriptorError(f"multicast = {multicast} must be a mask of CTA ranks from 0b1 to 0xffff, such as 0b11")
    return whole("multicast", multicast, Uint16)


def shared_address(place: Any) -> Uint32:
    """The 32-bit shared address of a pointer, a tensor, an integer, a barrier, or a tile's first element."""
    place = getattr(place, "start", getattr(place, "address", place))
    return whole("a shared address", _pointed_at(place, "shared", ("smem", "dsmem", "generic")))


def global_address(place: Any) -> Uint64:
    """The 64-bit address of a pointer, a tensor or an integer."""
    address = _pointed_at(place, "global", ("gmem", "generic"))
    if isinstance(address, Numeric) and address.width < 64:
        raise DescriptorError(f"a global address has 64 bits, but this is a {type(address).__name__}: pass a pointer")
    return whole("a global address", address, Uint64)


def _pointed_at(place: Any, memory: str, spaces: tuple[str, ...]) -> Any:
    pointer = getattr(place, "iterator", place)
    if not hasattr(pointer, "toint"):
        return pointer
    if pointer.memspace.name not in spaces:
        raise DescriptorError(f"this points to {pointer.memspace.name}, but the instruction needs {memory} memory")
    return pointer.toint()


def _described(value: Any) -> str:
    return repr(value) if known(value) is not None or value is None else f"a {type(value).__name__}"
