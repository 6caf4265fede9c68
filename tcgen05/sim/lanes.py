"""Lane masks. A register is an array with one element per lane; a set of lanes is a 32-bit integer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Dim3 = tuple[int, int, int]

WARP_SIZE = 32
ALL_LANES = (1 << WARP_SIZE) - 1
LANE = np.arange(WARP_SIZE)

# Registers hold bit patterns, by width; an instruction views them as its own type. They are never changed in place.
STORAGE: dict[int, np.dtype[Any]] = {
    1: np.dtype(bool),
    **{bits: np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)},
    128: np.dtype("V16"),
}
SIGNED: dict[int, np.dtype[Any]] = {bits: np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)}
OPAQUE: dict[int, np.dtype[Any]] = {size: np.dtype(f"V{size}") for size in (1, 2, 4, 8, 16, 32)}  # by bytes


@lru_cache(maxsize=4096)
def flags_of(mask: int) -> Array:
    return (mask >> LANE & 1).astype(bool)


@lru_cache(maxsize=4096)
def lanes_of(mask: int) -> tuple[int, ...]:
    return tuple(lane for lane in range(WARP_SIZE) if mask >> lane & 1)


@lru_cache(maxsize=4096)
def mask_of_bytes(flags: bytes) -> int:
    return sum(1 << lane for lane, flag in enumerate(flags) if flag)


def mask_of(flags: Array) -> int:
    return mask_of_bytes(flags.tobytes())


def lowest(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


@lru_cache(maxsize=4096)
def splat(value: int, bits: int) -> Array:
    """The register that holds `value`, wrapped to `bits`, in every lane."""
    if bits == 1:
        return np.full(WARP_SIZE, value != 0)
    return np.frombuffer((value % (1 << bits)).to_bytes(bits // 8, "little") * WARP_SIZE, STORAGE[bits])


def signed(value: int, bits: int = 32) -> int:
    return value - (value >> (bits - 1) << bits)


def differs(first: Array, second: Array) -> bool:
    """Whether two arrays of one shape differ in any bit. Much faster than NumPy's comparisons on small arrays."""
    return first.tobytes() != second.tobytes()


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Takes some items from a list, much faster than a comprehension does."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def distinct(values: Array) -> Array:
    """`np.unique`, which is slower on small arrays, and imports `numpy.ma`."""
    return np.array(sorted(set(values.tolist())), values.dtype)


def interleaved(parts: Sequence[Array]) -> Array:
    """For each lane in turn, its element of every part."""
    count = len(parts)
    result = np.empty(count * len(parts[0]), parts[0].dtype)
    for index, part in enumerate(parts):
        result[index::count] = part
    return result


def joined_bytes(registers: Sequence[Any]) -> bytes:
    """Much faster than concatenating small arrays."""
    try:
        return b"".join(registers)
    except TypeError:  # one has gaps
        return b"".join(map(np.ndarray.tobytes, registers))


@lru_cache(maxsize=4096)
def common_value(register: bytes) -> int | None:
    """What all 32 lanes hold, if they agree."""
    first = register[: len(register) // WARP_SIZE]
    return int.from_bytes(first, "little") if register == first * WARP_SIZE else None
