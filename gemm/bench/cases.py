"""One product to be timed."""

import math
import random
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Case:
    """(m, k) activations times the transpose of (n, k) weights. `fused` adds a bias and SiLU."""

    RIVAL: ClassVar[str] = "cuBLAS"

    m: int
    n: int
    k: int
    fused: bool = False
    layout: str = "nt"
    """As in BLAS: "nt" is `a @ b.T` of row-major arrays. An input's gradient is "nn", and the weights' is "tn"."""

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def label(self) -> str:
        return f"{self.m}, {self.n}, {self.k}" + ("" if self.layout == "nt" else f" {self.layout}")

    @property
    def weight_bytes(self) -> int:
        return 2 * self.n * self.k

    @property
    def nbytes(self) -> int:
        """Each operand read once and the result written once."""
        return 2 * (self.m * self.k + self.n * self.k + self.m * self.n)


def log_uniform(source: random.Random, least: int, most: int, step: int = 1) -> int:
    return step * int(math.exp(source.uniform(math.log(least / step), math.log(most / step + 1))))
