"""What users call: the three kinds of product, quantising, plans, and the question whether a call would run."""

from dataclasses import dataclass
from typing import Any

from gemm import plans
from gemm.errors import REFUSALS, GemmError
from gemm.plans import Plan
from gemm.problem.arrays import Arrays
from gemm.problem.calls import Backend, Options
from gemm.problem.checks import Activation
from gemm.problem.formats import Fp8Format, format_named
from gemm.problem.groups import check_grouped_operands
from gemm.problem.torch_state import is_traced, needs_operator
from gemm.scaled import operands, quantization
from gemm.scaled.tensor import ScaledTensor


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: Activation = None,
    alpha: float = 1.0,
    gate: Any = None,
    residual: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
    stream: Any = None,
) -> Any:
    """`activation(alpha * a @ b + bias) + residual`, for fp16 or bf16 operands of any strides, summed in fp32.

    Vectors, matrices and batches broadcast as in `torch.matmul`. Arrays come from NumPy, torch, CuPy or any DLPack
    library, and the result is of the same kind. `bias` has one value for each column. `activation` is "silu", "relu",
    "gelu", or a function that is traced on a DSL `Float32`, and on its row and column if it takes three arguments.
    The result has the operands' type unless `out` or `out_dtype` says float16, bfloat16 or float32.

    With a `gate` like `b`, it is `activation(alpha * a @ gate) * (alpha * a @ b + bias) + residual`, as in a gated
    layer. `residual` has the result's shape, and `out` may be the same array.

    `backend` "generated" runs our kernels on the GPU, "cublaslt" runs NVIDIA's, and "sim" runs ours for `arch` in the
    simulator. "auto" takes what tuning found fastest, or else ours; with no GPU that fits it simulates, and warns once.
    GPU work goes on `stream`, by default the library's current one. `pdl` lets it start while the kernel before it
    is ending.

    With `batch_invariant`, a row's bits do not depend on how many rows share the call, or on its place among them.
    K is then never split, which is slower for a small result.
    """
    options = activation, alpha, out_dtype, backend, arch, pdl, batch_invariant
    if gate is None and residual is None and not needs_operator(a, b, bias, out):  # the usual call, by the shortest way
        arrays = a, b, bias, out
        found, addresses = plans.plan_for(arrays, options, stream)
        return found._run(arrays, addresses, stream)
    return plans.call(Arrays(a, b, bias, out, gate=gate, residual=residual), Options(*options), stream, scaled=False)


def scaled_matmul(
    a: ScaledTensor,
    b: ScaledTensor,
    *,
    bias: Any = None,
    activation: Activation = None,
    alpha: float = 1.0,
    gate: Any = None,
    residual: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
    stream: Any = None,
) -> Any:
    """`activation(alpha * a @ b.T + bias) + residual`, for `ScaledTensor`s `a` of (m, k) and `b` of (n, k).

    Either or both may be a stack. FP8 formats may be mixed, and so may MX formats. The result is bfloat16 unless `out`
    or `out_dtype` says otherwise, and the other arguments are `matmul`'s. FP8 needs a Hopper GPU or a later one, and
    the other formats a Blackwell GPU; the simulator runs them all.
    """
    options = Options(activation, alpha, out_dtype, backend, arch, pdl, batch_invariant)
    return plans.call(Arrays(a, b, bias, out, gate=gate, residual=residual), options, stream, scaled=True)


def grouped_matmul(
    a: Any,
    b: Any,
    offsets: Any,
    *,
    bias: Any = None,
    activation: Activation = None,
    alpha: float = 1.0,
    gate: Any = None,
    residual: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
    stream: Any = None,
) -> Any:
    """`matmul` of each group of `a`'s rows with its own matrix of `b`, as in a mixture of experts.

    `a` is (rows, K), and `b` is (groups, K, N); with `ScaledTensor`s, `b` is (groups, N, K). `offsets` holds the row at
    which each group ends, as int32 on the other arrays' device. Groups may have any size, and the host never waits to
    learn it. Rows past the last offset get their residual, or zero. Offsets that decrease or pass the end are refused
    on the host, and clamped on a GPU. `bias` is (N,) or (groups, N), and the other arguments are `matmul`'s.
    """
    options = Options(activation, alpha, out_dtype, backend, arch, pdl, batch_invariant)
    arrays = Arrays(a, b, bias, out, gate=gate, residual=residual, offsets=offsets)
    _check_groups(arrays)
    return plans.call(arrays, options, stream, _is_scaled(arrays))


def quantize(x: Any, format: str, *, tensor_scale: float | None = None, stream: Any = None) -> ScaledTensor:
    """Round `x` to a format with scales, whose K is the last axis. The arrays stay where `x` is.

    "fp8_tensor", "fp8_row", "fp8_1x128" and "fp8_128x128" are e4m3, with a float32 scale for each block of that size.
    "mxfp8", "mxfp6", "mxfp4" and "nvfp4" have one-byte scales, for short blocks along K.

    Elements round to the nearest, ties to even. A NaN or an infinity becomes NaN; with one-byte scales, so does the
    rest of its block. NVFP4 also has one `tensor_scale`. Left out, it follows from the largest magnitude, and the call
    waits for a GPU to find that; values beyond 2688 times a given one saturate.
    """
    if isinstance(format_named(format), Fp8Format) and is_traced(x) and tensor_scale is None and stream is None:
        from gemm.scaled import torch_quantize  # it imports torch

        return ScaledTensor(*torch_quantize.call(x, format), format)
    return quantization.quantize(x, format, tensor_scale=tensor_scale, stream=stream)


def plan(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: Activation = None,
    alpha: float = 1.0,
    gate: Any = None,
    residual: Any = None,
    offsets: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
) -> Plan:
    """What `matmul` would do with these arguments, ready to be called as `plan(a, b, ...)` with arrays like them.

    The arrays are only examples: they are neither read nor kept. With `ScaledTensor`s it is `scaled_matmul`'s plan, and
    with `offsets` it is `grouped_matmul`'s.
    """
    options = Options(activation, alpha, out_dtype, backend, arch, pdl, batch_invariant)
    arrays = Arrays(a, b, bias, out, gate=gate, residual=residual, offsets=offsets)
    return plans.plan_for(*_unpacked(arrays, options))[0]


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
    gate: Any = None,
    residual: Any = None,
    offsets: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
) -> Support:
    """Whether the product that `plan` makes of these arguments can run here, and why not. Nothing is compiled."""
    options = Options(activation, alpha, out_dtype, backend, arch, pdl, batch_invariant)
    try:
        plans.check(*_unpacked(Arrays(a, b, bias, out, gate=gate, residual=residual, offsets=offsets), options))
    except REFUSALS as error:
        return Support(str(error))
    return Support()


def _is_scaled(arrays: Arrays) -> bool:
    return isinstance(arrays.a, ScaledTensor) or isinstance(arrays.b, ScaledTensor)


def _check_groups(arrays: Arrays) -> None:
    for name in ("a", "b", "offsets"):
        if not hasattr(array := getattr(arrays, name), "shape"):
            raise GemmError(f"{name} is a {type(array).__name__}, not an array: pass one from NumPy, torch or CuPy")
    if _is_scaled(arrays):
        operands.check_kinds(arrays)
    check_grouped_operands(arrays.a.shape, arrays.b.shape, _is_scaled(arrays))


def _unpacked(arrays: Arrays, options: Options) -> tuple[tuple[Any, ...], Options]:
    if arrays.offsets is not None:
        _check_groups(arrays)
    if not _is_scaled(arrays):
        return arrays.trimmed(), options
    operands.check(arrays, options.backend)
    return operands.unpacked(arrays, options)
