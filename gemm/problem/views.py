"""Views of a matrix, or of a stack of them: how to make one, and which the kernels can reach as they are."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from descriptors.integers import round_up
from descriptors.smem import Major
from gemm.errors import GemmError
from tcgen05.runtime import DeviceArray
from tcgen05.runtime.arrays import ALIGNMENT, Array, address_of, dense_strides

Axes = tuple[int, ...]

LOAD_BYTES = (ALIGNMENT, 8, 4, 2)
WIDEST_ALIGNMENT = 32  # what TMA asks of rows whose 4-bit or 6-bit elements it gives a byte each

_PLACEHOLDER_SPACING = 2**44


def placeholder(array: Array, slot: int) -> DeviceArray:
    """The same layout and alignment, at an address that tells which of a call's arrays it stands for."""
    address = (slot + 1) * _PLACEHOLDER_SPACING + address_of(array) % WIDEST_ALIGNMENT
    return DeviceArray(address, array.shape, array.strides, array.dtype)


def row_stride(array: Array) -> int:
    """A lone row's stride says nothing, and libraries report all sorts, so it is given a usable one."""
    rows, columns = array.shape[-2:]
    return array.strides[-2] if rows > 1 else round_up(columns * array.dtype.itemsize, ALIGNMENT)


def batch_stride(array: Array) -> int:
    return array.strides[0] if array.ndim >= 3 and array.shape[0] > 1 else 0


def has_aligned_rows(array: Array) -> bool:
    """Whether each row is contiguous, starts on a multiple of 16 bytes, and follows the one before it."""
    columns, size = array.shape[-1], array.dtype.itemsize
    contiguous = columns == 1 or array.strides[-1] == size
    in_order = row_stride(array) >= columns * size and batch_stride(array) >= 0
    offsets = address_of(array), row_stride(array), batch_stride(array)
    return contiguous and in_order and not any(offset % ALIGNMENT for offset in offsets)


def major_of(operand: Array) -> Major | None:
    """The order in which TMA can read a (rows, k) operand, or None if it cannot."""
    return "k" if has_aligned_rows(operand) else "mn" if has_aligned_rows(operand.mT) else None


def operand_access(operand: Array) -> tuple[Major, int]:
    """The order in which to read a (rows, k) operand, and the bytes in a load. TMA can read it if those are 16."""
    if major := major_of(operand):
        return major, ALIGNMENT
    major = "mn" if 0 < abs(operand.strides[-2]) < abs(operand.strides[-1]) else "k"
    return major, min(line_alignment(operand, major), ALIGNMENT // 2)


def line_alignment(operand: Array, major: Major) -> int:
    """The widest load that every line of the operand allows. With 2, lines need not even be contiguous."""
    lines = operand if major == "k" else operand.mT
    if lines.shape[-1] > 1 and lines.strides[-1] != lines.dtype.itemsize:
        return LOAD_BYTES[-1]
    offsets = address_of(lines), row_stride(lines), batch_stride(lines)
    return next(size for size in LOAD_BYTES if not any(offset % size for offset in offsets))


def tma_can_store(out: Array) -> bool:
    """A TMA store writes whole 16 bytes, even where a row ends within them, so such rows go out by plain stores."""
    return has_aligned_rows(out) and out.shape[-1] * out.dtype.itemsize % ALIGNMENT == 0


def as_stack(array: Array) -> Array:
    """The same elements as (batches, rows, columns), under the strides that `has_aligned_rows` judged."""
    return restrided(array, (1, *array.shape)[-3:], (batch_stride(array), row_stride(array), array.dtype.itemsize))


def restrided(array: Array, shape: Axes, strides: Axes) -> Array:
    if isinstance(array, np.ndarray):
        return np.lib.stride_tricks.as_strided(array, shape, strides)
    return replace(array, shape=shape, strides=strides)


def as_bytes(array: Array) -> Array:
    """An array of one-byte elements as uint8."""
    return array.view(np.uint8) if isinstance(array, np.ndarray) else replace(array, dtype=np.dtype(np.uint8))


def dense_bytes(array: Array, shape: Axes) -> Array:
    """The bytes of a dense array, under another shape."""
    return restrided(as_bytes(array), shape, dense_strides(shape, np.dtype(np.uint8)))


def repeated(stack: Array, batches: int) -> Array:
    """A stack that is `batches` deep, or one deep and broadcast."""
    return restrided(stack, (batches, *stack.shape[1:]), (stack.strides[0] * (stack.shape[0] > 1), *stack.strides[1:]))


def merged(name: str, array: Array) -> Array:
    """The same elements as (batches, rows, columns). On the host that may take a copy."""
    shape = math.prod(array.shape[:-2]), *(1, 1, *array.shape)[-2:]
    outer = [axis for axis in zip(array.shape[:-2], array.strides, strict=False) if axis[0] > 1]
    if 0 in shape or all(stride == extent * step for (_, stride), (extent, step) in pairwise(outer)):
        return restrided(array, shape, (outer[-1][1] if outer else 0, *(0, 0, *array.strides)[-2:]))
    if isinstance(array, np.ndarray):
        return array.reshape(shape)
    raise GemmError(f"{name} has strides {array.strides}, so its leading axes are not one run: pass a contiguous copy")
