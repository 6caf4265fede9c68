"""The built-in elementwise functions, on one fp32 value. Each is shaped to spend few special-function operations."""

import math
from collections.abc import Callable
from typing import Any

from cutlass import Float32, Int32

from tcgen05.ptx import Out, emit

# log2 of the normal distribution's tail beyond t, fitted on [0, 6], lowest power first. It gives GELU within 2e-7.
_LOG2_TAIL = (-0.99999702, -1.15117586, -0.45882237, -0.0533718467, 0.00806988496, -0.000769954699, 3.35993645e-05)
_TAIL_END = 6.0


def activation(function: Any, dtype: str, sees_place: bool) -> Callable[[Float32, Any, Any], Float32]:
    """A built-in's name or a user's function, as a function of a value, its row and its column in a `dtype` result."""
    if sees_place:
        return lambda x, row, column: Float32(function(x, Int32(row), Int32(column)))
    if not callable(function):
        silu = _silu if dtype == "f32" else _silu_by_tanh
        function = {None: lambda x: x, "relu": _relu, "silu": silu, "gelu": _gelu}[function]
    return lambda x, row, column: Float32(function(x))


def _op(opcode: str, *operands: Float32 | float) -> Float32:
    return emit(f"{opcode}.f32", Out(Float32), *map(Float32, operands), pure=True)


def _relu(x: Float32) -> Float32:
    return _op("max.NaN", x, 0.0)


def _silu(x: Float32) -> Float32:
    return x * _op("rcp.approx.ftz", 1.0 + _op("ex2.approx.ftz", x * -math.log2(math.e)))


def _silu_by_tanh(x: Float32) -> Float32:
    """Half the special-function work of `_silu`, for an absolute error of about |x| * 2**-17."""
    half = x * 0.5
    return _op("fma.rn", half, _op("tanh.approx", half), half)


def _gelu(x: Float32) -> Float32:
    """The exact form, x * Phi(x), as relu(x) - |x| * Phi(-|x|)."""
    t = _op("min", _op("abs", x), _TAIL_END)
    log2_tail = _LOG2_TAIL[-1]
    for coefficient in reversed(_LOG2_TAIL[:-1]):
        log2_tail = _op("fma.rn", log2_tail, t, coefficient)
    return _op("fma.rn", -t, _op("ex2.approx.ftz", log2_tail), _relu(x))
