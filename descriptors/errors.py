"""The package's one exception, and the small checks and phrases that its messages share."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np


class DescriptorError(ValueError):
    """A value that the hardware cannot represent, or a combination that it does not support."""


def integer(name: str, value: Any) -> int:
    """`value` as a Python int. NumPy integers pass; floats, strings and booleans do not."""
    if type(value) is int:
        return value
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise DescriptorError(f"{name} must be an integer, not {value!r}")


def positive(name: str, value: Any) -> int:
    """`value` as a Python int of at least 1."""
    number = integer(name, value)
    if number < 1:
        raise DescriptorError(f"{name} must be at least 1, not {number}")
    return number


def check_index(name: str, value: Any, size: int, whole: str) -> None:
    """Refuse an int, or a NumPy array of them, that is not below `size`. A kernel's run-time integer passes."""
    if isinstance(value, int | np.integer | np.ndarray) and np.any((value < 0) | (value >= size)):
        raise DescriptorError(f"{name} = {value} is outside {whole}: it must be from 0 to {size - 1}")


def one_of(choices: Iterable[object]) -> str:
    """Legal values as a phrase: "64 or 128", and "8, 16, ..., 256" for a long even run."""
    values = list(choices)
    words = [str(value) for value in values]
    numbers = [value for value in values if isinstance(value, int)]
    if len(numbers) == len(values) > 5:
        step = numbers[-1] - numbers[-2]
        start = len(numbers) - 2
        while start > 0 and numbers[start] - numbers[start - 1] == step:
            start -= 1
        if len(numbers) - start > 4:
            return f"{', '.join(words[: start + 2])}, ..., {words[-1]}"
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} or {words[-1]}"
