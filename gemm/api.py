"""What users call: `matmul` and `scaled_matmul`, their plans, and the question whether one would run."""

from dataclasses import dataclass
from typing import Any

from gemm import plans
from gemm.errors import REFUSALS
from gemm.plans import Plan
from gemm.problem.calls import Backend, Options
from gemm.problem.checks import Activation
from gemm.problem.torch_state import needs_operator
from gemm.scaled import operands
from gemm.scaled.tensor import ScaledTensor


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: Activation = None,
    alpha: float = 1.0,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
    stream: Any = None,
) -> Any:
    """`activation(alpha * a @ b + bias)`, for fp16 or bf16 operands of any strides, summed in fp32.

    Vectors, matrices and batches broadcast as in `torch.matmul`. Arrays come from NumPy, torch, CuPy or any DLPack
    library, and the result is of the same kind. `bias` has one value for each column. `activation` is "silu", "relu",
    "gelu", or a function that is traced on one DSL `Float32`. The result has the operands' type unless `out` or
    `out_dtype` says float16, bfloat16 or float32.

    `backend` "generated" runs our kernels on the GPU, "cublaslt" runs NVIDIA's, and "sim" runs ours for `arch` in the
    simulator. "auto" takes what tuning found fastest, or else ours; with no GPU that fits it simulates, and warns once.
    GPU work goes on `stream`, by default the library's current one. `pdl` lets it start while the kernel before it
    is ending.

    With `batch_invariant`, a row's bits do not depend on how many rows share the call, or on its place among them.
    K is then never split, which is slower for a small result.
    """
    options = Options(activation, alpha, out_dtype, backend, arch, pdl, batch_invariant)
    if needs_operator(a, b, bias, out):
        return plans.operators().call(a, b, bias, out, stream, options)
    return plans.run((a, b, bias, out), options, stream)


def scaled_matmul(
    a: ScaledTensor,
    b: ScaledTensor,
    *,
    bias: Any = None,
    activation: Activation = None,
    alpha: float = 1.0,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
    stream: Any = None,
) -> Any:
    """`activation(alpha * a @ b.T + bias)`, for block-scaled `a` of (m, k) and `b` of (n, k), summed in fp32.

    Either or both may be a stack. MX formats may be mixed. The result is bfloat16 unless `out` or `out_dtype` says
    otherwise, and the other arguments are `matmul`'s. It needs a Blackwell GPU, or the simulator.
    """
    options = Options(activation, alpha, out_dtype, backend, arch, pdl, batch_invariant)
    operands.check(a, b, backend)
    if needs_operator(a.data, b.data, bias, out):
        return plans.operators().call_scaled(a, b, bias, out, stream, options)
    return plans.run(*operands.unpacked(a, b, bias, out, options), stream)


def plan(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: Activation = None,
    alpha: float = 1.0,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
) -> Plan:
    """What `matmul` would do with these arguments, ready to be called as `plan(a, b, bias=, out=, stream=)`.

    The arrays are only examples: they are neither read nor kept. With two `ScaledTensor`s it is `scaled_matmul`'s plan.
    """
    options = Options(activation, alpha, out_dtype, backend, arch, pdl, batch_invariant)
    return plans.plan_for(*_arrays_of(a, b, bias, out, options))[0]


@dataclass(frozen=True)
class Support:
    """True if the call would run. Otherwise `reason` is the message that it would raise."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason


def supports(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: Activation = None,
    alpha: float = 1.0,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
) -> Support:
    """Whether `matmul` or `scaled_matmul` can run with these arguments here, and why not. Nothing is compiled."""
    options = Options(activation, alpha, out_dtype, backend, arch, pdl, batch_invariant)
    try:
        plans.check(*_arrays_of(a, b, bias, out, options))
    except REFUSALS as error:
        return Support(str(error))
    return Support()


def _arrays_of(a: Any, b: Any, bias: Any, out: Any, options: Options) -> tuple[tuple[Any, ...], Options]:
    if not (isinstance(a, ScaledTensor) or isinstance(b, ScaledTensor)):
        return (a, b, bias, out), options
    operands.check(a, b, options.backend)
    return operands.unpacked(a, b, bias, out, options)
