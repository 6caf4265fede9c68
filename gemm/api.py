"""`matmul`, its plans and its capability query."""

from dataclasses import dataclass
from typing import Any

from gemm.calls import Call, Options
from gemm.errors import REFUSALS
from gemm.executors import Backend
from gemm.plans import Plan
from gemm.problem import Activation
from gemm.products import product_for, run_eagerly
from gemm.tracing import needs_operator, through_operator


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
    """
    options = activation, alpha, out_dtype, backend, arch, pdl
    if needs_operator(a, b, bias, out):
        return through_operator(a, b, bias, out, stream, options)
    return run_eagerly(a, b, bias, out, stream, options)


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
) -> Plan:
    """What `matmul` would do with these arguments, ready to be called as `plan(a, b, bias=, out=, stream=)`.

    The arrays are only examples: they are neither read nor kept.
    """
    return Plan(product_for(a, b, bias, out, None, (activation, alpha, out_dtype, backend, arch, pdl))[0])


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
) -> Support:
    """Whether `matmul` can run with these arguments here, and why not. Nothing is compiled or launched."""
    try:
        call = Call((a, b, bias, out), Options(activation, alpha, out_dtype, backend, arch, pdl), quiet=True)
        call.check_kernels(call.route())
    except REFUSALS as error:
        return Support(str(error))
    return Support()
