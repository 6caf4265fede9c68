"""The launches that come before a block-scaled GEMM: quantising, and repacking what TMA cannot take."""

from typing import Any

from descriptors import ScaleLayout
from descriptors.integers import ceil_div
from gemm.kernels.compiling import compile_kernel
from gemm.kernels.configs.base import VECTOR
from gemm.problem.checks import RESULT_TYPES
from gemm.problem.formats import FORMATS
from gemm.problem.views import Array
from tcgen05.runtime import Kernel, Launch

_WARPS = 4
_MOST_CTAS = (64, 1024, 64)  # along each axis; their threads loop over the rest

MAXIMA = 512 * _WARPS
"""How many partial results `maxima_launch` writes."""


def repack_kernels(arch: str) -> list[Kernel]:
    return [_compile("repack:repack", arch, *blocked) for blocked in ((False, False), (False, True), (True, True))]


def helper_kernels(arch: str, name: str) -> list[Kernel]:
    """What a bundle needs, besides the GEMMs, for operands of the format `name`."""
    kernels = repack_kernels(arch)
    kernels += [_compile("quantize:quantize", arch, dtype, name) for dtype in RESULT_TYPES.values()]
    if FORMATS[name].scale != "ue8m0":
        kernels += [_compile("quantize:largest_magnitudes", arch, dtype) for dtype in RESULT_TYPES.values()]
    return kernels


def repack_launch(source: Array, extents: tuple[int, int], target: Array, arch: str) -> Launch:
    """Copy `extents` = (rows, columns) of each matrix, and zero the rest. An array with four axes is blocked."""
    kernel, (rows, columns) = _compile("repack:repack", arch, source.ndim == 4, target.ndim == 4), _extents(target)
    args = [_matrices(source, extents), _matrices(target), target.shape[0]]
    return Launch(kernel, args, grid=_grid(target.shape[0], rows, columns // 4))


def quantize_launch(values: Array, name: str, packed: Array, scales: Array, tensor_scale: float, arch: str) -> Launch:
    kernel, (rows, columns) = _compile("quantize:quantize", arch, RESULT_TYPES[values.dtype], name), _extents(scales)
    args = [_matrices(values), _matrices(packed), _matrices(scales), values.shape[0], tensor_scale]
    return Launch(kernel, args, grid=_grid(values.shape[0], rows, columns * FORMATS[name].block // VECTOR))


def maxima_launch(values: Array, maxima: Array, arch: str) -> Launch:
    """The largest of the `MAXIMA` float32 `maxima` will be the largest finite magnitude among the `values`."""
    kernel = _compile("quantize:largest_magnitudes", arch, RESULT_TYPES[values.dtype])
    return Launch(kernel, [_matrices(values), values.shape[0], maxima], grid=(1, maxima.shape[0] // _WARPS))


def _compile(function: str, arch: str, *constants: Any) -> Kernel:
    return compile_kernel(f"gemm.kernels.helpers.{function}", *constants, arch=arch, block=32 * _WARPS)


def _extents(array: Array) -> tuple[int, int]:
    _, rows, columns, *block = array.shape
    return (rows * ScaleLayout.BLOCK_ROWS, columns * ScaleLayout.BLOCK_COLUMNS) if block else (rows, columns)


def _matrices(array: Array, extents: tuple[int, int] | None = None) -> tuple[Any, ...]:
    """The fields of `gemm.kernels.helpers.repack.Matrices`."""
    return array, *array.strides[:3], *(extents or _extents(array))


def _grid(batches: int, rows: int, cells: int) -> tuple[int, ...]:
    return tuple(map(min, (ceil_div(cells, 32), ceil_div(rows, _WARPS), batches), _MOST_CTAS))
