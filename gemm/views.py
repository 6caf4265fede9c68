"""Which views of a matrix, or of a stack of them, the kernels can reach as they are."""

from dataclasses import replace

import numpy as np

from descriptors.integers import round_up
from gemm.kernels.configs.base import Major
from gemm.problem import Array
from tcgen05.runtime.arrays import address_of

ALIGNMENT = 16  # bytes, of every row that TMA or a vector load reads


def row_stride(array: Array) -> int:
    """A lone row's stride says nothing, and libraries report all sorts, so it is given a usable one."""
    rows, columns = array.shape[-2:]
    return array.strides[-2] if rows > 1 else round_up(columns * array.dtype.itemsize, ALIGNMENT)


def batch_stride(array: Array) -> int:
    return array.strides[0] if array.ndim == 3 and array.shape[0] > 1 else 0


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


def as_stack(array: Array) -> Array:
    """The same elements as (batches, rows, columns), under the strides that `has_aligned_rows` judged."""
    shape, strides = (1, *array.shape)[-3:], (batch_stride(array), row_stride(array), array.dtype.itemsize)
    if isinstance(array, np.ndarray):
        return np.lib.stride_tricks.as_strided(array, shape, strides)
    return replace(array, shape=shape, strides=strides)
