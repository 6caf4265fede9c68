"""A tuning trial's own arrays. They repeat a small random block, so a whole result is cheap to check."""

import math
from dataclasses import replace

import numpy as np

from descriptors.integers import ceil_div
from gemm import reference
from gemm.operand_maps import operand_access
from gemm.problem import Array, Problem
from gemm.views import ALIGNMENT, has_aligned_rows, major_of
from tcgen05.runtime import DeviceArray, driver, memory

# Primes, so that a tile which lands in the wrong place holds the wrong values.
_M_PERIOD, _N_PERIOD, _K_PERIOD = 61, 67, 251
_ROTATED_BYTES = 2**27  # more than twice any L2
_MOST_COPIES = 64


class TrialArrays:
    """Arrays laid out like a problem's, with several copies of the weights. A context must be current."""

    def __init__(self, like: Problem, stream: int) -> None:
        self._like, self._stream = like, stream
        random = np.random.default_rng(0)
        a, b = (random.standard_normal((rows, _K_PERIOD)) for rows in (_M_PERIOD, _N_PERIOD))
        a, b = (a / math.sqrt(like.k)).astype(like.a.dtype), b.astype(like.b.dtype)
        self.copies = min(_MOST_COPIES, ceil_div(_ROTATED_BYTES, 2 * like.batches * like.n * like.k))
        self.a, self.b = self._operand(like.a, a, 1), self._operand(like.b, b, self.copies)
        self.out = self._allocate((like.batches, like.m, like.n), like.out.dtype, has_aligned_rows(like.out))
        self.bias, bias = None, None
        if like.bias is not None:
            bias = random.standard_normal(_N_PERIOD).astype(like.bias.dtype)
            self.bias = memory.empty((like.n,), bias.dtype, stream)
            self._upload(self.bias.address, _tiled(bias, like.n))
        operands = _tiled(a, like.k), _tiled(b, like.k).T
        self._expected = reference.Expected(*operands, like.out.dtype, bias, like.activation, like.alpha)

    def addresses(self, copy: int) -> tuple[int, ...]:
        b = self.b.address + copy % self.copies * self._like.batches * self.b.strides[0]
        return self.a.address, b, self.bias.address if self.bias else 0, self.out.address

    def spoil_result(self) -> None:
        """All ones is a NaN in every result type."""
        driver.call("cuMemsetD8Async", self.out.address, 0xFF, self.out.shape[0] * self.out.strides[0], self._stream)

    def result_is_right(self, m: int) -> bool:
        (batches, _, n), (batch_stride, row_stride, size) = self.out.shape, self.out.strides
        block, checked = np.empty((_M_PERIOD, row_stride // size), self.out.dtype), b""
        driver.call("cuStreamSynchronize", self._stream)
        for batch in range(batches):
            for row in range(0, m, _M_PERIOD):
                rows = block[: m - row]
                source = self.out.address + batch * batch_stride + row * row_stride
                driver.call("cuMemcpyDtoH", rows.ctypes.data, source, rows.nbytes)
                if not checked.startswith(content := rows.tobytes()):  # most blocks repeat the last one bit for bit
                    place = np.ix_(np.arange(len(rows)), np.arange(n) % _N_PERIOD)
                    if self._expected.compare(rows[:, :n], place).wrong:
                        return False
                    checked = content
        return True

    def _operand(self, like: Array, block: np.ndarray, copies: int) -> DeviceArray:
        transposed = operand_access(like)[0] == "mn"
        block, shape = (block.T, like.mT.shape) if transposed else (block, like.shape)
        array = self._allocate((copies * self._like.batches, *shape[-2:]), like.dtype, major_of(like) is not None)
        matrix_bytes, row_bytes, size = array.strides
        first = _tiled(block[: shape[-2]], row_bytes // size)
        self._upload(array.address, first)
        self._repeat(array.address, first.nbytes, matrix_bytes)
        self._repeat(array.address, matrix_bytes, array.shape[0] * matrix_bytes)
        return array.mT if transposed else array

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype, aligned: bool) -> DeviceArray:
        short = -shape[-1] % (ALIGNMENT // dtype.itemsize)
        padded = (*shape[:-1], shape[-1] + (short if aligned else short == 0))
        return replace(memory.empty(padded, dtype, self._stream), shape=shape)

    def _upload(self, address: int, values: np.ndarray) -> None:
        driver.call("cuMemcpyHtoDAsync", address, values.ctypes.data, values.nbytes, self._stream)
        driver.call("cuStreamSynchronize", self._stream)

    def _repeat(self, address: int, filled: int, total: int) -> None:
        while filled < total:
            driver.call("cuMemcpyDtoDAsync", address + filled, address, min(filled, total - filled), self._stream)
            filled *= 2


def _tiled(block: np.ndarray, length: int) -> np.ndarray:
    return np.ascontiguousarray(block[..., np.arange(length) % block.shape[-1]])
