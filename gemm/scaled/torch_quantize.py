"""`torch.ops.tcgen05.quantize`, so that a compiled model can round its activations to FP8. Importing registers it."""

from functools import partial
from typing import Any

import torch

from descriptors import element_type
from gemm.errors import GemmError
from gemm.problem.formats import FP8_FORMATS
from gemm.scaled.quantization import new_fp8_scales, quantize

_NAME = "tcgen05::quantize"

torch.library.define(_NAME, "(Tensor x, str format) -> (Tensor, Tensor)", tags=[torch.Tag.pt2_compliant_tag])


def call(x: Any, format_name: str) -> tuple[Any, Any]:
    """The elements and the scales."""
    if x.requires_grad and torch.is_grad_enabled() and not isinstance(x, torch.nn.Parameter):
        raise GemmError("x needs a gradient, but quantize has none: detach() it, or call under torch.inference_mode()")
    return torch.ops.tcgen05.quantize(x.detach(), format_name)


@torch.library.impl(_NAME, ("cpu", "cuda"))
def _run(x: Any, format_name: str) -> tuple[Any, Any]:
    tensor = quantize(x, format_name)
    return tensor.data, tensor.scales


@torch.library.register_fake(_NAME)
def _fake(x: Any, format_name: str) -> tuple[Any, Any]:
    form = FP8_FORMATS[format_name]
    data = x.new_empty(x.shape, dtype=getattr(torch, element_type(form.element).numpy_name))
    return data, new_fp8_scales(tuple(x.shape), form, partial(x.new_empty, dtype=torch.float32))
