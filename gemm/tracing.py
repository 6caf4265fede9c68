"""When torch has to see a product, and so gets it as a registered operator. torch is never imported from here."""

import sys
from typing import Any


def needs_operator(a: Any, b: Any, bias: Any, out: Any) -> bool:
    """Whether the call is being traced, needs a gradient, or has tensors whose class intercepts operators."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(a, tensor := torch.Tensor):
        return False
    if torch.compiler.is_compiling() or a.is_meta:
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


def through_operator(a: Any, b: Any, bias: Any, out: Any, stream: Any, options: tuple[Any, ...]) -> Any:
    from gemm import torch_operator

    return torch_operator.call(a, b, bias, out, stream, *options)
