"""When torch has to see a product, and so gets it as a registered operator. torch is never imported from here."""

import sys
from typing import Any


def needs_operator(a: Any, b: Any, bias: Any, out: Any) -> bool:
    """Whether the call is being traced, needs a gradient, or has tensors whose class intercepts operators."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
        return False
    if torch.compiler.is_compiling() or a.is_meta:
        return True
    plain, wants_gradients = (torch.Tensor, torch.nn.Parameter), torch.is_grad_enabled()
    for array in (a, b, bias, out):
        if type(array) in plain:
            if wants_gradients and array.requires_grad:
                return True
        elif array is not None and isinstance(array, torch.Tensor):
            return True
    return False


def through_operator(a: Any, b: Any, bias: Any, out: Any, stream: Any, options: tuple[Any, ...]) -> Any:
    from gemm import torch_operator

    return torch_operator.call(a, b, bias, out, stream, *options)
