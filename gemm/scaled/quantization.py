"""`quantize`: by a kernel for arrays on a GPU, and in NumPy for those on the host."""

import math
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from descriptors import ScaleLayout, element_type
from descriptors.integers import ceil_div, round_up
from gemm.errors import GemmError
from gemm.kernels.helpers.scaled_launches import MAXIMA, maxima_launch, quantize_fp8_launch, quantize_launch
from gemm.problem.checks import RESULT_TYPES
from gemm.problem.formats import FORMATS, FP8_FORMATS, Format, Fp8Format, format_named
from gemm.problem.torch_state import frozen_if_weight, refuse_gradients
from gemm.problem.views import ALIGNMENT, Array, as_bytes, dense_bytes, merged
from gemm.scaled import fp8, rounding
from gemm.scaled.tensor import ScaledTensor
from gemm.scaled.transfers import read_back, upload
from tcgen05.runtime import Gpu
from tcgen05.runtime.libraries import DLPack, Library, Torch, library_of
from tcgen05.runtime.streams import stream_handle

_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)
_LONGEST_BLOCKED_VECTOR = 2**17  # blocked scales pad a vector to 128 rows, which takes more bytes than its values


def quantize(x: Any, name: str, *, tensor_scale: float | None = None, stream: Any = None) -> ScaledTensor:
    """`gemm.quantize`, of an array that has memory. torch's dispatcher sees nothing of it."""
    form, library = format_named(name), library_of({"x": x}, GemmError)
    refuse_gradients("quantize", {"x": frozen_if_weight(x)})
    view = library.view(x)
    _check(view, form, tensor_scale)
    handle = library.current_stream() if stream is None else stream_handle(stream)
    options: dict[str, Any] = {}
    with library.working_on(handle, [x]):
        if name in FP8_FORMATS:
            data, scales = _quantize_fp8(view, name, library, handle)
        else:
            data, scales, options = _quantize_blocks(view, name, tensor_scale, library, handle)
    return ScaledTensor(library.result(data), library.result(scales), name, **options)


def new_fp8_scales(shape: tuple[int, ...], form: Fp8Format, empty: Callable[..., Any], dense: bool = False) -> Any:
    """The scales for elements of `shape`, in an array from `empty`.

    Unless they must be `dense`, those of 1 x 128 blocks lie column by column, with each column on 16 bytes. The kernels
    load those fastest, and torch takes no others.
    """
    blocks = form.blocks(shape)[-len(shape) :] if form.rows else ()
    if dense or not form.in_strips or len(shape) == 1:
        return empty(blocks)
    *stack, rows, columns = blocks
    return empty((*stack, columns, round_up(rows, ALIGNMENT // _FLOATS.itemsize))).swapaxes(-1, -2)[..., :rows, :]


def _quantize_fp8(x: Array, name: str, library: Library, stream: int) -> tuple[Any, Any]:
    """The elements and the scales. A library that we do not know may have neither strides nor a type for FP8."""
    form, values = FP8_FORMATS[name], merged("x", x)
    data = library.empty(x.shape, element_type(form.element).numpy if type(library) in (Library, Torch) else _BYTES)
    scales = new_fp8_scales(x.shape, form, partial(library.empty, dtype=_FLOATS), dense=isinstance(library, DLPack))
    codes: Any = merged("data", as_bytes(library.view(data)))
    grid: Any = merged("scales", library.view(scales))
    if isinstance(values, np.ndarray):
        fp8.quantize_into(codes, grid, values, form)
    elif math.prod(x.shape):
        gpu = Gpu.get(values.device)
        maxima = None if form.rows else library.view(library.empty((MAXIMA,), _FLOATS))
        launches = [] if maxima is None else [maxima_launch(values, maxima, gpu.arch)]
        gpu.run(*launches, quantize_fp8_launch(values, name, codes, grid, maxima, gpu.arch), stream=stream)
    else:
        upload(grid, np.ones(grid.shape, _FLOATS), stream)
    return data, scales


def _quantize_blocks(
    x: Array, name: str, tensor_scale: float | None, library: Library, stream: int
) -> tuple[Any, Any, dict[str, Any]]:
    """The elements, the one-byte scales, and the rest of a `ScaledTensor`'s fields."""
    form, values = FORMATS[name], merged("x", x)
    layout = ScaleLayout(values.shape[1], ceil_div(values.shape[2], form.block))
    if tensor_scale is None:
        largest = 0 if form.scale == "ue8m0" else _largest(values, library, stream)
        tensor_scale = rounding.tensor_scale_for(largest, form)
    data = library.empty((*x.shape[:-1], layout.columns * form.block * form.bits // 8), _BYTES)
    if x.ndim == 1 and x.shape[0] > _LONGEST_BLOCKED_VECTOR:
        order, scales = "row_major", library.empty((layout.columns,), _BYTES)
        grid = merged("scales", library.view(scales))
    else:
        order, scales = "blocked", library.empty((*x.shape[:-2], *layout.blocked_shape), _BYTES)
        grid = dense_bytes(library.view(scales), (values.shape[0], *layout.blocks, layout.BLOCK_BYTES))
    _fill(values, name, merged("data", library.view(data)), grid, float(tensor_scale), stream)
    return data, scales, {"layout": order, "tensor_scale": float(tensor_scale), "k": x.shape[-1]}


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
