"""When torch has to see a product, and so gets it as a registered operator. torch is never imported from here."""

import sys
from typing import Any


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
    return False


def is_intercepted(core: Any) -> bool:
    """`make_fx`, `jit.trace` and `vmap` work on plain tensors, and would miss a launch that bypassed the dispatcher."""
    return core._len_torch_dispatch_stack() or core._is_tracing() or core._are_functorch_transforms_active()


def through_operator(a: Any, b: Any, bias: Any, out: Any, stream: Any, options: tuple[Any, ...]) -> Any:
    from gemm import torch_operator

    return torch_operator.call(a, b, bias, out, stream, *options)
