"""The launches that come before a block-scaled GEMM: quantising, and repacking what TMA cannot take."""

import math
from collections.abc import Callable
from typing import Any

from descriptors import ScaleLayout
from descriptors.integers import ceil_div
from gemm.kernels.compiling import compile_kernel
from gemm.kernels.configs.base import VECTOR
from gemm.kernels.configs.formats import FORMATS
from gemm.problem import RESULT_TYPES, Array
from gemm.scaled.tensor import ScaledTensor
from gemm.scaled.views import dense_bytes, restrided
from gemm.views import ALIGNMENT, batch_stride, has_aligned_rows, row_stride
from tcgen05.runtime import Kernel, Launch
from tcgen05.runtime.arrays import address_of

Allocate = Callable[[int], Array]

# Where TMA gives each 4-bit or 6-bit element a byte, it wants rows of whole boxes, and more alignment.
_PADDED_BOX, _PADDED_ALIGNMENT = 128, 32
_WARPS = 4
_MOST_CTAS = (64, 1024, 64)  # along each axis; their threads loop over the rest

MAXIMA = 512 * _WARPS
"""How many partial results `maxima_launch` writes."""


class Repacker:
    """Gives each stack as the kernels read it, `batches` deep, and collects the launches that this takes."""

    def __init__(self, kind: str, batches: int, arch: str, allocate: Allocate) -> None:
        self._kind, self._batches, self._arch, self._allocate = kind, batches, arch, allocate
        self.launches: list[Launch] = []

    def elements(self, tensor: ScaledTensor, data: Array) -> Array:
        (batches, rows, length), bits = data.shape, FORMATS[tensor.format].bits
        padded = self._kind == "mxf8f6f4" and bits < 8
        unit, alignment = (_PADDED_BOX * bits // 8, _PADDED_ALIGNMENT) if padded else (1, ALIGNMENT)
        offsets = address_of(data), row_stride(data), batch_stride(data)
        if length % unit or any(offset % alignment for offset in offsets) or not has_aligned_rows(data):
            unit = max(unit, ALIGNMENT)
            data = self._copy(data, (rows, length), (batches, rows, ceil_div(length, unit) * unit))
        return self._repeated(data)

    def scales(self, tensor: ScaledTensor, scales: Array) -> Array:
        """Padding along K is never trusted. Padding rows are harmless, since their sums are not stored."""
        layout = ScaleLayout(tensor.shape[-2], tensor.stored_k // FORMATS[tensor.format].block)
        if tensor.layout != "blocked" or layout.columns % layout.BLOCK_COLUMNS or address_of(scales) % ALIGNMENT:
            shape = scales.shape[0], *layout.blocks, layout.BLOCK_BYTES
            scales = self._copy(scales, (layout.rows, layout.columns), shape)
        return self._repeated(scales)

    def _copy(self, source: Array, extents: tuple[int, int], shape: tuple[int, ...]) -> Array:
        room = self._allocate(math.prod(shape) + _PADDED_ALIGNMENT)  # NumPy aligns to only 16 bytes
        target = dense_bytes(room, shape, offset=-address_of(room) % _PADDED_ALIGNMENT)
        self.launches.append(repack_launch(source, extents, target, self._arch))
        return target

    def _repeated(self, stack: Array) -> Array:
        step = stack.strides[0] if stack.shape[0] > 1 else 0
        return restrided(stack, (self._batches, *stack.shape[1:]), (step, *stack.strides[1:]))


def helper_kernels(arch: str, name: str) -> list[Kernel]:
    """What a bundle needs, besides the GEMMs, for operands of the format `name`."""
    kernels = [_compile("repack:repack", arch, *blocked) for blocked in ((False, False), (False, True), (True, True))]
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
