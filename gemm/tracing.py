"""When torch has to see a product, and so gets it as a registered operator. torch is never imported from here."""

import sys
from collections.abc import Mapping
from typing import Any

from gemm.errors import GemmError


def needs_operator(a: Any, b: Any, bias: Any, out: Any) -> bool:
    """Whether the call is being traced, needs a gradient, or has tensors whose class intercepts operators."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(a, tensor := torch.Tensor):
        return False
    if torch.compiler.is_compiling() or a.is_meta or is_intercepted(torch._C):
        return isinstance(b, tensor)
    for array in (a, b, bias, out):
        if array is None:
            continue
        if type(array) is tensor or type(array) is torch.nn.Parameter:
            if array.requires_grad and torch.is_grad_enabled():
                return isinstance(b, tensor)
        elif isinstance(array, tensor):
            return isinstance(b, tensor)
    if torch.autograd.forward_ad._current_level >= 0:
        return isinstance(b, tensor) and any(_has_tangent(torch, array) for array in (a, b, bias, out))
    return False


def refuse_gradients(function: str, arrays: Mapping[str, Any]) -> None:
    """For a function that torch cannot see, and whose result it would therefore take for a constant."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    for name, array in arrays.items():
        if not isinstance(array, torch.Tensor):
            continue
        if (array.requires_grad and torch.is_grad_enabled()) or _has_tangent(torch, array):
            raise GemmError(
                f"{name} needs a gradient, but {function} has none: detach() it, or call under torch.inference_mode()"
            )
        if torch.jit.is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY):
            raise GemmError(f"torch is tracing this call, but cannot record {function}: call it outside the trace")


def frozen_if_weight(array: Any) -> Any:
    """Every layer's `Parameter` asks for a gradient, even in a model that is only being converted."""
    torch = sys.modules.get("torch")
    return array.detach() if torch and isinstance(array, torch.nn.Parameter) else array


def _has_tangent(torch: Any, array: Any) -> bool:
    """Forward-mode differentiation marks neither a tensor's class nor its `requires_grad`."""
    return isinstance(array, torch.Tensor) and torch.autograd.forward_ad.unpack_dual(array).tangent is not None


def is_intercepted(core: Any) -> bool:
    """`make_fx`, `jit.trace` and `vmap` work on plain tensors, and would miss a launch that bypassed the dispatcher."""
    return core._len_torch_dispatch_stack() or core._is_tracing() or core._are_functorch_transforms_active()


def through_operator(a: Any, b: Any, bias: Any, out: Any, stream: Any, options: tuple[Any, ...]) -> Any:
    from gemm import torch_operator

    return torch_operator.call(a, b, bias, out, stream, *options)
