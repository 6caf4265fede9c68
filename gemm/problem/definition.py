"""One validated description of a product, which every backend works from."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from descriptors.arrays import check_plain
from gemm.errors import GemmError
from gemm.problem.arrays import ARRAYS, OPERANDS
from gemm.problem.checks import INPUT_TYPES, Activation, check_gate, check_output, result_shape
from gemm.problem.formats import format_named, kernel_format
from gemm.problem.groups import Grouping, check_offsets
from gemm.problem.views import Array


@dataclass(frozen=True)
class Problem:
    """`out = activation(alpha * a @ b.T + bias) + residual`. Both operands have K last: `b` is `matmul`'s, transposed.

    With a `gate`, which is like `b`, it is `activation(alpha * a @ gate.T) * (alpha * a @ b.T + bias) + residual`.
    The arrays are all matrices, or all stacks of as many matrices; but in groups along M, `b` has one for each group.

    With `formats`, the operands are stacks of packed bytes, and each has a stack of scales. Those are (batches, blocks
    down, blocks along K). One-byte scales may also be as the kernels read them, with a last axis for each 128 x 4.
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
    gate: Array | None = None
    gate_scales: Array | None = None
    gate_alpha: float | None = None
    """The gate's own `alpha`, where its tensor scale makes that differ."""
    residual: Array | None = None
    offsets: Array | None = None
    """Where each group ends, along the axis that `grouping` names."""
    grouping: Grouping = None

    def __post_init__(self) -> None:
        required = {"a", "b", "out", *["offsets"] * bool(self.grouping)}
        required |= {f"{name}_scales" for name in self.operands if self.formats}
        given = {name: x for name, x in zip(ARRAYS, arrays_of(self), strict=True) if x is not None or name in required}
        for name, array in given.items():
            if not isinstance(array, Array):
                raise GemmError(
                    f"{name} is a {type(array).__name__}, but a Problem holds NumPy arrays or views of GPU memory: "
                    "wrap it with tcgen05.runtime.DeviceArray.of"
                )
            check_plain(name, array, GemmError)
        self._check_stacks()
        if not self.formats:
            result_shape(self.a, self.b.mT)
            check_gate(self.b, self.gate)
        check_output((*self.a.shape[:-1], self.n), given, self.alpha, self.activation, self.n)

    def _check_stacks(self) -> None:
        if self.offsets is not None:
            if self.grouping not in ("m", "k") or self.b.ndim != 3:
                raise GemmError("offsets is given, but it needs a stack as b, and 'm' or 'k' as grouping: pass those")
            check_offsets(self.offsets, self.groups)
        stack = (1,) * (self.a.ndim - 2) if self.grouping == "m" else self.b.shape[:-2]
        if self.a.ndim not in (2, 3) or self.b.ndim < 2 or self.a.shape[:-2] != stack:
            raise GemmError(
                f"a has shape {self.a.shape} and b has {self.b.shape}, but a kernel takes two matrices or two equally "
                "deep stacks: use matmul, which broadcasts"
            )

    @property
    def operands(self) -> tuple[str, ...]:
        """The names of the operands that it has: "a", "b" and perhaps "gate"."""
        return OPERANDS[: 2 if self.gate is None else 3]

    @property
    def alphas(self) -> tuple[float, ...]:
        """The factor of each product: that with `b`, and any with `gate`."""
        return (self.alpha, self.alpha if self.gate_alpha is None else self.gate_alpha)[: len(self.operands) - 1]

    @property
    def batches(self) -> int:
        """How many matrices the stack has, or 1 for a single product."""
        return self.a.shape[0] if self.a.ndim == 3 else 1

    @property
    def groups(self) -> int:
        """How many groups a grouped product has, or 0 for any other."""
        return self.b.shape[0] if self.grouping else 0

    @property
    def m(self) -> int:
        """The rows of `a`."""
        return self.a.shape[-2]

    @property
    def n(self) -> int:
        """The rows of `b`, which are the result's columns."""
        return self.b.shape[-2]

    @property
    def k(self) -> int:
        """The length of each sum, in elements."""
        if self.formats is None:
            return self.a.shape[-1]
        # A copy of either operand may have rows that are padded with zeros.
        return min(getattr(self, name).shape[-1] * 8 // format_named(format_of(self, name)).bits for name in "ab")


def arrays_of(problem: Problem) -> list[Any]:
    return [getattr(problem, name) for name in ARRAYS]


def format_of(problem: Problem, name: str) -> str:
    """Of the operand or the scales of that name. A gate has `b`'s."""
    assert problem.formats
    return problem.formats[not name.startswith("a")]


def operand_types(problem: Problem) -> tuple[str, str]:
    """As a kernel's configuration names them: "bf16", "f16" or a format with scales."""
    if problem.formats:
        return kernel_format(problem.formats[0]), kernel_format(problem.formats[1])
    return (INPUT_TYPES[problem.a.dtype],) * 2
