"""The operands that the checks multiply, and how a result is judged."""

import ml_dtypes
import numpy as np

from gemm import reference
from gemm.verify.checks import Failed

_VALUES = (-1, -0.5, 0, 0.5, 1)


def exact_values(*shape: int) -> np.ndarray:
    """Random values whose products and sums need no rounding in fp32."""
    return np.random.default_rng(shape).choice(_VALUES, shape).astype(ml_dtypes.bfloat16)


def require_equal(result: np.ndarray, expected: np.ndarray, source: str) -> None:
    if len(wrong := np.argwhere(result != expected)):
        first = tuple(wrong[0].tolist())
        raise Failed(
            f"{len(wrong)} of {result.size} elements differ from {source}; "
            f"the first, at {first}, is {result[first]} and not {expected[first]}"
        )


def require_close(found: reference.Comparison, result: np.ndarray) -> None:
    if found.wrong:
        raise Failed(f"{found.wrong} of {result.size} elements are wrong, by up to {found.largest_error:.3g}")
