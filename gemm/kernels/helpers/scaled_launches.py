"""The launches that come before a GEMM with scales: quantising, and repacking what TMA cannot take."""

from typing import Any

from descriptors import ScaleLayout
from descriptors.integers import ceil_div
from gemm.kernels.compiling import compile_kernel
from gemm.kernels.configs.base import VECTOR
from gemm.problem.checks import INPUT_TYPES, RESULT_TYPES
from gemm.problem.formats import FORMATS, FP8_BLOCK, FP8_FORMATS
from gemm.problem.views import Array
from tcgen05.runtime import Kernel, Launch

_QUANTIZE_FP8 = "quantize_fp8:quantize_fp8"
_WARPS = 4
_MOST_CTAS = (64, 1024, 64)  # along each axis; their threads loop over the rest

MAXIMA = 512 * _WARPS
"""How many partial results `maxima_launch` writes."""


def repack_kernels(arch: str) -> list[Kernel]:
    return [_compile("repack:repack", arch, *blocked) for blocked in ((False, False), (False, True), (True, True))]


def helper_kernels(arch: str, name: str) -> list[Kernel]:
    """What a bundle needs, besides the GEMMs, for operands of the format `name`."""
    kernels, quantizer = repack_kernels(arch), "quantize:quantize" if name in FORMATS else _QUANTIZE_FP8
    kernels += [_compile(quantizer, arch, dtype, name) for dtype in RESULT_TYPES.values()]
    if name in FP8_FORMATS:
        kernels += [_compile("repack:widen", arch, dtype) for dtype in INPUT_TYPES.values()]
    if FORMATS[name].scale != "ue8m0" if name in FORMATS else FP8_FORMATS[name].rows is None:
        kernels += [_compile("quantize:largest_magnitudes", arch, dtype) for dtype in RESULT_TYPES.values()]
    return kernels


def repack_launch(source: Array, extents: tuple[int, int], target: Array, arch: str) -> Launch:
    """Copy `extents` = (rows, columns) of each matrix, and zero the rest. An array with four axes is blocked."""
    kernel, (rows, columns) = _compile("repack:repack", arch, source.ndim == 4, target.ndim == 4), _extents(target)
    args = [_matrices(source, extents), _matrices(target), target.shape[0]]
    return Launch(kernel, args, grid=_grid(target.shape[0], rows, columns // 4))


def quantize_launch(values: Array, name: str, packed: Array, scales: Array, tensor_scale: float, arch: str) -> Launch:
    """`scales` are blocked, or else those of a single row, which the kernel takes for blocks of one row."""
    kernel, (rows, columns) = _compile("quantize:quantize", arch, RESULT_TYPES[values.dtype], name), _extents(scales)
    blocks = _matrices(scales) if scales.ndim == 4 else (scales, 0, 0, ScaleLayout.BLOCK_COLUMNS, rows, columns)
    args = [_matrices(values), _matrices(packed), blocks, values.shape[0], tensor_scale]
    return Launch(kernel, args, grid=_grid(values.shape[0], rows, columns * FORMATS[name].block // VECTOR))


def widen_launch(source: Array, target: Array, arch: str) -> Launch:
    kernel = _compile("repack:widen", arch, RESULT_TYPES[source.dtype])
    return Launch(kernel, [_matrices(source), _matrices(target), target.shape[0]], grid=_grid(*target.shape))


def quantize_fp8_launch(
    values: Array, name: str, data: Array, scales: Array, maxima: Array | None, arch: str
) -> Launch:
    """`maxima` are those of `maxima_launch`, for a format with one scale for the tensor."""
    form, (batches, rows, k) = FP8_FORMATS[name], values.shape
    args = [*map(_matrices, (values, data, scales)), batches, maxima, 0 if maxima is None else maxima.shape[0]]
    if form.in_strips:
        grid = _grid(batches, rows, ceil_div(k, VECTOR))
    else:
        blocks = ceil_div(k, FP8_BLOCK) if form.depth else 1, ceil_div(rows, form.scale_rows), batches
        grid = tuple(map(min, blocks, _MOST_CTAS))
    return Launch(_compile(_QUANTIZE_FP8, arch, RESULT_TYPES[values.dtype], name), args, grid=grid)


def maxima_launch(values: Array, maxima: Array, arch: str) -> Launch:
    """The largest of the `MAXIMA` float32 `maxima` will be the largest finite magnitude among the `values`."""
    kernel = _compile("quantize:largest_magnitudes", arch, RESULT_TYPES[values.dtype])
    return Launch(kernel, [_matrices(values), values.shape[0], maxima], grid=(1, maxima.shape[0] // _WARPS))


def _compile(function: str, arch: str, *constants: Any) -> Kernel:
    resources = {"block": 32 * _WARPS, "shared_bytes": 4 * _WARPS * (function == _QUANTIZE_FP8)}
    return compile_kernel(f"gemm.kernels.helpers.{function}", *constants, arch=arch, **resources)


def _extents(array: Array) -> tuple[int, int]:
    _, rows, columns, *block = array.shape
    return (rows * ScaleLayout.BLOCK_ROWS, columns * ScaleLayout.BLOCK_COLUMNS) if block else (rows, columns)


def _matrices(array: Array, extents: tuple[int, int] | None = None) -> tuple[Any, ...]:
    """The fields of `gemm.kernels.helpers.repack.Matrices`."""
    return array, *array.strides[:3], *(extents or _extents(array))


def _grid(batches: int, rows: int, cells: int) -> tuple[int, ...]:
    return tuple(map(min, (ceil_div(cells, 32), ceil_div(rows, _WARPS), batches), _MOST_CTAS))
