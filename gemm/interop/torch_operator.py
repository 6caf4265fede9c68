"""`torch.ops.tcgen05`: what autograd, `torch.compile` and `torch.export` see. Importing this registers it."""

from typing import Any

import torch

from gemm import plans
from gemm.errors import GemmError
from gemm.interop.torch_gradients import differentiate, differentiate_scaled
from gemm.problem.calls import Backend, Options
from gemm.problem.checks import check_bias_shape, check_epilogue
from gemm.scaled import operands
from gemm.scaled.tensor import ScaledTensor

_NAME, _SCALED_NAME = "tcgen05::matmul", "tcgen05::scaled_matmul"
_TYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}

torch.library.define(
    _NAME,
    "(Tensor a, Tensor b, Tensor? bias=None, str? activation=None, float alpha=1.0, ScalarType? out_dtype=None, "
    'str backend="auto", str? arch=None, bool pdl=False, bool batch_invariant=False) -> Tensor',
    tags=[torch.Tag.pt2_compliant_tag],
)


torch.library.define(
    _SCALED_NAME,
    "(Tensor a, Tensor a_scales, Tensor b, Tensor b_scales, str a_format, str a_layout, str b_format, str b_layout, "
    "Tensor? bias, str? activation, float alpha, ScalarType out_dtype, str backend, str? arch, bool pdl, "
    "bool batch_invariant) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)


def call(a: Any, b: Any, bias: Any, out: Any, stream: Any, options: Options) -> Any:
    """`gemm.matmul`, by way of the operator."""
    dtype, where = _checked(bias, out, stream, options)
    return _into(out, torch.ops.tcgen05.matmul(a, b, bias, options.activation, float(options.alpha), dtype, *where))


def call_scaled(a: ScaledTensor, b: ScaledTensor, bias: Any, out: Any, stream: Any, options: Options) -> Any:
    """`gemm.scaled_matmul`, by way of the operator."""
    dtype, where = _checked(bias, out, stream, options)
    stored = a.data, a.scales, b.data, b.scales, a.format, a.layout, b.format, b.layout
    epilogue = bias, options.activation, float(options.alpha) * float(a.tensor_scale) * float(b.tensor_scale)
    return _into(out, torch.ops.tcgen05.scaled_matmul(*stored, *epilogue, dtype or torch.bfloat16, *where))


def _checked(bias: Any, out: Any, stream: Any, options: Options) -> tuple[Any, tuple[Any, ...]]:
    """Refuse what an operator cannot take. Then give the result's type if it is stated, and where to run."""
    situation = "torch is tracing this call or recording its gradient"
    if callable(options.activation):
        raise GemmError(f"activation is a function, but {situation}: apply it in torch, or use a built-in one")
    if stream is not None:
        raise GemmError(f"stream is given, but {situation}: leave it out, and use `with torch.cuda.stream(...)`")
    for name, array in (("bias", bias), ("out", out)):
        if array is not None and not isinstance(array, torch.Tensor):
            raise GemmError(f"{name} is a {type(array).__name__} and a is a Tensor, but all must be of one kind")
    if isinstance(options.alpha, torch.Tensor) or not torch.compiler.is_compiling():
        check_epilogue(options.alpha, options.activation)
    dtype = _torch_type(options.out_dtype) or (None if out is None else out.dtype)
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
def _run(
    a: Any,
    b: Any,
    bias: Any = None,
    activation: Any = None,
    alpha: float = 1.0,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
) -> Any:
    options = Options(activation, alpha, out_dtype, backend, arch, pdl, batch_invariant)
    return plans.run((a, b, bias, None), options, None)


@torch.library.register_fake(_NAME)
def _fake(
    a: Any, b: Any, bias: Any = None, activation: Any = None, alpha: Any = 1, out_dtype: Any = None, *_: Any
) -> Any:
    if a.dtype != b.dtype or a.dtype not in (torch.float16, torch.bfloat16):
        raise GemmError(f"a is {a.dtype} and b is {b.dtype}, but both must be float16 or both bfloat16: convert them")
    if bias is not None:
        check_bias_shape(tuple(bias.shape), (b.shape[-1] if b.ndim > 1 else 1,))
    torch._check(
        a.shape[-1] == b.shape[-min(2, b.ndim)],
        lambda: f"a has shape {tuple(a.shape)} and b has {tuple(b.shape)}, but a's columns must equal b's rows",
    )
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_empty((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), dtype=out_dtype or a.dtype)


@torch.library.impl(_SCALED_NAME, ("cpu", "cuda"))
def _run_scaled(a: Any, a_scales: Any, b: Any, b_scales: Any, *rest: Any) -> Any:
    a_format, a_layout, b_format, b_layout, bias, *options = rest
    left, right = (
        ScaledTensor(a, a_scales, a_format, layout=a_layout),
        ScaledTensor(b, b_scales, b_format, layout=b_layout),
    )
    operands.check(left, right, Options(*options).backend)
    return plans.run(*operands.unpacked(left, right, bias, None, Options(*options)), None)


@torch.library.register_fake(_SCALED_NAME)
def _fake_scaled(a: Any, a_scales: Any, b: Any, b_scales: Any, *rest: Any) -> Any:
    *_, bias, _activation, _alpha, out_dtype, _backend, _arch, _pdl, _batch_invariant = rest
    if bias is not None:
        check_bias_shape(tuple(bias.shape), (b.shape[-2],))
    return a.new_empty((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2]), dtype=out_dtype)


torch.library.impl(_NAME, "Autograd", differentiate)
torch.library.impl(_SCALED_NAME, "Autograd", differentiate_scaled)
