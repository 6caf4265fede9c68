"""Quantises on any GPU, to the bits that `gemm.scaled.rounding` gives. A lane has eight neighbours in a row."""

import math
from typing import Any

import cutlass
import ml_dtypes
from cutlass import Float32, Uint16, Uint32, cute

from descriptors import element_type
from descriptors.integers import ceil_div
from gemm.kernels.configs.base import VECTOR
from gemm.kernels.helpers.repack import Matrices, address_of, cells
from gemm.kernels.parts.output import TYPES
from gemm.problem.formats import FORMATS, NAN_SCALES, Format
from tcgen05.ptx import At, Global, Out, Variable, emit, memory, threads

_MANTISSA_BITS, _BIAS, _INFINITY = 23, 127, 0x7F800000  # of fp32
_FLOAT32_MAX = float(ml_dtypes.finfo("float32").max)


@cute.kernel
def quantize(
    dtype: cutlass.Constexpr[str],
    name: cutlass.Constexpr[str],
    source: Matrices,
    packed: Matrices,
    scales: Matrices,
    batches: Uint32,
    tensor_scale: Float32,
) -> None:
    """`scales` is blocked, and its extents include the padding, which gets the scale of a block of zeros."""
    form = FORMATS[name]
    lanes = form.block // VECTOR
    for batch, row, vector in cells(batches, scales.rows, scales.columns * lanes):
        values = _load(dtype, source, batch, row, vector)
        scale, codes = _quantize_block(form, values, tensor_scale)
        place, column = address_of(scales, batch, row, vector // lanes, blocked=True), vector // lanes
        emit("st.global.u8", At(place), Uint16(scale), when=(vector % lanes == 0) & (column < scales.columns))
        _store_packed(form.bits, packed, batch, row, vector, codes)


@cute.kernel
def largest_magnitudes(dtype: cutlass.Constexpr[str], source: Matrices, batches: Uint32, out: Global[Uint32]) -> None:
    """Each warp of a grid that lies along y writes the largest finite magnitude that it saw."""
    largest = Variable(Uint32(0))
    for batch, row, vector in cells(batches, source.rows, ceil_div(source.columns, VECTOR)):
        largest.value = _largest_finite(largest.value, _load(dtype, source, batch, row, vector))
    warp = (threads.block_index(1) * threads.thread_count() + threads.thread_index()) // 32
    place = memory.global_address(out) + cutlass.Uint64(warp * 4)
    memory.store_global(place, [_largest_among(largest.value, 32)], when=threads.lane_index() == 0)


def _quantize_block(form: Format, values: list[Float32], tensor_scale: Float32) -> tuple[Uint32, list[Uint32]]:
    """The code of the scale that neighbouring lanes share, and of this lane's elements."""
    own = Uint32(0)
    for value in values:
        own = cutlass.max(own, _magnitude(value))  # as integers, NaNs are the largest of all
    largest = _largest_among(own, form.block // VECTOR)
    needed = _cast(Float32, largest) / float(_limits(form.element).max)
    magnitudes = [_cast(Float32, _magnitude(value)) for value in values]
    if form.scale == "ue8m0":
        scale = (_cast(Uint32, needed) + (2**_MANTISSA_BITS - 1)) >> _MANTISSA_BITS  # rounds up, so nothing clips
        scale = _select(needed > 2.0**-_BIAS, scale, 0)  # the least scale is below float32's normal numbers
        factor = _power_of_two(2 * _BIAS - scale)
        scaled = [_at_most(value, form.largest_input) * factor for value in magnitudes]
        usable = largest < _INFINITY
    else:
        scale, rounded = _round(form.scale, _at_most(needed / tensor_scale, _largest_scale(form, tensor_scale)))
        divisor = rounded * tensor_scale
        scaled = [value / divisor for value in magnitudes]
        usable = (largest < _INFINITY) & (divisor > 0)
    signs = [_cast(Uint32, value) >> 31 << (form.bits - 1) for value in values]
    codes = [_select(usable, _round(form.element, x)[0] | sign, 0) for x, sign in zip(scaled, signs, strict=True)]
    return _select(largest < _INFINITY, scale, NAN_SCALES[form.scale]), codes


def _largest_scale(form: Format, tensor_scale: Float32) -> Float32:
    """The largest scale under which every element still stands for a finite float32."""
    room = Float32(_FLOAT32_MAX / float(_limits(form.element).max))
    spare_bits = _MANTISSA_BITS - _limits(form.scale).nmant
    quotient = emit("div.rz.f32", Out(Float32), room, tensor_scale, pure=True)
    return _cast(Float32, _cast(Uint32, quotient) >> spare_bits << spare_bits)


def _round(dtype: str, magnitude: Float32) -> tuple[Uint32, Float32]:
    """The code and the value of the nearest `dtype`, ties to even, saturating. Only SM100 on has a `cvt` for all."""
    limits = _limits(dtype)
    magnitude = _at_most(magnitude, float(limits.max))
    least = _BIAS + round(math.log2(limits.smallest_normal))
    exponent = cutlass.max(_cast(Uint32, magnitude) >> _MANTISSA_BITS, Uint32(least))
    in_last_places = magnitude * _power_of_two(2 * _BIAS + limits.nmant - exponent)
    units = emit("cvt.rni.u32.f32", Out(Uint32), in_last_places, pure=True)
    return ((exponent - least) << limits.nmant) + units, Float32(units) * _power_of_two(exponent - limits.nmant)


def _load(dtype: str, source: Matrices, batch: Uint32, row: Uint32, vector: Uint32) -> list[Float32]:
    columns = [vector * VECTOR + i for i in range(VECTOR)]
    places = [(address_of(source, batch, row, at), (row < source.rows) & (at < source.columns)) for at in columns]
    return [Float32(memory.load_global(place, TYPES[dtype], when=exists)[0]) for place, exists in places]


def _store_packed(bits: int, packed: Matrices, batch: Uint32, row: Uint32, vector: Uint32, codes: list[Uint32]) -> None:
    """Eight elements take `bits` bytes, the first in the lowest bits."""
    joined = sum((cutlass.Uint64(code) << bits * i for i, code in enumerate(codes)), cutlass.Uint64(0))
    place = address_of(packed, batch, row, vector * bits)
    exists = (row < packed.rows) & (vector * bits < packed.columns)
    for byte in range(0, bits, 2):
        memory.store_global(place + byte, [Uint16(joined >> 8 * byte)], when=exists)


def _largest_finite(largest: Uint32, values: list[Float32]) -> Uint32:
    for magnitude in map(_magnitude, values):
        largest = cutlass.max(largest, _select(magnitude < _INFINITY, magnitude, 0))
    return largest


def _largest_among(value: Uint32, lanes: int) -> Uint32:
    for distance in (1, 2, 4, 8, 16)[: lanes.bit_length() - 1]:
        value = cutlass.max(value, threads.shuffle(value, threads.lane_index() ^ distance))
    return value


def _limits(dtype: str) -> Any:
    return ml_dtypes.finfo(element_type(dtype).numpy)


def _at_most(value: Float32, limit: Any) -> Float32:
    return emit("min.f32", Out(Float32), value, Float32(limit), pure=True)


def _magnitude(value: Float32) -> Uint32:
    return _cast(Uint32, value) & 0x7FFFFFFF


def _power_of_two(biased_exponent: Uint32) -> Float32:
    return _cast(Float32, biased_exponent << _MANTISSA_BITS)


def _cast(kind: Any, value: Any) -> Any:
    return emit("mov.b32", Out(kind), value, pure=True)


def _select(condition: Any, value: Uint32, otherwise: int) -> Uint32:
    return Uint32(cutlass.select_(condition, Uint32(value), Uint32(otherwise)))
