"""The arithmetic of one MMA instruction.

A tensor core does not round each product. It aligns a group of products and the accumulator to their largest
exponent, cuts each to a fixed number of fractional bits, adds them exactly and truncates the sum. The widths below are
those that Khattak and Mikaitis, and microsoft/MMA-Sim, measured.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from tcgen05.sim.lanes import Array
from tcgen05.sim.numerics.formats import F32, FORMATS, Format, unpack_fields

Numerics = Literal["fast", "hardware"]

_ZERO_EXPONENT = -4096  # low enough that a zero never sets the alignment
_FP4_GROUP = 16
_STRIP_ROWS = 16
_MAX_PENDING = 32
_TERMS_IN_INT32 = 16


class Adder(NamedTuple):
    """How one tensor core sums."""

    group_bytes: int  # of K, summed in one step
    fraction_bits: int
    headroom: int  # how far below the result's smallest normal exponent the alignment can sink
    result_bits: int = 23  # of a float32 result's mantissa


AMPERE = Adder(group_bytes=16, fraction_bits=24, headroom=6)
ADA_FP8 = Adder(group_bytes=16, fraction_bits=13, headroom=6, result_bits=13)
HOPPER = Adder(group_bytes=32, fraction_bits=25, headroom=7)  # Blackwell's too
HOPPER_FP8 = Adder(group_bytes=32, fraction_bits=13, headroom=7, result_bits=13)
BLACKWELL_FP4 = Adder(group_bytes=32, fraction_bits=35, headroom=13)


class Mma(NamedTuple):
    """D = A B^T + C for one instruction's types. Operands are (rows, K) values; C and D are bit patterns."""

    a: str
    b: str
    d: str
    adder: Adder = HOPPER
    scale: str | None = None
    saturate: bool = False
    sparse: bool = False

    def __call__(
        self, numerics: Numerics, a: Array, b: Array, c: Array | None, scales: tuple[Array, Array] | None = None
    ) -> Array:
        if self.d == "s32":
            total = _product(a.astype(np.float64), b.astype(np.float64)).astype(np.int64)
            total += 0 if c is None else c.view(np.int32)
            return (np.clip(total, -(2**31), 2**31 - 1) if self.saturate else total).astype(np.uint32)
        result = FORMATS[self.d]
        addend = None if c is None else result.decode(c)
        if numerics == "hardware":
            return result.encode(self._as_hardware(a, b, addend, scales))
        if scales:  # their product can leave float32's range
            a, b = (
                x * np.repeat(s.astype(np.float64), x.shape[1] // s.shape[1], 1)
                for x, s in zip((a, b), scales, strict=True)
            )
        product = _product(a, b)
        if addend is not None:
            product += addend
        return product.view(np.uint32) if result is F32 and not scales else result.encode(product)

    def adds_in_place(self, numerics: Numerics) -> bool:
        """Whether `Sums.add` does all that a call would."""
        return numerics == "fast" and self.d == "f32" and not self.scale

    def _as_hardware(self, a: Array, b: Array, c: Array | None, scales: tuple[Array, Array] | None) -> Array:
        total = np.zeros((len(a), len(b)), np.float32) if c is None else c
        a_exponents, b_exponents = exponents(a, FORMATS[self.a]), exponents(b, FORMATS[self.b])
        a, b = a.astype(np.float64), b.astype(np.float64)
        if scales and self.scale:
            blocks = [np.repeat(scale, a.shape[1] // scale.shape[1], 1) for scale in scales]
            if self.adder is BLACKWELL_FP4:
                return self._fp4_step(a, b, blocks, total)
            a, b = a * blocks[0], b * blocks[1]
            a_exponents = a_exponents + exponents(blocks[0], FORMATS[self.scale])
            b_exponents = b_exponents + exponents(blocks[1], FORMATS[self.scale])
        step = self.adder.group_bytes * 8 // max(FORMATS[self.a].bits, 8) * (2 if self.sparse else 1)
        for start in range(0, a.shape[1], step):
            part = slice(start, start + step)
            total = self._step(a[:, part], a_exponents[:, part], b[:, part], b_exponents[:, part], total)
        return total

    def _step(self, a: Array, a_exponents: Array, b: Array, b_exponents: Array, c: Array) -> Array:
        largest = exponents(c, FORMATS[self.d])
        for a_column, b_column in zip(a_exponents.T.copy(), b_exponents.T.copy(), strict=True):
            np.maximum(largest, a_column[:, None] + b_column, out=largest)
        scale = self._scale_for(largest)
        total = np.trunc(c * scale)
        # Single precision is twice as fast, and exact unless a product or its scale could leave its range.
        narrow = _is_moderate(a) and _is_moderate(b)
        # Where the scale is beyond float32, every moderate product is zero.
        factor = np.minimum(scale, 2.0**127).astype(np.float32) if narrow else scale
        for start in range(0, a.shape[1], _TERMS_IN_INT32):
            x, y = (np.array(operand.T[start : start + _TERMS_IN_INT32], factor.dtype, order="C") for operand in (a, b))
            total += _sum_truncated(x, y, factor)
        return self._finish(total / scale)

    def _fp4_step(self, a: Array, b: Array, blocks: list[Array], c: Array) -> Array:
        """Each 16 products are summed exactly and scaled; then the sums are aligned by their scales' exponents."""
        terms, largest = [c], exponents(c, F32)
        for start in range(0, a.shape[1], _FP4_GROUP):
            x, y = a[:, start : start + _FP4_GROUP], b[:, start : start + _FP4_GROUP]
            x_scale, y_scale = (block[:, start] for block in blocks)
            terms.append(_product(x, y) * x_scale[:, None] * y_scale)
            scale_format = FORMATS[self.scale or "ue8m0"]
            exponent = exponents(x_scale, scale_format)[:, None] + exponents(y_scale, scale_format)
            largest = np.where(_product(np.abs(x), np.abs(y)) > 0, np.maximum(largest, exponent), largest)
        scale = self._scale_for(largest)
        return self._finish(sum(np.trunc(term * scale) for term in terms) / scale)

    def _scale_for(self, largest: Array) -> Array:
        """The power of two that puts the last bit kept in the units' place."""
        floor = FORMATS[self.d].min_exponent - self.adder.headroom
        exponent = self.adder.fraction_bits - np.maximum(largest, floor).astype(np.int64)
        return ((exponent + 1023) << 52).view(np.float64)

    def _finish(self, total: Array) -> Array:
        if self.d == "f16":
            return total.astype(np.float16).astype(np.float32) + 0.0
        kept = (total.view(np.int64) & -1 << (52 - self.adder.result_bits)).view(np.float64)
        tiny = np.abs(kept) < 2.0**F32.min_exponent
        if np.count_nonzero(tiny):
            quantum = 2.0 ** (F32.min_exponent - self.adder.result_bits)
            kept = np.where(tiny, np.trunc(kept / quantum) * quantum + 0.0, kept)  # a zero result is always +0
        return kept.astype(np.float32)


class Sums:
    """The bit patterns of a float32 accumulator, with products that have yet to be added to them, in order.

    Done together, they find the sums in the cache.
    """

    def __init__(self, bits: Array) -> None:
        self._bits = bits
        self._pending: list[tuple[Array, Array]] = []

    def add(self, a: Array, b: Array) -> None:
        """`sums += a @ b.T`, on arrays that nothing will change."""
        self._pending.append((a, b))
        if len(self._pending) == _MAX_PENDING:
            self.settled()

    def settled(self) -> Array:
        if self._pending:
            sums = np.ascontiguousarray(self._bits).view(F32.dtype)
            for a, b in self._pending:
                sums += _product(a, b)
            self._bits[:] = sums.view(self._bits.dtype)
            self._pending.clear()
        return self._bits


def _is_moderate(values: Array) -> bool:
    magnitudes = np.abs(values)
    return bool(((magnitudes < 2.0**45) & ((magnitudes > 2.0**-45) | (values == 0))).all())


def _sum_truncated(a_columns: Array, b_columns: Array, scale: Array) -> Array:
    """The sum of the scaled outer products, each cut to an integer. Float32 terms are finite and below 2**27."""
    term, finite = np.empty_like(scale), scale.dtype == np.float32
    total: Array = np.zeros(scale.shape, np.int32 if finite else np.float64)
    for a_column, b_column in zip(a_columns, b_columns, strict=True):
        np.einsum("i,j->ij", a_column, b_column, out=term)
        term *= scale
        total += term.astype(np.int32) if finite else np.trunc(term)
    return total


def _product(a: Array, b: Array) -> Array:
    """`a @ b.T` in strips so small that BLAS uses one thread: its others would only spin, and slow everything.

    Some BLAS kernels sum in an order that depends on an element's place, so other strips would give other last bits.
    """
    if len(a) <= _STRIP_ROWS:
        return a @ b.T
    return (a.reshape(-1, _STRIP_ROWS, a.shape[1]) @ np.ascontiguousarray(b.T)).reshape(len(a), -1)


def exponents(values: Array, format_: Format) -> Array:
    """The exponents of float32 values as the format stores them, so that all subnormals share one."""
    stored = np.maximum((values.view(np.int32) >> 23 & 0xFF).astype(np.int16) - 127, format_.min_exponent)
    stored[values == 0] = _ZERO_EXPONENT
    return stored


def decode_elements(data: Array, type_: str, container_bits: int | None = None) -> Array:
    """Rows of bytes to rows of values. In a byte of its own, a 4-bit code lies in bits 2-5 and a 6-bit one in 0-5."""
    if type_ in ("s8", "u8"):
        return data.view(np.int8) if type_ == "s8" else data
    if type_ in ("s4", "u4"):
        codes = unpack_fields(data, 4).view(np.int8)
        return (codes ^ 8) - 8 if type_ == "s4" else codes
    format_ = FORMATS[type_]
    if container_bits == 8 and format_.bits < 8:
        return format_.decode(data >> (6 - format_.bits))
    return format_.decode(unpack_fields(data, format_.bits))
