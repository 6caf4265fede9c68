"""`ScaledTensor`s as the arrays and options of an ordinary call."""

from typing import Any

from gemm.errors import GemmError
from gemm.problem.arrays import OPERANDS, Arrays
from gemm.problem.calls import Options
from gemm.problem.checks import check_epilogue
from gemm.problem.formats import FORMATS, scaled_kind
from gemm.problem.scales import Scaled
from gemm.problem.torch_state import refuse_gradients
from gemm.problem.views import WIDEST_ALIGNMENT
from gemm.scaled.tensor import ScaledTensor, untyped
from tcgen05.runtime.libraries import describe_all


def check(call: Arrays, backend: str) -> None:
    """The call's operands should be `ScaledTensor`s that can be multiplied."""
    a, b, gate = call.a, call.b, call.gate
    check_kinds(call)
    if a.shape[-1] != b.shape[-1]:
        raise GemmError(f"{_shapes(a, b)}, but both must have K last: pass (m, k) and (n, k)")
    if backend == "cublaslt":
        raise GemmError("backend is 'cublaslt', but only our own kernels take block scales: use 'auto' or 'generated'")
    scaled_kind(a.format, b.format)
    if len(a.shape) == len(b.shape) == 3 and a.shape[0] != 1 and b.shape[0] not in (1, a.shape[0]):
        raise GemmError(f"{_shapes(a, b)}, but stacks must be equally deep, or one deep: reshape one")
    if gate is not None and (gate.format, gate.shape) != (b.format, b.shape):
        raise GemmError(
            f"gate is {gate.format} of shape {gate.shape} and b is {b.format} of {b.shape}, but their products meet "
            "element by element: pass a gate like b"
        )


def check_kinds(call: Arrays) -> None:
    for name, operand in _operands(call).items():
        if not isinstance(operand, ScaledTensor):
            raise GemmError(f"{name} is a {type(operand).__name__}, but it must be a ScaledTensor: quantize it")
        if len(operand.shape) not in (2, 3):
            raise GemmError(f"{name} has shape {operand.shape}, but an operand is a matrix or a stack: reshape it")


def unpacked(call: Arrays, options: Options) -> tuple[tuple[Any, ...], Options]:
    """The call with each operand as its two arrays, and options that say the rest."""
    check_epilogue(options.alpha, options.activation)
    arrays, operands = {}, _operands(call)
    for name, operand in operands.items():
        refuse_gradients("scaled_matmul", {name: operand.data, f"{name}'s scales": operand.scales})
        stored = operand.data, operand.scales
        arrays[name], arrays[f"{name}_scales"] = map(untyped, stored) if operand.format in FORMATS else stored
    factors = (float(call.a.tensor_scale) * float(weights.tensor_scale) for weights in (call.b, call.gate or call.b))
    options = options._replace(scaled=tuple(map(_stored, operands.values())), tensor_scales=tuple(factors))  # type: ignore[arg-type]
    return call._replace(**arrays).trimmed(), options


def _operands(call: Arrays) -> dict[str, Any]:
    return {name: getattr(call, name) for name in OPERANDS if name != "gate" or call.gate is not None}


def _stored(operand: ScaledTensor) -> Scaled:
    if operand.format not in FORMATS:
        return Scaled(operand.format, None)
    (address,), _ = describe_all([operand.data])
    return Scaled(operand.format, operand.layout, address % WIDEST_ALIGNMENT)


def _shapes(a: ScaledTensor, b: ScaledTensor) -> str:
    return f"a has shape {a.shape} and b has {b.shape}"
