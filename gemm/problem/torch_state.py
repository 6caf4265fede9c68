"""Whether torch is tracing or differentiating a call, and so has to see it as a registered operator.

Asking quickly takes torch's private functions. torch is never imported from here.
"""

import sys
from collections.abc import Mapping
from typing import Any

from gemm.errors import GemmError
from tcgen05.runtime.arrays import ALIGNMENT


def needs_operator(a: Any, b: Any, *others: Any) -> bool:
    """Whether the call is being traced, needs a gradient, or has tensors whose class intercepts operators."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(a, tensor := torch.Tensor):
        return False
    if torch.compiler.is_compiling() or a.is_meta or is_intercepted(torch._C):
        return isinstance(b, tensor)
    for array in (a, b, *others):
        if array is None:
            continue
        if type(array) is tensor or type(array) is torch.nn.Parameter:
            if array.requires_grad and torch.is_grad_enabled():
                return isinstance(b, tensor)
        elif isinstance(array, tensor):
            return isinstance(b, tensor)
    if torch.autograd.forward_ad._current_level >= 0:
        return isinstance(b, tensor) and any(_has_tangent(torch, array) for array in (a, b, *others))
    return False


def is_traced(array: Any) -> bool:
    """Whether it is a tensor that stands for the ones which a traced program will be given."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor):
        return False
    return bool(torch.compiler.is_compiling() or array.is_meta or torch._C._len_torch_dispatch_stack())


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


class TorchGuard:
    """Recognises tensors like those that a held plan has already accepted, in a fraction of the time of checking them.

    It uses the check that guards `torch.compile`'s own graphs, of class, shape, strides, type, device and
    `requires_grad`. It cannot see tangents, so nothing is recognised while any may exist, nor with a torch that
    lacks that check.
    """

    def __init__(self) -> None:
        torch = sys.modules["torch"]
        self.is_compiling, self._grad_enabled = torch.compiler.is_compiling, torch.is_grad_enabled
        self._core, self._forward_ad = torch._C, torch.autograd.forward_ad
        self._make = getattr(torch._C._dynamo.guards, "TensorGuards", None)
        self._known: tuple[Any, Any] = None, None

    def remember(self, a: Any, b: Any, bias: Any, out: Any, addresses: tuple[int, ...]) -> None:
        """Only aligned tensors are remembered, so that one test of the addresses will do."""
        if self._make and not any(address % ALIGNMENT for address in addresses):
            tensors = [tensor for tensor in (a, b, bias, out) if tensor is not None]
            check = self._make(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
            self._known = check, (bias is None, out is None, self._grad_enabled())

    def addresses(self, a: Any, b: Any, bias: Any, out: Any) -> tuple[int, ...] | None:
        """Those of the four, if they are like the ones last remembered."""
        check, state = self._known
        if state != (bias is None, out is None, self._grad_enabled()):
            return None
        if bias is None:
            alike = check(a, b) if out is None else check(a, b, out)
        else:
            alike = check(a, b, bias) if out is None else check(a, b, bias, out)
        if not alike or is_intercepted(self._core) or self._forward_ad._current_level >= 0:
            return None
        w, x = a.data_ptr(), b.data_ptr()
        y, z = 0 if bias is None else bias.data_ptr(), 0 if out is None else out.data_ptr()
        return None if (w | x | y | z) % ALIGNMENT or not (w and x) else (w, x, y, z)
