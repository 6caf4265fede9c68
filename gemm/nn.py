"""Linear layers for torch models. Importing this needs torch, and registers `torch.ops.tcgen05.matmul`."""

import warnings
from typing import Any

import torch

from gemm.api import matmul
from gemm.interop import torch_operator  # noqa: F401
from gemm.problem.calls import Backend

__all__ = ["Linear", "replace_linears"]

_HALF_TYPES = torch.float16, torch.bfloat16


class Linear(torch.nn.Linear):
    """`torch.nn.Linear` for float16 or bfloat16, with its parameters and state dict, and a fused activation.

    Under `torch.autocast` its input and parameters are cast as torch's own layer casts them, so they may be float32.
    The options are `matmul`'s.
    """

    batch_invariant = False
    """As in `matmul`. This default serves layers that were pickled without it."""

    def __init__(
        self,
        *args: Any,
        activation: Any = None,
        backend: Backend = "auto",
        pdl: bool = False,
        batch_invariant: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.activation, self.backend, self.pdl, self.batch_invariant = activation, backend, pdl, batch_invariant

    def forward(self, input: Any) -> Any:
        """The layer's product, bias and activation, through `gemm.matmul`."""
        input, weight, bias = _autocast(input, self.weight, self.bias)
        options: dict[str, Any] = {"backend": self.backend, "pdl": self.pdl, "batch_invariant": self.batch_invariant}
        return matmul(input, weight.T, bias=bias, activation=self.activation, **options)


def replace_linears(
    model: Any, *, backend: Backend = "auto", pdl: bool = False, batch_invariant: bool = False, autocast: bool = False
) -> Any:
    """Turn each plain float16 or bfloat16 `torch.nn.Linear` in `model` into ours, in place. Returns `model`.

    Parameters, ties between them, and hooks stay as they are. `autocast` says that the model will run under
    `torch.autocast`, so that its float32 layers are taken too.
    """
    taken = (*_HALF_TYPES, torch.float32) if autocast else _HALF_TYPES
    for name, layer in model.named_modules():
        if type(layer) is not torch.nn.Linear:
            continue
        if layer.weight.dtype in taken:
            layer.__class__ = Linear
            layer.activation, layer.backend, layer.pdl, layer.batch_invariant = None, backend, pdl, batch_invariant
        elif batch_invariant:
            message = f"layer {name!r} is {layer.weight.dtype}, so it stays torch's and is not batch-invariant"
            warnings.warn(f"{message}: convert it to bfloat16, or pass autocast=True", stacklevel=2)
    return model


def _autocast(*tensors: Any) -> tuple[Any, ...]:
    device = tensors[0].device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return tensors
    dtype, eligible = torch.get_autocast_dtype(device), (*_HALF_TYPES, torch.float32)
    return tuple(x.to(dtype) if x is not None and x.dtype in eligible else x for x in tensors)
