"""The float64 answer to a product, and how far from it a correct kernel may be."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

_erfc = np.vectorize(math.erfc, otypes=[np.float64])

_ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * _erfc(-x / math.sqrt(2)),
}
_STEEPEST = 1.13  # no activation's slope is greater
_ACTIVATION_ERROR = 2.0**-16  # of its argument
_FLOAT32_ERROR = 2.0**-22  # of one truncated sum
_STRIP_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Comparison:
    wrong: int
    """How many elements are further from the reference than rounding explains."""
    largest_error: float


def reference(a: np.ndarray, b: np.ndarray, bias: Any = None, activation: Any = None, alpha: float = 1.0) -> np.ndarray:
    """`activation(alpha * a @ b + bias)` in float64."""
    with np.errstate(all="ignore"):
        product = alpha * (a.astype(np.float64) @ b.astype(np.float64))
        return _ACTIVATIONS[activation](product if bias is None else product + bias.astype(np.float64))


class Expected:
    """Holds each element to its own bound: one rounding of the result, and one truncation in fp32 for every 16 of K."""

    def __init__(
        self,
        a: np.ndarray,
        b: np.ndarray,
        dtype: Any,
        bias: Any = None,
        activation: Any = None,
        alpha: float = 1.0,
        *,
        gate: np.ndarray | None = None,
        residual: np.ndarray | None = None,
    ) -> None:
        limits = ml_dtypes.finfo(dtype)
        with np.errstate(all="ignore"):
            exact, bound = _with_bound(a, b, bias, activation if gate is None else None, alpha)
            if gate is not None:
                factor, factor_bound = _with_bound(a, gate, None, activation, alpha)
                exact, bound = exact * factor, abs(exact) * factor_bound + bound * (abs(factor) + factor_bound)
            if residual is not None:
                exact = exact + residual.astype(np.float64)
                bound += _FLOAT32_ERROR * abs(exact)
            bound += float(limits.eps) / 2 * (abs(exact) + bound) + float(limits.smallest_subnormal)
        self._exact, self._bound, self._dtype = np.asarray(exact), np.asarray(bound), dtype

    @cached_property
    def rounded(self) -> np.ndarray:
        """The exact answer in the result's type."""
        return self._exact.astype(self._dtype)

    def compare(self, result: np.ndarray, index: Any = ...) -> Comparison:
        """Compare `result` with the elements of the product that `index` picks."""
        exact, bound = self._exact[index], self._bound[index]
        with np.errstate(all="ignore"):
            got, rounded = result.astype(np.float64), exact.astype(result.dtype).astype(np.float64)
            same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))  # infinities and NaNs have no distance
            error = np.where(same & ~np.isfinite(got), 0, abs(got - exact))
        return Comparison(int(np.sum(~same & ~(np.isfinite(error) & (error <= bound)))), float(error.max(initial=0)))


def _with_bound(a: np.ndarray, b: np.ndarray, bias: Any, activation: Any, alpha: float) -> tuple[Any, Any]:
    """The `reference`, and how far from it a kernel's value may be before it is rounded."""
    magnitude = reference(abs(a), abs(b), None if bias is None else abs(bias), None, abs(alpha))
    bound = _STEEPEST * (a.shape[-1] / 16 + 4) * _FLOAT32_ERROR * magnitude
    if activation:
        bound += _ACTIVATION_ERROR * abs(reference(a, b, bias, None, alpha))
    return reference(a, b, bias, activation, alpha), bound


def compare(
    result: np.ndarray, a: np.ndarray, b: np.ndarray, bias: Any = None, activation: Any = None, alpha: float = 1.0
) -> Comparison:
    """Works on a strip of rows at a time, since the reference takes many times the result's memory."""
    if a.ndim < 2 or b.ndim < 2 or result.size <= _STRIP_ELEMENTS:
        return Expected(a, b, result.dtype, bias, activation, alpha).compare(result)
    rows = result.shape[-2]
    height = max(1, rows * _STRIP_ELEMENTS // result.size)
    strips = []
    for first in range(0, rows, height):
        strip = np.s_[..., first : first + height, :]
        shift = None if bias is None else np.broadcast_to(bias, result.shape)[strip]
        strips.append(Expected(a[strip], b, result.dtype, shift, activation, alpha).compare(result[strip]))
    return Comparison(sum(strip.wrong for strip in strips), float(np.max([strip.largest_error for strip in strips])))
