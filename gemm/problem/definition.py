"""One validated description of a product, which every backend works from."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from descriptors.arrays import check_plain
from gemm.errors import GemmError
from gemm.problem.checks import INPUT_TYPES, Activation, check_output, result_shape
from gemm.problem.formats import FORMATS
from gemm.problem.views import Array

ARRAYS = ("a", "b", "bias", "out", "a_scales", "b_scales")
"""The order in which a call's arrays, or their addresses, are passed. Absent ones at the end may be left off."""
A, B, BIAS, OUT = range(4)


@dataclass(frozen=True)
class Problem:
    """`out = activation(alpha * a @ b.T + bias)`. Both operands have K last: `b` is the transpose of `matmul`'s.

    The three are all matrices, or all stacks of as many matrices.

    With `formats`, the operands are stacks of packed bytes, and each has a stack of one-byte scales. Those are
    (batches, rows, blocks along K), or as the kernels read them, (batches, blocks down, blocks across, block).
    """

    a: Array
    b: Array
    out: Array
    bias: Array | None = None
    alpha: float = 1.0
    activation: Activation = None
    _: KW_ONLY
    formats: tuple[str, str] | None = None
    a_scales: Array | None = None
    b_scales: Array | None = None
    batch_invariant: bool = False
    """Each sum must be taken in the order of K, so that its bits do not depend on which tile it falls in."""

    def __post_init__(self) -> None:
        required = {"a", "b", "out", *(("a_scales", "b_scales") if self.formats else ())}
        given = {name: x for name, x in zip(ARRAYS, arrays_of(self), strict=True) if x is not None or name in required}
        for name, array in given.items():
            if not isinstance(array, Array):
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
        shape = (*self.a.shape[:-1], self.n) if self.formats else result_shape(self.a, self.b.mT)
        check_output(shape, given, self.alpha, self.activation, self.n)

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
        if self.formats is None:
            return self.a.shape[-1]
        # A copy of either operand may have rows that are padded with zeros.
        return min(
            x.shape[-1] * 8 // FORMATS[name].bits for x, name in zip((self.a, self.b), self.formats, strict=True)
        )


def arrays_of(problem: Problem) -> list[Any]:
    return [getattr(problem, name) for name in ARRAYS]


def operand_types(problem: Problem) -> tuple[str, str]:
    """As a kernel's configuration names them: "bf16", "f16" or a block-scaled format."""
    return problem.formats or (INPUT_TYPES[problem.a.dtype],) * 2
