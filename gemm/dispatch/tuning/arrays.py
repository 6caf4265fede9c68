"""A tuning trial's own arrays. They repeat a small random block, so a whole result is cheap to check."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from descriptors import element_type
from descriptors.integers import ceil_div
from gemm import reference
from gemm.problem import Problem
from gemm.problem.arrays import ARRAYS, OPERANDS
from gemm.problem.definition import format_of
from gemm.problem.formats import FORMATS, FP8_FORMATS
from gemm.problem.scales import scale_layout
from gemm.problem.views import ALIGNMENT, Array, has_aligned_rows, major_of, operand_access, placeholder, repeated
from gemm.scaled.quantization import quantize
from gemm.scaled.tensor import ScaledTensor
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
        self._depth = like.groups or like.batches
        weight_bytes = self._depth * like.n * like.b.shape[-1] * like.b.dtype.itemsize
        self.copies = min(_MOST_COPIES, ceil_div(_ROTATED_BYTES, weight_bytes))
        self._arrays: dict[str, DeviceArray] = {}
        gate = None if like.gate is None else self._add_operand("gate", b[::-1], self.copies * self._depth).T
        a = self._add_operand("a", a / math.sqrt(like.k), like.batches)
        b = self._add_operand("b", b, self.copies * self._depth)
        self.out = self._allocate((like.batches, like.m, like.n), like.out.dtype, has_aligned_rows(like.out))
        self._arrays["out"], bias, residual = self.out, None, None
        if like.bias is not None:
            bias = random.standard_normal(_N_PERIOD).astype(like.bias.dtype)
            self._arrays["bias"] = self._uploaded(_tiled(bias, like.n))
        if like.residual is not None:
            residual = random.standard_normal((_M_PERIOD, _N_PERIOD)).astype(like.residual.dtype)
            shape, aligned = self.out.shape, has_aligned_rows(like.residual)
            self._arrays["residual"] = self._repeating(residual, shape, aligned)
        if like.offsets is not None:
            self._arrays["offsets"] = self._uploaded(np.zeros(like.groups, np.int32))
        epilogue = bias, like.activation, like.alpha
        self._expected = reference.Expected(a, b.T, like.out.dtype, *epilogue, gate=gate, residual=residual)

    def problem(self, m: int) -> Problem:
        """The first `m` rows of the problem, on placeholders for these arrays. They go to any groups at random."""
        like = self._like
        fields: dict[str, Any] = {"gate_alpha": None}
        for name, array in self._arrays.items():
            if name in (*OPERANDS, "out", "residual"):
                stack = (self._depth, like.n) if name in OPERANDS[1:] else (like.batches, m)
                axes = getattr(like, name).ndim
                array = replace(array, shape=(*stack, array.shape[-1])[-axes:], strides=array.strides[-axes:])
            fields[name] = placeholder(array, ARRAYS.index(name))
        if like.groups:
            sizes = np.random.default_rng(0).multinomial(m, np.full(like.groups, 1 / like.groups))
            self._upload(self._arrays["offsets"].address, sizes.cumsum(dtype=np.int32))
        return replace(like, **fields)

    def addresses(self, copy: int) -> tuple[int, ...]:
        """Those of the problem's `ARRAYS`, with this copy of the weights."""
        addresses = dict.fromkeys(ARRAYS, 0) | {name: array.address for name, array in self._arrays.items()}
        for name in self._like.operands[1:]:
            addresses[name] += copy % self.copies * self._depth * self._arrays[name].strides[0]
        return tuple(addresses.values())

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

    def _add_operand(self, name: str, values: np.ndarray, matrices: int) -> np.ndarray:
        """Make an operand whose rows repeat `values`, and give those as rounded to its type."""
        like = getattr(self._like, name)
        if not self._like.formats:
            rounded = values.astype(like.dtype)
            self._arrays[name] = self._operand(like, rounded, matrices)
            return rounded
        format_name = format_of(self._like, name)
        if format_name in FORMATS:
            block, blocked = _with_block_scales(values, format_name, like.shape)
            scales = self._uploaded(blocked[None])
        else:
            block = _in_fp8(values, format_name)
            scales = self._filled(getattr(self._like, f"{name}_scales"), block.scales)
        self._arrays[name] = self._operand(like, block.data.view(np.uint8), matrices)
        self._arrays[f"{name}_scales"] = cast(DeviceArray, repeated(scales, like.shape[0]))
        return block.dequantize()

    def _operand(self, like: Array, block: np.ndarray, matrices: int) -> DeviceArray:
        transposed = not self._like.formats and operand_access(like)[0] == "mn"
        block, shape = (block.T[:_K_PERIOD], like.mT.shape) if transposed else (block, like.shape)
        array = self._repeating(block, (matrices, *shape[-2:]), bool(self._like.formats or major_of(like)))
        return array.mT if transposed else array

    def _filled(self, like: Array, scale: np.ndarray) -> DeviceArray:
        """One matrix of equal FP8 scales. It lies by rows or by columns as `like` does, since that affects the time."""
        if 0 < like.strides[-2] < like.strides[-1]:
            return self._repeating(scale.reshape(1, 1), (1, *like.mT.shape[-2:]), aligned=True).mT
        return self._uploaded(np.full((1, *like.shape[-2:]), scale))

    def _repeating(self, block: np.ndarray, shape: tuple[int, ...], aligned: bool) -> DeviceArray:
        """A stack in which every matrix repeats `block` both ways."""
        array = self._allocate(shape, block.dtype, aligned)
        matrix_bytes, row_bytes, size = array.strides
        first = _tiled(block[: shape[-2]], row_bytes // size)
        self._upload(array.address, first)
        self._repeat(array.address, first.nbytes, matrix_bytes)
        self._repeat(array.address, matrix_bytes, array.shape[0] * matrix_bytes)
        return array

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


def _with_block_scales(values: np.ndarray, name: str, shape: tuple[int, ...]) -> tuple[ScaledTensor, np.ndarray]:
    """`values` in that format, and the blocked scales of a matrix of `shape` whose rows repeat them."""
    block = quantize(values, name, tensor_scale=1.0 if FORMATS[name].scale != "ue8m0" else None)
    own, whole = scale_layout(block.data.shape, name), scale_layout(shape, name)
    rows, columns = np.ogrid[: whole.rows, : whole.columns]
    scales = np.zeros(whole.nbytes, np.uint8)
    scales[whole.byte_of(rows, columns)] = block.scales.reshape(-1)[own.byte_of(rows % own.rows, columns)]
    return block, scales.reshape(*whole.blocks, whole.BLOCK_BYTES)


def _in_fp8(values: np.ndarray, name: str) -> ScaledTensor:
    """`values` with one scale. The elements are small integers, which even Hopper sums exactly."""
    scale = np.array(values.std() / 2, np.float32)
    elements = np.clip(np.rint(values / scale), -7, 7).astype(element_type(FP8_FORMATS[name].element).numpy)
    return ScaledTensor(elements, scale, "fp8_tensor")


def _tiled(block: np.ndarray, length: int) -> np.ndarray:
    return np.ascontiguousarray(block[..., np.arange(length) % block.shape[-1]])
