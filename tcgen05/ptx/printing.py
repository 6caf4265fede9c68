"""Printing from a kernel, on a GPU and in the simulator."""

import re
from contextlib import nullcontext
from numbers import Integral, Real
from typing import Any, cast

from cutlass import Float64, Int32, Int64, Numeric, Uint32, Uint64, cute

from descriptors import DescriptorError
from tcgen05.ptx.control import only_if

# A conversion's flags, width and precision, then its letter; or a brace, which the DSL would take for a placeholder.
_SPECIAL = re.compile(r"%([-+ #0]*\d*(?:\.\d*)?)(?:hh|h|ll|l|z)?(.?)|[{}]", re.S)
_INTEGER_LETTERS, _FLOAT_LETTERS = tuple("diuoxXc"), tuple("fFeEgG")
_MOST_VALUES = 32  # CUDA's limit


def printf(text: str, *values: Any, when: Any = True) -> None:
    """Each thread for which `when` holds prints `text`, with C's conversions filled in from `values`.

    `%d` and its like take any integer, and `%f` and its like any float, with no need to say how wide it is. `%s`
    takes a Python string. A GPU prints when its stream is next synchronised, and in no set order between warps.
    """
    if not isinstance(text, str):
        raise DescriptorError(f"printf takes its text first, not a {type(text).__name__}: write printf('%d\\n', x)")
    wanted = [found for found in _SPECIAL.finditer(text) if found[2] not in (None, "%")]
    if len(wanted) != len(values):
        raise DescriptorError(f"{text!r} has {len(wanted)} conversions, but {len(values)} values follow: give one each")
    remaining, passed = iter(values), []

    def respell(found: re.Match[str]) -> str:
        if found[2] is None:
            passed.append(Int32(ord(found[0])))
            return "%c"
        if found[2] == "%":
            return "%%"
        value = next(remaining)
        if found[2] == "s" and isinstance(value, str):
            return _SPECIAL.sub(respell, (f"%{found[1]}s" % value).replace("%", "%%"))
        passed.append(_widened(found[0], found[2], value))
        letter = "u" if found[2] in "di" and type(passed[-1]) in (Uint32, Uint64) else found[2]
        return f"%{found[1]}{'ll' * (type(passed[-1]) in (Int64, Uint64))}{letter}"

    respelled = _SPECIAL.sub(respell, text)
    if len(passed) > _MOST_VALUES:
        raise DescriptorError(f"this prints {len(passed)} values, but CUDA takes {_MOST_VALUES}: use several calls")
    with nullcontext() if when is True else only_if(when):
        cute.printf(respelled, *passed, end="")


def _widened(conversion: str, letter: str, value: Any) -> Any:
    """The value as C would pass it."""
    kind = type(value)
    is_float = kind.is_float if isinstance(value, Numeric) else not isinstance(value, Integral)
    if not isinstance(value, Numeric | Real) or letter not in (_FLOAT_LETTERS if is_float else _INTEGER_LETTERS):
        raise DescriptorError(
            f"{conversion} is given a {kind.__name__}: use %d, %u or %x for an integer, %f, %e or %g for a float, "
            "and %s for a Python string"
        )
    if is_float:
        return Float64(value)
    if not isinstance(value, Numeric):
        number = int(cast(Integral, value))
        return (Int32 if -(2**31) <= number < 2**31 else Int64 if number < 2**63 else Uint64)(number)
    return value if kind.width >= 32 else Int32(value)
