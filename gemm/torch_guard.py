"""Recognises tensors like those that a held plan has already accepted, in a fraction of the time of checking them."""

import sys
from typing import Any

from gemm.tracing import is_intercepted
from gemm.views import ALIGNMENT


class TorchGuard:
    """Uses the check that guards `torch.compile`'s own graphs, of class, shape, strides, type, device and
    `requires_grad`. It cannot see tangents, so nothing is recognised while any may exist, nor with a torch that
    lacks that check."""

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
