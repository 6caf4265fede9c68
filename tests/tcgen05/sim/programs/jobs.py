"""A compiled kernel with its inputs and its one right answer, ready to run as it is or with its PTX edited."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Job:
    ptx: str
    launch: Callable  # takes the PTX and `sim.run`'s options
    out: np.ndarray
    expected: np.ndarray

    def check(self, **options):
        report = self.launch(self.ptx, **options)
        np.testing.assert_array_equal(
            self.out.astype(np.float64), self.expected.astype(self.out.dtype).astype(np.float64)
        )
        return report


def integers(shape, dtype, seed=0, limit=3):
    """Small enough that every sum is exact."""
    low = 0 if np.dtype(dtype).kind == "u" else -limit
    return np.random.default_rng(seed).integers(low, limit + 1, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def unwritten(shape, dtype):
    return np.full(shape, 111, dtype)
