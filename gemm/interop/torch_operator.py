"""`torch.ops.tcgen05`: what autograd, `torch.compile` and `torch.export` see. Importing this registers it."""

from typing import Any

import torch

from gemm import plans
from gemm.errors import GemmError
from gemm.interop.torch_arguments import NO_GATE, Plain, Scaled
from gemm.interop.torch_gradients import differentiate, differentiate_scaled
from gemm.problem.arrays import Arrays
from gemm.problem.calls import Options
from gemm.problem.checks import check_bias_shape, check_epilogue, check_gate, check_residual_shape
from gemm.problem.groups import check_offsets
from gemm.scaled import operands
from gemm.scaled.tensor import ScaledTensor

_NAME, _SCALED_NAME = "tcgen05::matmul", "tcgen05::scaled_matmul"
_TYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}

torch.library.define(
    _NAME,
    "(Tensor a, Tensor b, Tensor? bias=None, str? activation=None, float alpha=1.0, ScalarType? out_dtype=None, "
    'str backend="auto", str? arch=None, bool pdl=False, bool batch_invariant=False, '
    "Tensor? gate=None, Tensor? residual=None, Tensor? offsets=None) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)


torch.library.define(
    _SCALED_NAME,
    "(Tensor a, Tensor a_scales, Tensor b, Tensor b_scales, str a_format, str? a_layout, str b_format, str? b_layout, "
    "Tensor? bias, str? activation, float alpha, ScalarType out_dtype, str backend, str? arch, bool pdl, "
    "bool batch_invariant, Tensor? gate, Tensor? gate_scales, str? gate_layout, float gate_alpha, Tensor? residual, "
    "Tensor? offsets) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)


def call(arrays: Arrays, stream: Any, options: Options) -> Any:
    """`gemm.matmul` or `gemm.grouped_matmul`, by way of the operator."""
    dtype, where = _checked(arrays, stream, options)
    epilogue = arrays.bias, options.activation, float(options.alpha), dtype
    extras = arrays.gate, arrays.residual, arrays.offsets
    return _into(arrays.out, torch.ops.tcgen05.matmul(arrays.a, arrays.b, *epilogue, *where, *extras))


def call_scaled(arrays: Arrays, stream: Any, options: Options) -> Any:
    """`call` for `ScaledTensor`s, whose tensor scales join alpha."""
    dtype, where = _checked(arrays, stream, options, scaled=True)
    a, b, gate = arrays.a, arrays.b, arrays.gate
    alpha = float(options.alpha) * float(a.tensor_scale)
    stored = a.data, a.scales, b.data, b.scales, a.format, a.layout, b.format, b.layout
    epilogue = arrays.bias, options.activation, alpha * float(b.tensor_scale), dtype or torch.bfloat16
    gating = NO_GATE if gate is None else (gate.data, gate.scales, gate.layout, alpha * float(gate.tensor_scale))
    result = torch.ops.tcgen05.scaled_matmul(*stored, *epilogue, *where, *gating, arrays.residual, arrays.offsets)
    return _into(arrays.out, result)


def _checked(arrays: Arrays, stream: Any, options: Options, scaled: bool = False) -> tuple[Any, tuple[Any, ...]]:
    """Refuse what an operator cannot take. Then give the result's type if it is stated, and where to run."""
    situation = "torch is tracing this call or recording its gradient"
    if callable(options.activation):
        raise GemmError(f"activation is a function, but {situation}: apply it in torch, or use a built-in one")
    if stream is not None:
        raise GemmError(f"stream is given, but {situation}: leave it out, and use `with torch.cuda.stream(...)`")
    for name in ("bias", "out", "gate", "residual", "offsets"):
        array = getattr(arrays, name)
        array = array.data if name == "gate" and scaled and array is not None else array
        if array is not None and not isinstance(array, torch.Tensor):
            raise GemmError(f"{name} is a {type(array).__name__} and a is a Tensor, but all must be of one kind")
    if isinstance(options.alpha, torch.Tensor) or not torch.compiler.is_compiling():
        check_epilogue(options.alpha, options.activation)
    dtype = _torch_type(options.out_dtype) or (None if arrays.out is None else arrays.out.dtype)
    return dtype, (options.backend, options.arch, bool(options.pdl), bool(options.batch_invariant))


def _into(out: Any, result: Any) -> Any:
    if out is None:
        return result
    if result.requires_grad:
        raise GemmError("out is given and an input needs a gradient: leave out out, or call under torch.no_grad()")
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise GemmError(
            f"out is {out.dtype} of shape {tuple(out.shape)} on {out.device}, but the result is {result.dtype} of "
            f"shape {tuple(result.shape)} on {result.device}: pass that, or leave it out"
        )
    return out.copy_(result)


def _torch_type(dtype: Any) -> Any:
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    if name not in _TYPES:
        raise GemmError(f"out_dtype is {name}, but it must be float16, bfloat16 or float32: use one of those")
    return _TYPES[name]


@torch.library.impl(_NAME, ("cpu", "cuda"))
def _run(*arguments: Any) -> Any:
    x = Plain(*arguments)
    arrays = Arrays(x.a, x.b, x.bias, gate=x.gate, residual=x.residual, offsets=x.offsets)
    options = Options(x.activation, x.alpha, x.out_dtype, x.backend, x.arch, x.pdl, x.batch_invariant)
    return plans.run(arrays.trimmed(), options, None)


@torch.library.register_fake(_NAME)
def _fake(*arguments: Any) -> Any:
    x = Plain(*arguments)
    a, b = x.a, x.b
    if a.dtype != b.dtype or a.dtype not in (torch.float16, torch.bfloat16):
        raise GemmError(f"a is {a.dtype} and b is {b.dtype}, but both must be float16 or both bfloat16: convert them")
    torch._check(
        a.shape[-1] == b.shape[-min(2, b.ndim)],
        lambda: f"a has shape {tuple(a.shape)} and b has {tuple(b.shape)}, but a's columns must equal b's rows",
    )
    check_gate(b, x.gate)
    return _empty_result(x, (*a.shape[-2:-1], *b.shape[1:][-1:]), b.shape[-1] if b.ndim > 1 else 1)


@torch.library.impl(_SCALED_NAME, ("cpu", "cuda"))
def _run_scaled(*arguments: Any) -> Any:
    x = Scaled(*arguments)
    a = ScaledTensor(x.a, x.a_scales, x.a_format, layout=x.a_layout)
    b = ScaledTensor(x.b, x.b_scales, x.b_format, layout=x.b_layout, tensor_scale=x.alpha)
    arrays = Arrays(a, b, x.bias, residual=x.residual, offsets=x.offsets)
    if x.gate is not None:
        gate = ScaledTensor(x.gate, x.gate_scales, x.b_format, layout=x.gate_layout, tensor_scale=x.gate_alpha)
        arrays = arrays._replace(gate=gate)
    operands.check(arrays, x.backend)
    options = Options(x.activation, 1.0, x.out_dtype, x.backend, x.arch, x.pdl, x.batch_invariant)
    return plans.run(*operands.unpacked(arrays, options), None)


@torch.library.register_fake(_SCALED_NAME)
def _fake_scaled(*arguments: Any) -> Any:
    x = Scaled(*arguments)
    return _empty_result(x, (x.a.shape[-2], x.b.shape[-2]), x.b.shape[-2])


def _empty_result(x: Plain | Scaled, matrix: tuple[Any, ...], columns: Any) -> Any:
    """A result with these last axes, after checking the arrays that must fit it."""
    stack, groups = torch.broadcast_shapes(x.a.shape[:-2], x.b.shape[:-2]), None
    if x.offsets is not None:
        check_offsets(x.offsets, x.b.shape[0] if x.b.ndim == 3 else None)
        stack, groups = () if x.b.ndim == 3 else x.offsets.shape, x.offsets.shape[0]
    if x.bias is not None:
        check_bias_shape(tuple(x.bias.shape), columns, groups)
    if x.residual is not None:
        check_residual_shape(tuple(x.residual.shape), (*stack, *matrix))
    return x.a.new_empty((*stack, *matrix), dtype=x.out_dtype or x.a.dtype)


torch.library.impl(_NAME, "Autograd", differentiate)
torch.library.impl(_SCALED_NAME, "Autograd", differentiate_scaled)
