"""One validated description of a product, which every backend works from."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from descriptors.arrays import check_plain
from gemm.errors import GemmError
from gemm.kernels.configs.base import ACTIVATION_CODES
from tcgen05.runtime import DeviceArray
from tcgen05.runtime.arrays import address_of, byte_bounds, numpy_dtype, numpy_view

Array = np.ndarray | DeviceArray
Activation = Literal["silu", "relu", "gelu"] | Callable[[Any], Any] | None

INPUT_TYPES = {np.dtype(np.float16): "f16", np.dtype(ml_dtypes.bfloat16): "bf16"}
RESULT_TYPES = {**INPUT_TYPES, np.dtype(np.float32): "f32"}
ACTIVATIONS = ACTIVATION_CODES[1:]

MAX_EXTENT = 2**31 - 2**16  # coordinates are 32-bit and signed, and a ragged tile reaches past the edge
FLOAT32_RANGE = float(np.finfo(np.float32).smallest_normal), float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Problem:
    """`out = activation(alpha * a @ b.T + bias)`. Both operands have K last: `b` is the transpose of `matmul`'s.

    The three are all matrices, or all stacks of as many matrices.
    """

    a: Array
    b: Array
    out: Array
    bias: Array | None = None
    alpha: float = 1.0
    activation: Activation = None

    def __post_init__(self) -> None:
        for name, array in (("a", self.a), ("b", self.b), ("out", self.out), ("bias", self.bias)):
            if not isinstance(array, Array) and (array is not None or name != "bias"):
                raise GemmError(
                    f"{name} is a {type(array).__name__}, but a Problem holds NumPy arrays or views of GPU memory: "
                    "wrap it with tcgen05.runtime.DeviceArray.of"
                )
            check_plain(name, array, GemmError)
        if self.a.ndim not in (2, 3) or (self.a.ndim, self.a.shape[:-2]) != (self.b.ndim, self.b.shape[:-2]):
            raise GemmError(
                f"a has shape {self.a.shape} and b has {self.b.shape}, but a kernel takes two matrices or two equally "
                "deep stacks: use matmul, which broadcasts"
            )
        check_arguments(self.a, self.b.mT, self.out, self.bias, self.alpha, self.activation)

    @property
    def batches(self) -> int:
        return self.a.shape[0] if self.a.ndim == 3 else 1

    @property
    def m(self) -> int:
        return self.a.shape[-2]

    @property
    def n(self) -> int:
        return self.b.shape[-2]

    @property
    def k(self) -> int:
        return self.a.shape[-1]


def check_arguments(a: Array, b: Array, out: Array, bias: Array | None, alpha: Any, activation: Any) -> None:
    """Refuse whatever `matmul` cannot compute. `b` is as `matmul` takes it."""
    check_output(result_shape(a, b), {"a": a, "b": b}, out, bias, alpha, activation, b.shape[1:][-1:] or (1,))


def check_output(
    shape: tuple[int, ...],
    inputs: dict[str, Array],
    out: Array,
    bias: Array | None,
    alpha: Any,
    activation: Any,
    bias_shape: tuple[int, ...] | None = None,
) -> None:
    """Check a result of `shape`, and its epilogue. By default the bias is as long as the last axis."""
    check_result_type("out", out.dtype)
    if out.shape != shape:
        raise GemmError(f"out has shape {out.shape}, but the result has {shape}: pass that, or leave it out")
    if bias is not None:
        check_result_type("bias", bias.dtype)
        check_bias_shape(bias.shape, bias_shape or shape[-1:])
    check_epilogue(alpha, activation)
    inputs = inputs | ({} if bias is None else {"bias": bias})
    for name, array in {**inputs, "out": out}.items():
        if any(value % array.dtype.itemsize for value in (address_of(array), *array.strides)):
            raise GemmError(f"{name} is not aligned to its {array.dtype.itemsize}-byte elements: pass a copy")
    if not getattr(out.flags if isinstance(out, np.ndarray) else out.owner, "writeable", True):
        raise GemmError("out is read-only, and the result is written to it: pass a writeable array")
    if _overlaps_itself(out):
        raise GemmError(f"out has strides {out.strides}, so its elements share memory: pass a dense array")
    for name, array in inputs.items():
        check_apart(out, name, array)


def check_epilogue(alpha: Any, activation: Any) -> None:
    if not isinstance(alpha, numbers.Real | ml_dtypes.bfloat16):
        raise GemmError(f"alpha is {alpha!r}, but it must be a real number on the host: pass a float")
    if not fits_float32(float(alpha)):
        raise GemmError(f"alpha is {alpha!r}, but a kernel takes it as a normal float32: scale an operand instead")
    if not (activation is None or callable(activation) or (isinstance(activation, str) and activation in ACTIVATIONS)):
        raise GemmError(f"activation is {activation!r}, which is unknown: use one of {ACTIVATIONS}, None or a function")


def fits_float32(value: float) -> bool:
    """Whether it neither overflows nor loses digits to underflow."""
    return value == 0 or not math.isfinite(value) or FLOAT32_RANGE[0] <= abs(value) <= FLOAT32_RANGE[1]


def check_bias_shape(shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise GemmError(f"bias has shape {shape}, but it takes one value for each column: pass {wanted}")


def check_apart(out: Array, name: str, array: Array) -> None:
    (start, stop), (other_start, other_stop) = byte_bounds(out), byte_bounds(array)
    if max(start, other_start) >= min(stop, other_stop):
        return
    # Interleaved views, such as two column ranges of one buffer, share no byte. NumPy can tell without reading.
    first, second = (x if isinstance(x, np.ndarray) else numpy_view(x) for x in (out, array))
    if np.may_share_memory(first, second, max_work=100_000):  # type: ignore[arg-type]
        raise GemmError(f"out overlaps {name}, which is still being read as it is written: pass another array")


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


def result_type(a: Array, out: Array | None, out_dtype: Any) -> np.dtype:
    if out_dtype is None:
        return (a if out is None else out).dtype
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


def _overlaps_itself(array: Array) -> bool:
    reach = array.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach and 0 not in array.shape:
            return True
        reach += stride * (extent - 1)
    return False
