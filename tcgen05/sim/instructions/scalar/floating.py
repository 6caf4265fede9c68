"""Floating-point arithmetic, rounded once in the stated mode. The `.approx` functions are rounded correctly too."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.lanes import STORAGE, Array
from tcgen05.sim.numerics.formats import F32, FORMATS, Format, sum_to_odd
from tcgen05.sim.ptx.syntax import TYPE_BITS

FLOATS = ("f32", "f64", "f16", "bf16", "f16x2", "bf16x2", "f32x2")
ROUNDINGS = ("rn", "rz", "rm", "rp")

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": lambda a, b, c: a * b + c,
    "rcp": lambda a: 1 / a,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
_ARITY = {"add": 2, "sub": 2, "mul": 2, "div": 2, "fma": 3}
_NATIVE = ("add", "sub", "mul", "div", "rcp", "sqrt")  # IEEE operations, which NumPy rounds to nearest by itself


def format_of(type_: str) -> Format:
    return FORMATS[type_.removesuffix("x2")]


def _keeping_payloads(function: Callable[..., Array], first_wins: bool, *codes: Array) -> Array:
    """Unlike the narrower types, float64 passes an operand's NaN on, quieted. Of two, the second usually wins."""
    result = function(*codes)
    nans = np.isnan(result.view(np.float64))
    if np.count_nonzero(nans):
        for code in codes[::-1] if first_wins else (codes[0], *codes[:0:-1]):
            result = np.where(nans & np.isnan(code.view(np.float64)), code | 1 << 51, result)
    return result


def on_elements(function: Callable[..., Array], type_: str, flush: bool) -> Callable[..., Array]:
    """Lift a function of element codes to registers, which may hold pairs, and apply `.ftz` on both sides."""
    format_, storage = format_of(type_), STORAGE[TYPE_BITS[type_]]
    flushing = (lambda *codes: format_.flush(function(*map(format_.flush, codes)))) if flush else function
    if storage == format_.storage:
        return flushing
    return lambda *registers: flushing(*[register.view(format_.storage) for register in registers]).view(storage)


@instruction("fma", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh", "copysign")
def arithmetic(decoder: Decoder) -> Execute:
    name, type_ = "fma" if decoder.name == "mad" else decoder.name, decoder.need(*FLOATS)
    format_, flush = format_of(type_), bool(decoder.take("ftz"))
    if name == "copysign":
        return decoder.elementwise(lambda a, b: a & format_.sign | b & (format_.sign - 1), *[type_] * 3)
    if name in ("min", "max"):
        function, types = _extreme(decoder, format_), [type_] * (len(decoder.operands(3, 4)) - 1)
    elif name in ("abs", "neg"):
        function, types = _change_sign(name, format_), [type_]
    else:
        function, types = _rounded(decoder, name, type_)
    if type_ == "f64":
        function = partial(_keeping_payloads, function, name == "div")
    return decoder.elementwise(on_elements(function, type_, flush), type_, *types)


def _rounded(decoder: Decoder, name: str, type_: str) -> tuple[Callable[..., Array], list[str]]:
    """An operation that rounds, as a function of codes, and the types of its operands."""
    if name not in _FUNCTIONS:
        raise decoder.unsupported()
    format_, rounding = format_of(type_), decoder.take(*ROUNDINGS) or "rn"
    decoder.take("approx", "full")
    # Mixed precision: every operand but the last is a 16-bit float.
    narrow = decoder.take("f16", "bf16") if type_ == "f32" and name in ("add", "sub", "fma") else ""
    types = [narrow or type_] * (_ARITY.get(name, 1) - 1) + [type_]
    inputs, exact = [format_of(each) for each in types], operation(name, format_, rounding)
    unit, relu = bool(decoder.take("sat")), bool(decoder.take("relu"))

    def function(*codes: Array) -> Array:
        return format_.encode(clamp(exact(*map(Format.decode, inputs, codes)), unit, relu), rounding)

    if format_ is F32 and rounding == "rn" and name in _NATIVE and not (narrow or unit or relu):
        return _unless_special(exact, function, zero_is_special=False), types
    return function, types


def _unless_special(
    native: Callable[..., Array], careful: Callable[..., Array], zero_is_special: bool
) -> Callable[..., Array]:
    """A shortcut for float32: NumPy's own result is right, unless it is a NaN, or a zero whose sign may be wrong."""

    def function(*codes: Array) -> Array:
        result = native(*[code.view(F32.dtype) for code in codes])
        plain = np.abs(result) > 0 if zero_is_special else result == result
        return careful(*codes) if 0 in plain.tobytes() else result.view(F32.storage)

    return function


def clamp(values: Array, unit: bool, relu: bool) -> Array:
    """`.sat` limits to 0..1 and makes a NaN zero; `.relu` only removes what is negative."""
    if unit:
        return np.where(values > 0, np.minimum(values, 1), 0)
    return np.where(values <= 0, 0, values) if relu else values


def operation(name: str, format_: Format, rounding: str) -> Callable[..., Array]:
    """A function whose result needs one more rounding, to `format_`, to be right."""
    function = _FUNCTIONS[name]
    if format_.name == "f64":
        needs_care = name == "fma" or (rounding != "rn" and name in _NATIVE)
        return (lambda *values: _exact_f64(name, rounding, values)) if needs_care else function
    if format_ is F32 and rounding == "rn" and name in _NATIVE:
        return function
    if name == "fma":  # the product of two float32 values is exact in float64
        return lambda a, b, c: sum_to_odd(np.multiply(a, b, dtype=np.float64), c.astype(np.float64), rounding)
    if name in ("add", "sub"):
        sign = 1.0 if name == "add" else -1.0
        return lambda a, b: sum_to_odd(a.astype(np.float64), sign * b.astype(np.float64), rounding)
    return lambda *values: function(*[value.astype(np.float64) for value in values])


def _exact_f64(name: str, rounding: str, values: tuple[Array, ...]) -> Array:
    """Nothing is wider than float64, so work in fractions, lane by lane."""
    results = np.array(_FUNCTIONS[name](*values))
    for lane, operands in enumerate(zip(*(value.tolist() for value in values), strict=True)):
        if not all(map(math.isfinite, operands)):
            if name == "fma" and all(map(math.isfinite, operands[:2])):
                results[lane] = operands[2]
            continue
        if (name in ("div", "rcp") and operands[-1] == 0) or (name == "sqrt" and operands[0] <= 0):
            continue
        if name == "sqrt":
            exact = Fraction(results[lane])
            exact += (Fraction(operands[0]) - exact * exact) / (2 * exact)  # lands on the right side of the result
        else:
            exact = Fraction(_FUNCTIONS[name](*map(Fraction, operands)))
        if exact:
            results[lane] = _round_fraction(exact, rounding)
        elif rounding == "rm" and name in ("add", "sub", "fma"):
            negated = [-operand for operand in operands]
            results[lane] = -_FUNCTIONS[name](*((operands[0], *negated[1:]) if name == "fma" else negated))
    return results


def _round_fraction(exact: Fraction, rounding: str) -> float:
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    downwards = rounding == "rm" or (rounding == "rz" and exact > 0)
    if rounding != "rn" and (nearest > exact if downwards else nearest < exact):
        return math.nextafter(nearest, -math.inf if downwards else math.inf)
    return nearest


def _change_sign(name: str, format_: Format) -> Callable[[Array], Array]:
    function = np.abs if name == "abs" else np.negative
    return lambda codes: format_.encode(function(format_.decode(codes)))


def pick_float(name: str, keeps_nan: bool) -> Callable[[Array, Array], Array]:
    """`min` or `max`, with -0 below +0."""
    pick = {"min": (np.fmin, np.minimum), "max": (np.fmax, np.maximum)}[name][keeps_nan]
    return lambda a, b: np.where(a == b, np.where(np.signbit(a) == (name == "min"), a, b), pick(a, b))


def _extreme(decoder: Decoder, format_: Format) -> Callable[..., Array]:
    pick = pick_float(decoder.name, bool(decoder.take("NaN")))
    xor_sign, magnitude = decoder.take("xorsign"), decoder.take("abs")

    def function(*codes: Array) -> Array:
        # Widening quiets signalling NaNs, which fmin and fmax would not ignore.
        values = [format_.decode(code).astype(np.float64) * 1.0 for code in codes]
        result = reduce(pick, map(np.abs, values) if magnitude else values)
        if xor_sign:
            result = np.where((codes[0] ^ codes[1]) & format_.sign, -result, result)
        return format_.encode(result.astype(np.float32) if format_.bits < 64 else result)

    if format_ is F32 and not (xor_sign or magnitude):
        native = np.minimum if decoder.name == "min" else np.maximum
        return _unless_special(lambda *values: reduce(native, values), function, zero_is_special=True)
    return function
