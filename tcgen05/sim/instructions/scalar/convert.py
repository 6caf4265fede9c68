"""`cvt`: between integers, floats, and pairs of narrow floats."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.scalar.floating import ROUNDINGS, clamp, format_of
from tcgen05.sim.instructions.scalar.integer import INTEGERS, dtype_of
from tcgen05.sim.lanes import STORAGE, Array, interleaved
from tcgen05.sim.numerics.formats import F32, FORMATS, Format, sum_to_odd
from tcgen05.sim.ptx.syntax import TYPE_BITS

_INTEGERS = (*INTEGERS, "s8", "u8")
_FLOATS = ("f32", "f64", "f16", "bf16", "tf32")
_PAIRS = ("f16x2", "bf16x2", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "e2m1x2", "ue8m0x2")
_TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}

Convert = Callable[[Array], Array]


@instruction("cvt")
def convert(decoder: Decoder) -> Execute:
    result, source = (decoder.need(*_INTEGERS, *_FLOATS, *_PAIRS) for _ in range(2))
    if result in _PAIRS or source in _PAIRS:
        return _convert_pairs(decoder, result, source)
    if source in _INTEGERS:
        function = (_between_integers if result in _INTEGERS else _integer_to_float)(decoder, result, source)
    else:
        function = (_float_to_integer if result in _INTEGERS else _between_floats)(decoder, result, source)

    # Either register may be wider than its type: the source is cut, and the result extended by its own sign.
    target, operand = decoder.operands(2)
    a, d = decoder.source(operand, source, wider=True), decoder.destination(target, result, wider=True)
    narrow, wide = STORAGE[TYPE_BITS[source]], STORAGE[decoder.symbols.bits[d]]
    return decoder.compute(lambda x: function(x.astype(narrow, copy=False)).astype(wide, copy=False), d, a)


def _between_integers(decoder: Decoder, result: str, source: str) -> Convert:
    wanted, given = dtype_of(result), dtype_of(source)
    if not decoder.take("sat"):
        return lambda a: a.view(given).astype(wanted)
    low, high = max(np.iinfo(wanted).min, np.iinfo(given).min), min(np.iinfo(wanted).max, np.iinfo(given).max)
    return lambda a: np.clip(a.view(given), low, high).astype(wanted)


def _integer_to_float(decoder: Decoder, result: str, source: str) -> Convert:
    format_, given, rounding = FORMATS[result], dtype_of(source), decoder.need(*ROUNDINGS)
    decoder.take("ftz")
    finish = _finisher(decoder, format_, rounding)
    if given.itemsize < 8:
        return lambda a: finish(a.view(given).astype(np.float64))

    def function(a: Array) -> Array:
        high, low = (a.view(given) >> 32).astype(np.float64) * 2.0**32, (a & 0xFFFFFFFF).astype(np.float64)
        if result != "f64":
            return finish(sum_to_odd(high, low, "rn"))
        nearest = high + low
        error = low - (nearest - high)
        wrong_way = {"rn": error != error, "rm": error < 0, "rp": error > 0, "rz": error * nearest < 0}[rounding]
        return finish(np.where(wrong_way, np.nextafter(nearest, error * np.inf), nearest))

    return function


def _float_to_integer(decoder: Decoder, result: str, source: str) -> Convert:
    round_, wanted = _TO_INTEGER[decoder.need(*_TO_INTEGER)], dtype_of(result)
    decode, limits = _decoder_of(FORMATS[source], bool(decoder.take("ftz"))), np.iinfo(wanted)
    decoder.take("sat")  # it always saturates
    on_nan = wanted.type(-(1 << limits.bits - 1) if limits.min else 1 << limits.bits - 1)
    on_nan = on_nan if source == "f64" or limits.bits == 64 else wanted.type(0)

    def function(a: Array) -> Array:
        values = round_(decode(a).astype(np.float64))
        whole = np.where(
            values >= float(limits.max), wanted.type(limits.max), np.maximum(values, limits.min).astype(wanted)
        )
        return np.where(np.isnan(values), on_nan, whole)

    return function


def _between_floats(decoder: Decoder, result: str, source: str) -> Convert:
    format_, flush, unit = FORMATS[result], bool(decoder.take("ftz")), "sat" in decoder.modifiers
    if (result, source) == ("f32", "bf16") and not flush and not decoder.modifiers:
        return lambda a: a.astype(np.uint32) << 16
    if result == "tf32" and decoder.take("rna"):
        return partial(_to_tf32_ties_away, finite=bool(decoder.take("satfinite")))
    decode, whole = _decoder_of(FORMATS[source], flush), _TO_INTEGER.get(decoder.take(*_TO_INTEGER))
    finish = _finisher(decoder, format_, decoder.take(*ROUNDINGS) or "rn")

    def function(a: Array) -> Array:
        codes = finish(whole(decode(a)) if whole else decode(a))
        if source == "f64" and result != "f64" and not unit:
            codes = np.where(np.isnan(a.view(np.float64)), _narrowed_nan(a, format_), codes)
        return F32.flush(codes) if flush and format_ is F32 else codes

    return function


def _narrowed_nan(a: Array, format_: Format) -> Array:
    """A float64 NaN keeps its sign and the top of its payload."""
    quiet = format_.nan >> (format_.mantissa - 1) << (format_.mantissa - 1)
    return (a >> 63 << (format_.bits - 1) | quiet | a << 12 >> (64 - format_.mantissa)).astype(format_.storage)


def _to_tf32_ties_away(a: Array, finite: bool) -> Array:
    """Hardware does this with integer arithmetic, which shows in what it makes of a NaN."""
    rounded = (a + np.isfinite(F32.decode(a)) * np.uint32(0x1000)) & 0xFFFFE000
    return rounded - ~np.isfinite(F32.decode(rounded)) * np.uint32(0x2000 * finite)


def _decoder_of(format_: Format, flush: bool) -> Convert:
    return (lambda codes: F32.decode(F32.flush(codes))) if flush and format_ is F32 else format_.decode


def _finisher(decoder: Decoder, format_: Format, rounding: str) -> Convert:
    """Values to codes, with the instruction's clamps."""
    unit, relu, finite = (bool(decoder.take(word)) for word in ("sat", "relu", "satfinite"))

    def finish(values: Array) -> Array:
        values = clamp(values, unit, relu)
        if format_.name == "ue8m0":
            return _to_exponent(values, rounding == "rp", finite)
        return format_.encode(values, rounding, finite)

    return finish


def _to_exponent(values: Array, upwards: bool, finite: bool) -> Array:
    """A ue8m0 is a float32's exponent field. The sign is ignored, and 0xFF is its NaN."""
    magnitude = np.abs(values).view(np.uint32)
    inexact = np.where(magnitude >> 23 == 0, magnitude > 1 << 22, magnitude & 0x7FFFFF != 0)
    code = np.minimum((magnitude >> 23) + (inexact & upwards), 0xFE if finite else 0xFF)
    return np.where(np.isnan(values), 0xFF, code).astype(np.uint8)


def _convert_pairs(decoder: Decoder, result: str, source: str) -> Execute:
    if result not in _PAIRS or source not in (*_PAIRS, "f32"):
        raise decoder.unsupported()
    finish = _finisher(decoder, format_of(result), decoder.need("rn", "rz", "rp"))
    half, given, given_half = TYPE_BITS[result] // 2, format_of(source), TYPE_BITS[source] // 2
    target, *operands = decoder.operands(3 if source == "f32" else 2)
    slots = [decoder.source(operand, source, wider=True) for operand in operands]
    d = decoder.destination(target, result, wider=True)
    storage = STORAGE[decoder.symbols.bits[d]]

    def pack(high: Array, low: Array) -> Array:
        codes = finish(given.decode(np.concatenate([high, low]).astype(given.storage, copy=False))).astype(storage)
        return codes[: len(high)] << half | codes[len(high) :]

    def pack_halves(high: Array, low: Array) -> Array:
        """The commonest form, quickly."""
        return finish(interleaved((low, high)).view(F32.dtype)).view(storage)

    if source == "f32":
        return decoder.compute(pack_halves if half == 16 and storage == np.uint32 else pack, d, *slots)
    field = (1 << given_half) - 1
    return decoder.compute(lambda a: pack(a >> given_half & field, a & field), d, *slots)


@instruction("cvt.pack")
def pack_integers(decoder: Decoder) -> Execute:
    decoder.need("sat")
    type_ = decoder.need(*(f"{sign}{bits}" for sign in "us" for bits in (16, 8, 4, 2)))
    bits = int(type_[1:])
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if type_[0] == "s" else (0, (1 << bits) - 1)
    types = [decoder.need("s32")] * 2 + ([] if bits == 16 else [decoder.need("b32")])

    def function(a: Array, b: Array, *rest: Array) -> Array:
        upper, lower = (np.clip(x.view(np.int32), low, high).view(np.uint32) & ((1 << bits) - 1) for x in (a, b))
        return upper << bits | lower | (rest[0] << 2 * bits if rest else 0)

    return decoder.elementwise(function, "b32", *types)
