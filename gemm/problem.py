"""One validated description of a product, which every backend works from."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from gemm.errors import GemmError
from tcgen05.runtime import DeviceArray
from tcgen05.runtime.arrays import address_of, byte_bounds

Array = np.ndarray | DeviceArray
Activation = Literal["silu", "relu", "gelu"] | Callable[[Any], Any] | None

INPUT_TYPES = {np.dtype(np.float16): "f16", np.dtype(ml_dtypes.bfloat16): "bf16"}
RESULT_TYPES = {**INPUT_TYPES, np.dtype(np.float32): "f32"}
ACTIVATIONS = ("silu", "relu", "gelu")

_MAX_EXTENT = 2**31 - 2**16  # coordinates are 32-bit and signed, and a ragged tile reaches past the edge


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
        shape = result_shape(self.a, self.b.mT)
        check_result_type("out", self.out.dtype)
        if self.out.shape != shape:
            raise GemmError(f"out has shape {self.out.shape}, but the result has {shape}: pass that, or leave it out")
        if self.bias is not None:
            check_result_type("bias", self.bias.dtype)
            if self.bias.shape != (self.n,):
                raise GemmError(
                    f"bias has shape {self.bias.shape}, but it takes one value for each column: pass ({self.n},)"
                )
        if not isinstance(self.alpha, numbers.Real | ml_dtypes.bfloat16):
            raise GemmError(f"alpha is {self.alpha!r}, but it must be a real number on the host: pass a float")
        if not (self.activation is None or callable(self.activation) or self.activation in ACTIVATIONS):
            raise GemmError(
                f"activation is {self.activation!r}, which is unknown: use one of {ACTIVATIONS}, None or a function"
            )
        self._check_memory()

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

    def _check_memory(self) -> None:
        inputs = {"a": self.a, "b": self.b} | ({} if self.bias is None else {"bias": self.bias})
        for name, array in {**inputs, "out": self.out}.items():
            if any(value % array.dtype.itemsize for value in (address_of(array), *array.strides)):
                raise GemmError(f"{name} is not aligned to its {array.dtype.itemsize}-byte elements: pass a copy")
        if isinstance(self.out, np.ndarray) and not self.out.flags.writeable:
            raise GemmError("out is read-only, and the result is written to it: pass a writeable array")
        if _overlaps_itself(self.out):
            raise GemmError(f"out has strides {self.out.strides}, so its elements share memory: pass a dense array")
        for name, array in inputs.items():
            if _overlap(self.out, array):
                raise GemmError(f"out overlaps {name}, which is still being read as it is written: pass another array")


def result_shape(a: Array, b: Array) -> tuple[int, ...]:
    """The shape of `a @ b`, after checking that our kernels can multiply the two."""
    for name, array in (("a", a), ("b", b)):
        if array.ndim not in (2, 3):
            raise GemmError(f"{name} has shape {array.shape}, but an operand is a matrix or a stack: reshape it")
        if array.dtype not in INPUT_TYPES:
            raise GemmError(f"{name} is {array.dtype}, but operands must be float16 or bfloat16: convert it to either")
        if max(array.shape) > _MAX_EXTENT:
            raise GemmError(f"{name} has shape {array.shape}, but an axis is at most {_MAX_EXTENT} long: split it")
    if a.dtype != b.dtype:
        raise GemmError(f"a is {a.dtype} and b is {b.dtype}, but operands must have one type: convert one of them")
    if a.shape[:-2] != b.shape[:-2]:
        raise GemmError(f"a has shape {a.shape} and b has {b.shape}, but stacks must be equally deep: broadcast one")
    if a.shape[-1] != b.shape[-2]:
        remedy = "transpose b" if a.shape[-1] == b.shape[-1] else "pass (m, k) and (k, n)"
        raise GemmError(f"a has shape {a.shape} and b has {b.shape}, but a's columns must equal b's rows: {remedy}")
    return *a.shape[:-1], b.shape[-1]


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


def _overlap(first: Array, second: Array) -> bool:
    (start, stop), (other_start, other_stop) = byte_bounds(first), byte_bounds(second)
    if max(start, other_start) >= min(stop, other_stop):
        return False
    # Interleaved views, such as two column ranges of one buffer, share no byte. NumPy can tell without reading.
    return bool(np.may_share_memory(_Outline(first), _Outline(second), max_work=100_000))


class _Outline:
    """An array's addresses without its contents."""

    def __init__(self, array: Array) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address_of(array), True),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": f"|V{array.dtype.itemsize}",
        }
