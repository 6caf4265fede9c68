"""`quantize`: by a kernel for arrays on a GPU, and in NumPy for those on the host."""

import math
import numbers
from typing import Any

import numpy as np

from descriptors import ScaleLayout, element_type
from descriptors.integers import ceil_div
from gemm.errors import GemmError
from gemm.kernels.helpers.scaled_launches import MAXIMA, maxima_launch, quantize_fp8_launch, quantize_launch
from gemm.problem.checks import RESULT_TYPES
from gemm.problem.formats import FORMATS, FP8_FORMATS, Format, Fp8Format, format_named
from gemm.problem.torch_state import frozen_if_weight, is_traced, refuse_gradients
from gemm.problem.views import Array, as_bytes, dense_bytes, merged
from gemm.scaled import fp8, rounding
from gemm.scaled.tensor import ScaledTensor
from gemm.scaled.transfers import read_back, upload
from tcgen05.runtime import Gpu
from tcgen05.runtime.libraries import Library, Torch, library_of
from tcgen05.runtime.streams import stream_handle

_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)


def quantize(x: Any, format: str, *, tensor_scale: float | None = None, stream: Any = None) -> ScaledTensor:
    """Round `x` to a format with scales, whose K is the last axis. The arrays stay where `x` is.

    "fp8_tensor", "fp8_row", "fp8_1x128" and "fp8_128x128" are e4m3, with a float32 scale for each block of that size.
    "mxfp8", "mxfp6", "mxfp4" and "nvfp4" have one-byte scales, for short blocks along K.

    Elements round to the nearest, ties to even. A NaN or an infinity becomes NaN; with one-byte scales, so does the
    rest of its block. NVFP4 also has one `tensor_scale`. Left out, it follows from the largest magnitude, and the call
    waits for a GPU to find that; values beyond 2688 times a given one saturate.
    """
    form = format_named(format)
    if isinstance(form, Fp8Format) and is_traced(x) and tensor_scale is None and stream is None:
        from gemm.interop import torch_quantize  # it imports torch

        return ScaledTensor(*torch_quantize.call(x, format), format)
    library = library_of({"x": x}, GemmError)
    refuse_gradients("quantize", {"x": frozen_if_weight(x)})
    view = library.view(x)
    _check(view, form, tensor_scale)
    values, handle = merged("x", view), library.current_stream() if stream is None else stream_handle(stream)
    if isinstance(form, Fp8Format):
        with library.working_on(handle, [x]):
            arrays = _quantize_fp8(values, view.shape, format, library, handle)
        return ScaledTensor(*map(library.result, arrays), format)  # type: ignore[arg-type,call-arg]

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


def fp8_scales_shape(shape: tuple[int, ...], form: Fp8Format) -> tuple[int, ...]:
    """That of the scales which `quantize` gives for an array of `shape`."""
    return form.blocks(shape)[-len(shape) :] if form.rows else ()


def _quantize_fp8(values: Array, shape: tuple[int, ...], name: str, library: Library, stream: int) -> tuple[Any, Any]:
    """The elements and the scales. Only the libraries that we know are sure to have a type for those elements."""
    form = FP8_FORMATS[name]
    dtype = element_type(form.element).numpy if type(library) in (Library, Torch) else _BYTES
    data, scales = library.empty(shape, dtype), library.empty(fp8_scales_shape(shape, form), _FLOATS)
    codes, grid = merged("data", as_bytes(library.view(data))), merged("scales", library.view(scales))
    if isinstance(values, np.ndarray):
        fp8.quantize_into(codes, grid, values, form)  # type: ignore[arg-type]
    elif math.prod(shape):
        gpu = Gpu.get(values.device)
        maxima = None if form.rows else library.view(library.empty((MAXIMA,), _FLOATS))
        launches = [] if maxima is None else [maxima_launch(values, maxima, gpu.arch)]
        gpu.run(*launches, quantize_fp8_launch(values, name, codes, grid, maxima, gpu.arch), stream=stream)
    elif math.prod(grid.shape):
        upload(grid, np.ones(grid.shape, _FLOATS), stream)  # type: ignore[arg-type]
    return data, scales


def _check(x: Array, form: Format | Fp8Format, tensor_scale: Any) -> None:
    if x.ndim == 0:
        raise GemmError("x has shape (), but blocks run along an axis: reshape it")
    if x.dtype not in RESULT_TYPES and not (isinstance(x, np.ndarray) and x.dtype == np.float64):
        raise GemmError(f"x is {x.dtype}, but it must be float16, bfloat16 or float32: convert it")
    if tensor_scale is None:
        return
    if form is not FORMATS["nvfp4"]:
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
        rounding.quantize_into(data, scales, values, FORMATS[name], tensor_scale)
    else:
        gpu = Gpu.get(values.device)
        gpu.run(quantize_launch(values, name, data, scales, tensor_scale, gpu.arch), stream=stream)
