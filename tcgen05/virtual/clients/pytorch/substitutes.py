"""Operators for which CUDA takes types that torch's CPU kernels refuse, or are slow with. These take CPU tensors."""

import functools
from typing import Any

import torch

from tcgen05.virtual.clients.pytorch import internals, scaled_products
from tcgen05.virtual.clients.pytorch.on_cpu import Kernel

_NARROW = (torch.float16, torch.bfloat16)


def _product(name: str, out_dtype: Any = None, out: torch.Tensor | None = None, **operands: Any) -> torch.Tensor:
    dtypes = {value.dtype for value in operands.values() if isinstance(value, torch.Tensor)}
    if out_dtype is None and (len(dtypes) > 1 or dtypes.isdisjoint(_NARROW)):
        return internals.operator(name)(**operands)
    wide = {key: value.float() if isinstance(value, torch.Tensor) else value for key, value in operands.items()}
    result = internals.operator(name)(**wide).to(out_dtype or dtypes.pop())
    return result if out is None else out.resize_(result.shape).copy_(result)


def _softmax(name: str, self: torch.Tensor, dim: int, half_to_float: bool) -> torch.Tensor:
    return internals.operator(name)(self.float() if half_to_float else self, dim, False)


def _softmax_gradient(name: str, input_dtype: Any, **arguments: Any) -> torch.Tensor:
    return internals.operator(name)(**arguments, input_dtype=arguments["output"].dtype).to(input_dtype)


def _histogram(self: torch.Tensor, **bins: Any) -> torch.Tensor:
    return torch.histc(self if self.is_floating_point() else self.double(), **bins).to(self.dtype)


KERNELS: dict[str, Kernel] = {
    **{
        name + overload: functools.partial(_product, name)
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("", ".dtype", ".dtype_out")
    },
    **dict.fromkeys(("_scaled_mm", "_scaled_mm.out"), scaled_products.scaled_mm),
    **dict.fromkeys(("_scaled_mm_v2", "_scaled_mm_v2.out"), scaled_products.scaled_mm_v2),
    **{name: functools.partial(_softmax, name) for name in ("_softmax", "_log_softmax")},
    **{
        name: functools.partial(_softmax_gradient, name)
        for name in ("_softmax_backward_data", "_log_softmax_backward_data")
    },
    "histc": _histogram,
}
