"""A product of block-scaled operands, in the form that the kernels read."""

from dataclasses import dataclass

from gemm.problem import Activation, Array


@dataclass(frozen=True)
class ScaledProblem:
    """A `Problem` whose `a` and `b` are stacks of packed bytes, in rows that TMA can take.

    Their scales are bytes of shape (batches, blocks down, blocks across, block), with no NaN in the padding along K.
    """

    a: Array
    b: Array
    a_scales: Array
    b_scales: Array
    formats: tuple[str, str]
    k: int
    out: Array
    bias: Array | None = None
    alpha: float = 1.0
    activation: Activation = None

    @property
    def batches(self) -> int:
        return self.a.shape[0]

    @property
    def m(self) -> int:
        return self.a.shape[1]

    @property
    def n(self) -> int:
        return self.b.shape[1]
