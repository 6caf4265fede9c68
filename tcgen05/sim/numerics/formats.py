"""Floating-point formats: codes to values and back, in every rounding mode."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from descriptors import element_type
from tcgen05.sim.lanes import STORAGE, Array

_ROUNDERS: dict[str, Callable[[Array], Array]] = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    mantissa: int
    min_exponent: int  # of a normal number
    largest: float
    dtype: np.dtype[Any]

    @cached_property
    def storage(self) -> np.dtype[Any]:
        return STORAGE[max(self.bits, 8)]

    @cached_property
    def sign(self) -> int:
        return 1 << (self.bits - 1)

    @cached_property
    def nan(self) -> int:
        """The one NaN that arithmetic gives. A format without NaNs gives its largest number, which has this code."""
        return 0x7FFFE000 if self.name == "tf32" else 0xFFF8 << 48 if self.name == "f64" else self.sign - 1

    @cached_property
    def _table(self) -> Array:
        codes = np.arange(1 << 8 * self.storage.itemsize, dtype=self.storage) & ((1 << self.bits) - 1)
        with np.errstate(invalid="ignore"):
            return (codes & 0x7F if self.name == "ue4m3" else codes).view(self.dtype).astype(np.float32)

    def decode(self, codes: Array) -> Array:
        """Exact values, as float32 unless the format is f64. A tf32's extra bits are ignored, as tensor cores do."""
        if self.name == "bf16":  # quicker than its table, which does not stay in the cache
            return (codes.astype(np.uint32) << 16).view(F32.dtype)
        if self.bits <= 16:
            return self._table.take(codes, mode="wrap")  # the quickest mode
        return (codes & 0xFFFFE000 if self.name == "tf32" else codes).view(self.dtype)

    def encode(self, values: Array, rounding: str = "rn", saturate: bool = False) -> Array:
        """Round float32 or float64 values once. With `saturate`, what would be infinite is the largest number."""
        if saturate:
            values = np.clip(values, -self.largest, self.largest)
        # Some versions of ml_dtypes convert float64 by way of float32, which would round twice.
        direct = self.name in ("f64", "f32", "f16") or (values.dtype == np.float32 and self.name != "tf32")
        if rounding != "rn" or not direct:
            values = self.round(values.astype(np.float64), rounding)
        codes = values.astype(self.dtype, copy=False).view(self.storage)
        nans = np.isnan(values)
        if self.name != "f64" and 1 in nans.tobytes():
            return np.where(nans, self.storage.type(self.nan), codes)
        return codes

    def round(self, values: Array, rounding: str) -> Array:
        """The float64 values, rounded to ones that this format holds."""
        quantum = np.maximum(np.frexp(values)[1] - 1, self.min_exponent) - self.mantissa
        rounded = np.ldexp(_ROUNDERS[rounding](np.ldexp(values, -quantum)), quantum)
        ceiling = self.largest if rounding in ("rz", "rm") else np.inf
        floor = -self.largest if rounding in ("rz", "rp") else -np.inf
        limited = np.where(rounded > self.largest, ceiling, np.where(rounded < -self.largest, floor, rounded))
        return np.where(np.isinf(values), values, limited)

    def flush(self, codes: Array) -> Array:
        """`.ftz`: subnormals become zeros of the same sign."""
        tiny = codes & (self.sign - (1 << self.mantissa)) == 0
        return np.where(tiny, codes & self.sign, codes) if 1 in tiny.tobytes() else codes


def _format(name: str) -> Format:
    element = element_type(name)
    info = ml_dtypes.finfo(element.numpy)
    if name == "tf32":
        return Format(name, 32, 10, info.minexp, (2 - 2**-10) * 2.0**127, element.numpy)
    return Format(name, element.bits, info.nmant, info.minexp, float(info.max), element.numpy)


FORMATS = {
    name: _format(name)
    for name in ("f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "ue8m0", "ue4m3")
}
F32 = FORMATS["f32"]


def sum_to_odd(first: Array, second: Array, rounding: str) -> Array:
    """A float64 sum whose last bit is set if it is inexact, so that rounding it again to a narrower format is right."""
    total = first + second
    part = total - first
    error = (first - (total - part)) + (second - part)
    if np.count_nonzero(error):
        nudge = (total.view(np.int64) & 1 == 0) & (np.abs(error) > 0)
        total = np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)
    if rounding == "rm":  # an exact cancellation is -0 only when rounding down
        total = np.where(total == 0, -(-first - second), total)
    return total


def unpack_fields(data: Array, bits: int) -> Array:
    """Bytes to the `bits`-wide codes packed along their last axis, lowest first."""
    if bits >= 8:
        return data.view(STORAGE[bits])
    if bits == 4:
        return np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], -1)
    fields = np.unpackbits(data, axis=-1, bitorder="little").reshape(*data.shape[:-1], -1, bits)
    return np.packbits(fields, axis=-1, bitorder="little")[..., 0]
