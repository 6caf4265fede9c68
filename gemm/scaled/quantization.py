"""`quantize`: by a kernel for arrays on a GPU, and in NumPy for those on the host."""

import math
import numbers
from typing import Any

import numpy as np

from descriptors import ScaleLayout
from descriptors.integers import ceil_div
from gemm.errors import GemmError
from gemm.kernels.helpers.scaled_launches import MAXIMA, maxima_launch, quantize_launch
from gemm.problem.checks import RESULT_TYPES
from gemm.problem.formats import Format, format_named
from gemm.problem.torch_state import frozen_if_weight, refuse_gradients
from gemm.problem.views import Array, dense_bytes, merged
from gemm.scaled import rounding
from gemm.scaled.tensor import ScaledTensor
from gemm.scaled.transfers import read_back
from tcgen05.runtime import Gpu
from tcgen05.runtime.libraries import Library, library_of
from tcgen05.runtime.streams import stream_handle

_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)


def quantize(x: Any, format: str, *, tensor_scale: float | None = None, stream: Any = None) -> ScaledTensor:
    """Round `x` to "mxfp8", "mxfp6", "mxfp4" or "nvfp4", in blocks along its last axis. The arrays stay where `x` is.

    Elements round to the nearest, ties to even. A block that holds a NaN or an infinity becomes all NaN.
    NVFP4 also has one `tensor_scale`. Left out, it follows from the largest magnitude, and the call waits for a GPU to
    find that; values beyond 2688 times a given one saturate.
    """
    form, library = format_named(format), library_of({"x": x}, GemmError)
    refuse_gradients("quantize", {"x": frozen_if_weight(x)})
    view = library.view(x)
    _check(view, form, tensor_scale)
    values, handle = merged("x", view), library.current_stream() if stream is None else stream_handle(stream)
    layout = ScaleLayout(values.shape[1], ceil_div(values.shape[2], form.block))

    with library.working_on(handle, [x]):
        if tensor_scale is None:
            largest = 0 if form.scale == "ue8m0" else _largest(values, library, handle)
            tensor_scale = rounding.tensor_scale_for(largest, form)
        data = library.empty((*view.shape[:-1], layout.columns * form.block * form.bits // 8), _BYTES)
        scales = library.empty((*view.shape[:-2], *layout.blocked_shape), _BYTES)
        blocks = dense_bytes(library.view(scales), (values.shape[0], *layout.blocks, layout.BLOCK_BYTES))
        _fill(values, format, merged("data", library.view(data)), blocks, float(tensor_scale), handle)
    data, scales = library.result(data), library.result(scales)
    return ScaledTensor(data, scales, format, layout="blocked", tensor_scale=float(tensor_scale), k=view.shape[-1])


def _check(x: Array, form: Format, tensor_scale: Any) -> None:
    if x.ndim == 0:
        raise GemmError("x has shape (), but blocks run along an axis: reshape it")
    if x.dtype not in RESULT_TYPES and not (isinstance(x, np.ndarray) and x.dtype == np.float64):
        raise GemmError(f"x is {x.dtype}, but it must be float16, bfloat16 or float32: convert it")
    if tensor_scale is None:
        return
    if form.scale == "ue8m0":
        raise GemmError(f"tensor_scale is {tensor_scale!r}, but only nvfp4 has one: leave it out")
    limits = np.finfo(np.float32)
    if not (isinstance(tensor_scale, numbers.Real) and float(limits.tiny) <= float(tensor_scale) <= float(limits.max)):
        raise GemmError(f"tensor_scale is {tensor_scale!r}, but it must be a positive float32: pass a float")


def _largest(values: Array, library: Library, stream: int) -> float:
    """The largest finite magnitude."""
    if isinstance(values, np.ndarray):
        return rounding.largest_finite(values)
    gpu, maxima = Gpu.get(values.device), library.view(library.empty((MAXIMA,), _FLOATS))
    gpu.run(maxima_launch(values, maxima, gpu.arch), stream=stream)
    return float(read_back(maxima, stream).max())


def _fill(values: Array, name: str, data: Any, scales: Any, tensor_scale: float, stream: int) -> None:
    if math.prod(values.shape) == 0:
        return
    if isinstance(values, np.ndarray):
        rounding.quantize_into(data, scales, values, format_named(name), tensor_scale)
    else:
        gpu = Gpu.get(values.device)
        gpu.run(quantize_launch(values, name, data, scales, tensor_scale, gpu.arch), stream=stream)
