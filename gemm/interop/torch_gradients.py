"""The derivatives of our operators, backward and forward.

`torch.library.register_autograd` would drop forward-mode tangents without a word, and fails under `torch.func.grad`.
So this is the operator's whole autograd kernel, which torch calls once for each level of differentiation.
"""

from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from gemm.errors import GemmError
from gemm.problem.checks import check_bias_shape

_LEVEL = 0  # the only level of forward mode. It is named outright, as a compiled graph enters it without telling Python


def differentiate(
    a: Any,
    b: Any,
    bias: Any = None,
    activation: Any = None,
    alpha: float = 1.0,
    out_dtype: Any = None,
    backend: str = "auto",
    arch: str | None = None,
    pdl: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """The operator's result, with a tangent if an input has one, and recorded if an input needs a gradient."""
    inputs, where = (a, b, bias), (backend, arch, pdl, batch_invariant)
    primals, tangents = zip(*map(_unpacked, inputs), strict=True)
    if any(tangent is not None for tangent in tangents):
        result = torch.ops.tcgen05.matmul(*primals, activation, alpha, out_dtype, *where)
        tangent = _tangent(primals, tangents, activation, alpha, where)
        return torch._make_dual(result, tangent.expand_as(result).to(result.dtype), _LEVEL)
    arguments = *inputs, activation, alpha, out_dtype, *where
    if not (torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)):
        return _undifferentiated(arguments)
    with enable_single_level_autograd_function():
        return _Recorded.apply(*arguments)


def differentiate_scaled(*arguments: Any) -> Any:
    """Only the bias has a derivative. Where that is wanted, torch applies the epilogue, and so derives it."""
    *stored, bias, activation, alpha, out_dtype, backend, arch, pdl, batch_invariant = arguments
    if any(map(_is_variable, stored[:4])):
        raise GemmError("a block-scaled operand needs a gradient, but rounding has none: detach() its data and scales")
    if not _is_variable(bias):
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.tcgen05.scaled_matmul.default(*arguments)
    sums = torch.ops.tcgen05.scaled_matmul(
        *stored, None, None, alpha, torch.float32, backend, arch, pdl, batch_invariant
    )
    check_bias_shape(tuple(bias.shape), (sums.shape[-1],))
    return (getattr(torch.nn.functional, activation)(sums + bias) if activation else sums + bias).to(out_dtype)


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


def _tangent(primals: Any, tangents: Any, activation: Any, alpha: float, where: tuple[Any, ...]) -> Any:
    """The product rule, in fp32."""
    (a, b, bias), (a_tangent, b_tangent, bias_tangent) = primals, tangents

    def product(left: Any, right: Any, bias: Any = None) -> Any:
        return torch.ops.tcgen05.matmul(left.to(a.dtype), right.to(a.dtype), bias, None, alpha, torch.float32, *where)

    terms = [] if a_tangent is None else [product(a_tangent, b)]
    if b_tangent is not None:
        terms.append(product(a, b_tangent))
    if bias_tangent is not None:
        terms.append(bias_tangent.float() if b.ndim > 1 else bias_tangent.float()[0])
    total = sum(terms[1:], terms[0])
    return _through_activation(activation, total, product(a, b, bias)) if activation else total


class _Recorded(_SingleLevelFunction):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        # torch turns both modes off here, but an enclosing `torch.func` transform has yet to see the product.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
            return _undifferentiated(arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        a, b, bias, ctx.activation, ctx.alpha, _, *ctx.where = inputs
        ctx.save_for_backward(a, b, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        return _backward(ctx, gradient)


def _backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
    a, b, bias = ctx.saved_tensors
    needs = ctx.needs_input_grad

    def product(left: Any, right: Any, dtype: Any, bias: Any = None) -> Any:
        return torch.ops.tcgen05.matmul(left, right, bias, None, ctx.alpha, dtype, *ctx.where)

    if ctx.activation:  # its input was never stored, so it is computed again
        gradient = _through_activation(ctx.activation, gradient.float(), product(a, b, torch.float32, bias))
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
    return a_gradient, b_gradient, bias_gradient, *[None] * (len(needs) - 3)


def _through_activation(name: str, gradient: Any, before: Any) -> Any:
    if name == "relu":
        return torch.ops.aten.threshold_backward(gradient, before, 0)
    if name == "gelu":
        return torch.ops.aten.gelu_backward(gradient, before)
    sigmoid = before.sigmoid()  # torch's own SiLU gradient cannot be differentiated again
    return gradient * sigmoid * (1 + before * (1 - sigmoid))
