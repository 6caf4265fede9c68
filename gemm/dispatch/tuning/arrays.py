"""A tuning trial's own arrays. They repeat a small random block, so a whole result is cheap to check."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from descriptors.integers import ceil_div
from gemm import reference
from gemm.problem import Problem
from gemm.problem.arrays import ARRAYS, B
from gemm.problem.formats import FORMATS
from gemm.problem.scales import scale_layout
from gemm.problem.views import ALIGNMENT, Array, has_aligned_rows, major_of, operand_access, placeholder, repeated
from gemm.scaled.quantization import quantize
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
        a, b = (_tiled(random.standard_normal((rows, _K_PERIOD)), like.k) for rows in (_M_PERIOD, _N_PERIOD))
        self.copies = min(
            _MOST_COPIES, ceil_div(_ROTATED_BYTES, like.batches * like.n * like.b.shape[-1] * like.b.dtype.itemsize)
        )
        self._arrays: dict[str, DeviceArray] = {}
        a, b = self._add_operand("a", a / math.sqrt(like.k), 1), self._add_operand("b", b, self.copies)
        self.out = self._allocate((like.batches, like.m, like.n), like.out.dtype, has_aligned_rows(like.out))
        self._arrays["out"], bias = self.out, None
        if like.bias is not None:
            bias = random.standard_normal(_N_PERIOD).astype(like.bias.dtype)
            self._arrays["bias"] = self._uploaded(_tiled(bias, like.n))
        self._expected = reference.Expected(a, b.T, like.out.dtype, bias, like.activation, like.alpha)

    def problem(self, m: int) -> Problem:
        """The first `m` rows of the problem, on placeholders for these arrays."""
        like = self._like
        fields: dict[str, Any] = {}
        for name, array in self._arrays.items():
            if name in ("a", "b", "out"):
                shape = like.batches, like.n if name == "b" else m, array.shape[-1]
                array = replace(array, shape=shape[-like.a.ndim :], strides=array.strides[-like.a.ndim :])
            fields[name] = placeholder(array, ARRAYS.index(name))
        return replace(like, **fields)

    def addresses(self, copy: int) -> tuple[int, ...]:
        """Those of the problem's `ARRAYS`, with this copy of the weights."""
        addresses = [self._arrays[name].address if name in self._arrays else 0 for name in ARRAYS]
        addresses[B] += copy % self.copies * self._like.batches * self._arrays["b"].strides[0]
        return tuple(addresses)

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

    def _add_operand(self, name: str, values: np.ndarray, copies: int) -> np.ndarray:
        """Make an operand whose rows repeat `values`, and give those as rounded to its type."""
        like = getattr(self._like, name)
        if not self._like.formats:
            rounded = values.astype(like.dtype)
            self._arrays[name] = self._operand(like, rounded, copies)
            return rounded
        format_name = self._like.formats["ab".index(name)]
        block = quantize(values, format_name, tensor_scale=1.0 if FORMATS[format_name].scale != "ue8m0" else None)
        self._arrays[name] = self._operand(like, block.data, copies)
        own, whole = scale_layout(block.data.shape, format_name), scale_layout(like.shape, format_name)
        rows, columns = np.ogrid[: whole.rows, : whole.columns]
        scales = np.zeros(whole.nbytes, np.uint8)
        scales[whole.byte_of(rows, columns)] = block.scales.reshape(-1)[own.byte_of(rows % own.rows, columns)]
        stack = self._uploaded(scales.reshape(1, *whole.blocks, whole.BLOCK_BYTES))
        self._arrays[f"{name}_scales"] = cast(DeviceArray, repeated(stack, self._like.batches))
        return block.dequantize()

    def _operand(self, like: Array, block: np.ndarray, copies: int) -> DeviceArray:
        transposed = not self._like.formats and operand_access(like)[0] == "mn"
        block, shape = (block.T[:_K_PERIOD], like.mT.shape) if transposed else (block, like.shape)
        array = self._allocate(
            (copies * self._like.batches, *shape[-2:]), like.dtype, bool(self._like.formats or major_of(like))
        )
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

    def _uploaded(self, values: np.ndarray) -> DeviceArray:
        array = memory.empty(values.shape, values.dtype, self._stream)
        self._upload(array.address, values)
        return array

    def _upload(self, address: int, values: np.ndarray) -> None:
        driver.call("cuMemcpyHtoDAsync", address, values.ctypes.data, values.nbytes, self._stream)
        driver.call("cuStreamSynchronize", self._stream)

    def _repeat(self, address: int, filled: int, total: int) -> None:
        while filled < total:
            driver.call("cuMemcpyDtoDAsync", address + filled, address, min(filled, total - filled), self._stream)
            filled *= 2


def _tiled(block: np.ndarray, length: int) -> np.ndarray:
    return np.ascontiguousarray(block[..., np.arange(length) % block.shape[-1]])
