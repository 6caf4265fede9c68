"""What the kernels that quantise share: loading a vector, finding the largest magnitude, and rounding."""

import math
from typing import Any

import cutlass
import ml_dtypes
from cutlass import Float32, Uint32

from descriptors import element_type
from gemm.kernels.configs.base import VECTOR
from gemm.kernels.helpers.repack import Matrices, address_of
from gemm.kernels.parts.output import TYPES
from tcgen05.ptx import Out, Variable, convert, emit, memory, only_if, threads

MANTISSA_BITS, BIAS, INFINITY = 23, 127, 0x7F800000  # of fp32


def round_to(dtype: str, size: Float32) -> tuple[Uint32, Float32]:
    """The code and the value of the nearest `dtype`, ties to even, saturating. Only SM100 on has a `cvt` for all."""
    form = limits(dtype)
    size = at_most(size, float(form.max))
    least = BIAS + round(math.log2(form.smallest_normal))
    exponent = cutlass.max(cast(Uint32, size) >> MANTISSA_BITS, Uint32(least))
    in_last_places = size * power_of_two(2 * BIAS + form.nmant - exponent)
    units = emit("cvt.rni.u32.f32", Out(Uint32), in_last_places, pure=True)
    return ((exponent - least) << form.nmant) + units, Float32(units) * power_of_two(exponent - form.nmant)


def load_vector(dtype: str, source: Matrices, batch: Uint32, row: Uint32, vector: Uint32) -> list[Float32]:
    """Eight neighbours in a row, with zeros beyond its end. They come 16 bytes at a time where they can."""
    first, size, exists = vector * VECTOR, TYPES[dtype].width // 8, row < source.rows
    start = address_of(source, batch, row, first)
    is_whole = exists & (first + VECTOR <= source.columns) & (source.column_stride == size) & (Uint32(start) % 16 == 0)
    words = [
        word for at in range(0, VECTOR * size, 16) for word in memory.load_global(start + at, Uint32, 4, when=is_whole)
    ]
    values = [Variable(value) for value in convert.unpack(dtype, words)]
    with only_if(exists & ~is_whole):
        for i, value in enumerate(values):
            place = address_of(source, batch, row, first + i)
            value.value = Float32(memory.load_global(place, TYPES[dtype], when=first + i < source.columns)[0])
    return [value.value for value in values]


def largest_finite(largest: Uint32, values: list[Float32]) -> Uint32:
    for size in map(magnitude, values):
        largest = cutlass.max(largest, select(size < INFINITY, size, 0))
    return largest


def largest_among(value: Uint32, lanes: int) -> Uint32:
    for distance in (1, 2, 4, 8, 16)[: lanes.bit_length() - 1]:
        value = cutlass.max(value, threads.shuffle(value, threads.lane_index() ^ distance))
    return value


def limits(dtype: str) -> Any:
    return ml_dtypes.finfo(element_type(dtype).numpy)


def at_most(value: Float32, limit: Any) -> Float32:
    return emit("min.f32", Out(Float32), value, Float32(limit), pure=True)


def magnitude(value: Float32) -> Uint32:
    return cast(Uint32, value) & 0x7FFFFFFF


def power_of_two(biased_exponent: Uint32) -> Float32:
    return cast(Float32, biased_exponent << MANTISSA_BITS)


def cast(kind: Any, value: Any) -> Any:
    return emit("mov.b32", Out(kind), value, pure=True)


def select(condition: Any, value: Uint32, otherwise: Any) -> Uint32:
    return Uint32(cutlass.select_(condition, Uint32(value), Uint32(otherwise)))
