"""Refuses arrays and options that describe no product, before anything is compiled or allocated."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args

import ml_dtypes
import numpy as np

from gemm.errors import GemmError
from tcgen05.runtime.arrays import Array, address_of, byte_bounds, numpy_dtype, numpy_view
from tcgen05.runtime.keys import coordinates_taken

_BuiltIn = Literal["silu", "relu", "gelu"]
Activation = _BuiltIn | Callable[..., Any] | None

ACTIVATIONS = get_args(_BuiltIn)
INPUT_TYPES = {np.dtype(np.float16): "f16", np.dtype(ml_dtypes.bfloat16): "bf16"}
RESULT_TYPES = {**INPUT_TYPES, np.dtype(np.float32): "f32"}

MAX_EXTENT = 2**31 - 2**16  # coordinates are 32-bit and signed, and a ragged tile reaches past the edge

_SMALLEST_FLOAT32, _LARGEST_FLOAT32 = float(np.finfo(np.float32).smallest_normal), float(np.finfo(np.float32).max)


def check_output(
    shape: tuple[int, ...], arrays: Mapping[str, Array], alpha: Any, activation: Any, columns: int
) -> None:
    """Check that `arrays["out"]` can take a result of `shape`, made from the other arrays by this epilogue."""
    out, bias = arrays["out"], arrays.get("bias")
    check_result_type("out", out.dtype)
    if out.shape != shape:
        raise GemmError(f"out has shape {out.shape}, but the result has {shape}: pass that, or leave it out")
    if bias is not None:
        check_result_type("bias", bias.dtype)
        check_bias_shape(bias.shape, columns, arrays["offsets"].shape[0] if "offsets" in arrays else None)
    if "residual" in arrays:
        check_result_type("residual", arrays["residual"].dtype)
        check_residual_shape(arrays["residual"].shape, shape)
    check_epilogue(alpha, activation)
    for name, array in arrays.items():
        if any(value % array.dtype.itemsize for value in (address_of(array), *array.strides)):
            raise GemmError(f"{name} is not aligned to its {array.dtype.itemsize}-byte elements: pass a copy")
    if not getattr(out.flags if isinstance(out, np.ndarray) else out.owner, "writeable", True):
        raise GemmError("out is read-only, and the result is written to it: pass a writeable array")
    if _overlaps_itself(out):
        raise GemmError(f"out has strides {out.strides}, so its elements share memory: pass a dense array")
    for name, array in arrays.items():
        if name != "out":
            check_apart(out, name, array)


def check_epilogue(alpha: Any, activation: Any) -> None:
    if not isinstance(alpha, numbers.Real | ml_dtypes.bfloat16):
        raise GemmError(f"alpha is {alpha!r}, but it must be a real number on the host: pass a float")
    if not (activation is None or callable(activation) or (isinstance(activation, str) and activation in ACTIVATIONS)):
        raise GemmError(f"activation is {activation!r}, which is unknown: use one of {ACTIVATIONS}, None or a function")


def sees_place(activation: Activation) -> bool:
    """Whether it is a function of (value, row, column)."""
    return callable(activation) and coordinates_taken(activation) > 0


def fits_float32(value: float) -> bool:
    """Whether it neither overflows nor loses digits to underflow."""
    return value == 0 or not math.isfinite(value) or _SMALLEST_FLOAT32 <= abs(value) <= _LARGEST_FLOAT32


def split_alpha(alpha: float) -> tuple[float, float]:
    """Two factors, for a GEMM and a separate epilogue. Each takes one float32, and between them they reach further."""
    if fits_float32(alpha):
        return 1.0, alpha
    half = min(max(math.sqrt(abs(alpha)), _SMALLEST_FLOAT32), _LARGEST_FLOAT32)
    return half, math.copysign(half, alpha)


def check_bias_shape(shape: tuple[int, ...], columns: int, groups: int | None = None) -> None:
    if shape != (columns,) and (groups is None or shape != (groups, columns)):
        wanted = f"{(columns,)}" + ("" if groups is None else f", or {groups, columns} to give each group its own")
        raise GemmError(f"bias has shape {shape}, but it takes one value for each column: pass {wanted}")


def check_residual_shape(shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise GemmError(f"residual has shape {shape}, but the result has {wanted}: pass that, or expand it to that")


def check_gate(b: Any, gate: Any) -> None:
    if gate is not None and (gate.dtype, tuple(gate.shape)) != (b.dtype, tuple(b.shape)):
        raise GemmError(
            f"gate is {gate.dtype} of shape {tuple(gate.shape)} and b is {b.dtype} of {tuple(b.shape)}, but their "
            "products meet element by element: pass a gate like b"
        )


def check_apart(out: Array, name: str, array: Array) -> None:
    """`out` may be the residual itself, each of whose elements is read just before it is written."""
    (start, stop), (other_start, other_stop) = byte_bounds(out), byte_bounds(array)
    if max(start, other_start) >= min(stop, other_stop) or (name == "residual" and _is_same_view(out, array)):
        return
    # Interleaved views, such as two column ranges of one buffer, share no byte. NumPy can tell without reading.
    first, second = (x if isinstance(x, np.ndarray) else numpy_view(x) for x in (out, array))
    if np.may_share_memory(first, second, max_work=100_000):  # type: ignore[arg-type]
        raise GemmError(f"out overlaps {name}, which is still being read as it is written: pass another array")


def meeting_range(out: Array, array: Array) -> tuple[int, int]:
    """The open range of `out`'s address minus `array`'s within which their spans meet."""
    (out_low, out_high), (low, high) = ([end - address_of(x) for end in byte_bounds(x)] for x in (out, array))
    return low - out_high, high - out_low


def result_shape(a: Array, b: Array) -> tuple[int, ...]:
    """The shape of `a @ b` under NumPy's and torch's rules, after checking that we can multiply the two."""
    for name, array in (("a", a), ("b", b)):
        if array.ndim == 0:
            raise GemmError(f"{name} has shape (), but an operand has at least one axis: reshape it")
        if array.dtype not in INPUT_TYPES:
            raise GemmError(f"{name} is {array.dtype}, but operands must be float16 or bfloat16: convert it to either")
        if max(array.shape) > MAX_EXTENT:
            raise GemmError(f"{name} has shape {array.shape}, but an axis is at most {MAX_EXTENT} long: split it")
    if a.dtype != b.dtype:
        raise GemmError(f"a is {a.dtype} and b is {b.dtype}, but operands must have one type: convert one of them")
    shapes = f"a has shape {a.shape} and b has {b.shape}"
    if a.shape[-1] != b.shape[-min(2, b.ndim)]:
        remedy = "transpose b" if a.shape[-1] == b.shape[-1] else "pass (m, k) and (k, n)"
        raise GemmError(f"{shapes}, but a's columns must equal b's rows: {remedy}")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise GemmError(f"{shapes}, but the axes before the last two must be equal or 1: reshape one") from None
    return *batch, *a.shape[-2:-1], *b.shape[1:][-1:]


def result_type(usual: np.dtype, out: Array | None, out_dtype: Any) -> np.dtype:
    if out_dtype is None:
        return usual if out is None else out.dtype
    try:
        dtype = numpy_dtype(out_dtype)
    except TypeError:
        raise GemmError(f"out_dtype is {out_dtype!r}, which is no type: use float16, bfloat16 or float32") from None
    check_result_type("out_dtype", dtype)
    if out is not None and out.dtype != dtype:
        raise GemmError(f"out is {out.dtype} and out_dtype is {dtype}, but they must agree: leave out_dtype out")
    return dtype


def check_result_type(name: str, dtype: np.dtype) -> None:
    if dtype not in RESULT_TYPES:
        raise GemmError(f"{name} is {dtype}, but it must be float16, bfloat16 or float32: use one of those")


def _is_same_view(first: Array, second: Array) -> bool:
    axes = zip(first.shape, first.strides, second.strides, strict=True)
    same_steps = all(extent == 1 or one == other for extent, one, other in axes)
    return same_steps and (address_of(first), first.dtype) == (address_of(second), second.dtype)


def _overlaps_itself(array: Array) -> bool:
    reach = array.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach and 0 not in array.shape:
            return True
        reach += stride * (extent - 1)
    return False
