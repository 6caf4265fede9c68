"""Rounding upwards, for ints and for a kernel's run-time integers alike."""

from typing import Any


def ceil_div(count: Any, size: int) -> Any:
    return (count + (size - 1)) // size


def round_up(count: Any, multiple: int) -> Any:
    return ceil_div(count, multiple) * multiple
