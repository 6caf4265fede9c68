"""`matmul`, its plans and its capability query."""

import threading
from dataclasses import dataclass
from typing import Any

from descriptors import DescriptorError
from gemm.errors import GemmError
from gemm.executors import Backend, executor_for
from gemm.libraries import Library, kind_of
from gemm.plans import Call, Options, Plan, describe_all
from gemm.problem import Activation
from gemm.tracing import needs_operator, through_operator
from gemm.tuning import tuner
from tcgen05.runtime import BundleError, CompileError, DriverError, Gpu, LaunchError, streams

__all__ = ["Support", "executor_for", "matmul", "plan", "supports"]

REFUSALS = (GemmError, DescriptorError, BundleError, CompileError, DriverError, LaunchError)

_MOST_PLANS = 8192  # a few KiB each

_plans: dict[Any, Plan] = {}
_storing = threading.Lock()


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
    return _plan_for(a, b, bias, out, None, (activation, alpha, out_dtype, backend, arch, pdl))[0]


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


def run_eagerly(a: Any, b: Any, bias: Any, out: Any, stream: Any, options: tuple[Any, ...]) -> Any:
    found, addresses = _plan_for(a, b, bias, out, stream, options)
    return found._run(a, b, bias, out, addresses, stream)


def _plan_for(
    a: Any, b: Any, bias: Any, out: Any, stream: Any, options: tuple[Any, ...]
) -> tuple[Plan, tuple[int, ...]]:
    describe = (kind_of(a) or Library).describe
    addresses, signature = describe_all(describe, a, b, bias, out)
    key = signature, options, tuner.generation
    try:
        return _plans[key], addresses
    except (KeyError, TypeError):  # what cannot be hashed is refused below
        pass
    call = Call((a, b, bias, out), Options(*options))
    if signature is None:  # they are of one library, so describing one of them failed: let that say why
        for array in (a, b, bias, out):
            _ = array is None or describe(array)
    postponed = tuner.is_active() and _is_capturing(call, stream)
    made = Plan(call, call.route(may_tune=tuner.is_active() and not postponed), signature)
    # A function's globals may change between calls, and a thread's current GPU may too.
    if not (postponed or callable(call.options.activation) or made._staged):
        with _storing:
            if len(_plans) >= _MOST_PLANS:
                del _plans[next(iter(_plans))]
            _plans[key] = made
    return made, addresses


def _is_capturing(call: Call, stream: Any) -> bool:
    if not isinstance(call.executor, Gpu):
        return False
    with call.executor.current():
        return streams.is_capturing(call.library.current_stream() if stream is None else streams.stream_handle(stream))
