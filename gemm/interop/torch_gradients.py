"""The derivatives of our operators, backward and forward.

`torch.library.register_autograd` would drop forward-mode tangents without a word, and fails under `torch.func.grad`.
So this is the operator's whole autograd kernel, which torch calls once for each level of differentiation.
"""

from functools import partial
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from gemm.errors import GemmError
from gemm.interop.torch_arguments import NO_GATE, Plain, Scaled
from gemm.problem.checks import check_bias_shape, check_gate, check_residual_shape

_LEVEL = 0  # the only level of forward mode. It is named outright, as a compiled graph enters it without telling Python


def differentiate(*arguments: Any) -> Any:
    """The operator's result, with a tangent if an input has one, and recorded if an input needs a gradient."""
    x = Plain(*arguments)
    if not any(map(_is_variable, (x.a, x.b, x.bias, x.gate, x.residual))):
        return _undifferentiated(x)
    has_epilogue = x.bias is not None or x.activation is not None
    if x.gate is not None or x.residual is not None or (x.offsets is not None and has_epilogue):
        check_gate(x.b, x.gate)
        weights = (x.b,) if x.gate is None else (x.b, x.gate)
        return _finished(x, *(_product(x, x.a, one, torch.float32) for one in weights))
    (a, b, bias), tangents = zip(*map(_unpacked, (x.a, x.b, x.bias)), strict=True)
    if any(tangent is not None for tangent in tangents):
        x = x._replace(a=a, b=b, bias=bias)
        result = torch.ops.tcgen05.matmul(*x)
        return torch._make_dual(result, _tangent(x, *tangents).expand_as(result).to(result.dtype), _LEVEL)
    with enable_single_level_autograd_function():
        return _Recorded.apply(*x)


def differentiate_scaled(*arguments: Any) -> Any:
    """Only the bias and the residual have derivatives."""
    x = Scaled(*arguments)
    if any(map(_is_variable, (x.a, x.a_scales, x.b, x.b_scales, x.gate, x.gate_scales))):
        raise GemmError("a block-scaled operand needs a gradient, but rounding has none: detach() its data and scales")
    if not (_is_variable(x.bias) or _is_variable(x.residual)):
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.tcgen05.scaled_matmul.default(*x)
    unfused: dict[str, Any] = dict(zip(("gate", "gate_scales", "gate_layout", "gate_alpha"), NO_GATE, strict=True))
    products = [x._replace(bias=None, activation=None, residual=None, out_dtype=torch.float32, **unfused)]
    if x.gate is not None:
        products.append(
            products[0]._replace(b=x.gate, b_scales=x.gate_scales, b_layout=x.gate_layout, alpha=x.gate_alpha)
        )
    return _finished(x, *(torch.ops.tcgen05.scaled_matmul(*product) for product in products))


def _finished(x: Plain | Scaled, sums: Any, gate_sums: Any = None) -> Any:
    """The epilogue in torch's own operators, which it can derive. Their backward pass needs these fp32 sums anyway."""
    bias, function = x.bias, getattr(torch.nn.functional, x.activation) if x.activation else torch.positive
    groups = None if x.offsets is None else len(x.offsets)
    if groups is not None:
        rows = torch.arange(len(sums), dtype=x.offsets.dtype, device=sums.device)
        group = torch.searchsorted(x.offsets.contiguous(), rows, right=True)
    if bias is not None:
        is_vector = x.b.ndim == 1
        check_bias_shape(tuple(bias.shape), 1 if is_vector else sums.shape[-1], groups)
        if groups is not None:  # a further row of zeros serves the rows that are in no group
            bias = torch.nn.functional.pad(bias.float().expand(groups, -1), (0, 0, 0, 1))[group]
        sums = sums + (bias[0] if is_vector else bias)
    value = function(sums) if gate_sums is None else function(gate_sums) * sums
    if x.residual is not None:
        check_residual_shape(tuple(x.residual.shape), tuple(value.shape))
        value = value + x.residual.float()
    return value.to(x.out_dtype or x.a.dtype)


def _product(like: Plain, a: Any, b: Any, dtype: Any, bias: Any = None) -> Any:
    """Another product with the call's alpha and groups, in the same place, and with no activation."""
    plain = like._replace(a=a, b=b, bias=bias, activation=None, out_dtype=dtype, gate=None, residual=None)
    return torch.ops.tcgen05.matmul(*plain)


def _is_variable(tensor: Any) -> bool:
    return tensor is not None and (
        (tensor.requires_grad and torch.is_grad_enabled()) or _unpacked(tensor)[1] is not None
    )


def _unpacked(tensor: Any) -> tuple[Any, Any]:
    """Its value and its tangent, which may be None."""
    return (tensor, None) if tensor is None or tensor.is_inference() else torch._unpack_dual(tensor, _LEVEL)


def _undifferentiated(arguments: tuple[Any, ...]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.tcgen05.matmul.default(*arguments)


def _tangent(x: Plain, a_tangent: Any, b_tangent: Any, bias_tangent: Any) -> Any:
    """The product rule, in fp32."""
    terms = [] if a_tangent is None else [_product(x, a_tangent.to(x.a.dtype), x.b, torch.float32)]
    if b_tangent is not None:
        terms.append(_product(x, x.a, b_tangent.to(x.a.dtype), torch.float32))
    if bias_tangent is not None:
        terms.append(bias_tangent.float() if x.b.ndim > 1 else bias_tangent.float()[0])
    total = sum(terms[1:], terms[0])
    if x.activation is None:
        return total
    return _through_activation(x.activation, total, _product(x, x.a, x.b, torch.float32, x.bias))


class _Recorded(_SingleLevelFunction):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        # torch turns both modes off here, but an enclosing `torch.func` transform has yet to see the product.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
            return _undifferentiated(arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        x = Plain(*inputs)
        ctx.save_for_backward(x.a, x.b, x.bias, x.offsets)
        ctx.settings = x._replace(a=None, b=None, bias=None, offsets=None)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        a, b, bias, offsets = ctx.saved_tensors
        x, needs = ctx.settings._replace(a=a, b=b, bias=bias, offsets=offsets), ctx.needs_input_grad
        gradients = (_backward if offsets is None else _grouped_backward)(x, needs, gradient)
        return *gradients, *[None] * (len(needs) - len(gradients))


def _grouped_backward(x: Plain, needs: tuple[bool, ...], gradient: Any) -> tuple[Any, ...]:
    """The gradient of each group's weights sums over that group's rows, so it is a product in groups along K."""
    a, b, gradient, product = x.a, x.b, gradient.to(x.a.dtype), partial(_product, x, dtype=x.a.dtype)
    if b.ndim == 2:  # this is such a gradient itself
        return product(b, gradient.mT).mT if needs[0] else None, product(a.mT, gradient) if needs[1] else None
    a_gradient = product(gradient, b.mT) if needs[0] else None
    if not needs[1]:
        return a_gradient, None
    return a_gradient, product(gradient.mT, a).mT if b.stride(-2) == 1 else product(a.mT, gradient)  # in b's own order


def _backward(x: Plain, needs: tuple[bool, ...], gradient: Any) -> tuple[Any, ...]:
    a, b, bias, product = x.a, x.b, x.bias, partial(_product, x)
    if x.activation:  # its input was never stored, so it is computed again
        gradient = _through_activation(x.activation, gradient.float(), product(a, b, torch.float32, bias))
    left, right = a, b
    if b.ndim == 1:
        right, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.ndim == 1:
        left, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    rounded = gradient.to(a.dtype)

    def summed(first: Any, second: Any, like: Any) -> Any:
        """A broadcast operand's gradient is a sum over its copies, which is taken in fp32."""
        if like.shape[:-2] == rounded.shape[:-2]:
            return product(first, second, like.dtype)
        return product(first, second, torch.float32).sum_to_size(like.shape).to(like.dtype)

    a_gradient = summed(rounded, right.mT, left).reshape(a.shape) if needs[0] else None
    b_gradient = bias_gradient = None
    if needs[1] and right.ndim == 2:  # all the rows share it, so one long product does the sum
        b_gradient = product(left.flatten(0, -2).mT, rounded.flatten(0, -2), b.dtype).reshape(b.shape)
    elif needs[1]:
        b_gradient = summed(left.mT, rounded, right)
    if needs[2]:
        bias_gradient = gradient.flatten(0, -2).sum(0, dtype=torch.float32).to(bias.dtype)
    return a_gradient, b_gradient, bias_gradient


def _through_activation(name: str, gradient: Any, before: Any) -> Any:
    if name == "relu":
        return torch.ops.aten.threshold_backward(gradient, before, 0)
    if name == "gelu":
        return torch.ops.aten.gelu_backward(gradient, before)
    sigmoid = before.sigmoid()  # torch's own SiLU gradient cannot be differentiated again
    return gradient * sigmoid * (1 + before * (1 - sigmoid))
