"""Two `ScaledTensor`s as the arrays and options of an ordinary call."""

from typing import Any

from gemm.errors import GemmError
from gemm.problem.calls import Options
from gemm.problem.checks import check_epilogue
from gemm.problem.formats import scaled_kind
from gemm.problem.scales import Scaled
from gemm.problem.torch_state import refuse_gradients
from gemm.problem.views import WIDEST_ALIGNMENT
from gemm.scaled.tensor import ScaledTensor, untyped
from tcgen05.runtime.libraries import describe_all


def check(a: Any, b: Any, backend: str) -> None:
    for name, operand in (("a", a), ("b", b)):
        if not isinstance(operand, ScaledTensor):
            raise GemmError(f"{name} is a {type(operand).__name__}, but it must be a ScaledTensor: quantize it")
        if len(operand.shape) not in (2, 3):
            raise GemmError(f"{name} has shape {operand.shape}, but an operand is a matrix or a stack: reshape it")
    if a.shape[-1] != b.shape[-1]:
        raise GemmError(f"{_shapes(a, b)}, but both must have K last: pass (m, k) and (n, k)")
    if backend == "cublaslt":
        raise GemmError("backend is 'cublaslt', but only our own kernels take block scales: use 'auto' or 'generated'")
    scaled_kind(a.format, b.format)
    if len({*a.shape[:-2], *b.shape[:-2]} - {1}) > 1:
        raise GemmError(f"{_shapes(a, b)}, but stacks must be equally deep, or one deep: reshape one")


def unpacked(
    a: ScaledTensor, b: ScaledTensor, bias: Any, out: Any, options: Options
) -> tuple[tuple[Any, ...], Options]:
    """The call's arrays in the order of `ARRAYS`, and options that say the rest."""
    refuse_gradients("scaled_matmul", {"a": a.data, "a's scales": a.scales, "b": b.data, "b's scales": b.scales})
    check_epilogue(options.alpha, options.activation)
    arrays = untyped(a.data), untyped(b.data), bias, out, untyped(a.scales), untyped(b.scales)
    tensor_scale = float(a.tensor_scale) * float(b.tensor_scale)
    return arrays, options._replace(scaled=(_stored(a), _stored(b)), tensor_scale=tensor_scale)


def _stored(operand: ScaledTensor) -> Scaled:
    (address,), _ = describe_all([operand.data])
    return Scaled(operand.format, operand.layout, address % WIDEST_ALIGNMENT)


def _shapes(a: ScaledTensor, b: ScaledTensor) -> str:
    return f"a has shape {a.shape} and b has {b.shape}"
