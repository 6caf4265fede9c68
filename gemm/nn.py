"""Linear layers for torch models. Importing this needs torch, and registers `torch.ops.tcgen05.matmul`."""

from typing import Any

import torch

from gemm.api import matmul
from gemm.interop import torch_operator  # noqa: F401
from gemm.problem.calls import Backend

__all__ = ["Linear", "replace_linears"]


class Linear(torch.nn.Linear):
    """`torch.nn.Linear` for float16 or bfloat16, with its parameters and state dict, and a fused activation."""

    def __init__(
        self, *args: Any, activation: Any = None, backend: Backend = "auto", pdl: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.activation, self.backend, self.pdl = activation, backend, pdl

    def forward(self, input: Any) -> Any:
        options = {"activation": self.activation, "backend": self.backend, "pdl": self.pdl}
        return matmul(input, self.weight.T, bias=self.bias, **options)


def replace_linears(model: Any, *, backend: Backend = "auto", pdl: bool = False) -> Any:
    """Turn each plain float16 or bfloat16 `torch.nn.Linear` in `model` into ours, in place. Returns `model`.

    Parameters, ties between them, and hooks stay as they are.
    """
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight.dtype in (torch.float16, torch.bfloat16):
            layer.__class__ = Linear
            layer.activation, layer.backend, layer.pdl = None, backend, pdl
    return model
