"""Quantises on any GPU, to the bits that `gemm.scaled.rounding` gives. A lane has eight neighbours in a row."""

import cutlass
import ml_dtypes
from cutlass import Float32, Uint16, Uint32, cute

from descriptors.integers import ceil_div
from gemm.kernels.configs.base import VECTOR
from gemm.kernels.helpers.narrowing import (
    BIAS,
    INFINITY,
    MANTISSA_BITS,
    at_most,
    cast,
    largest_among,
    largest_finite,
    limits,
    load_vector,
    magnitude,
    power_of_two,
    round_to,
    select,
)
from gemm.kernels.helpers.repack import Matrices, address_of, cells
from gemm.problem.formats import FORMATS, NAN_SCALES, Format
from tcgen05.ptx import At, Global, Out, Variable, emit, memory, threads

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
        values = load_vector(dtype, source, batch, row, vector)
        scale, codes = _quantize_block(form, values, tensor_scale)
        place, column = address_of(scales, batch, row, vector // lanes, blocked=True), vector // lanes
        emit("st.global.u8", At(place), Uint16(scale), when=(vector % lanes == 0) & (column < scales.columns))
        _store_packed(form.bits, packed, batch, row, vector, codes)


@cute.kernel
def largest_magnitudes(dtype: cutlass.Constexpr[str], source: Matrices, batches: Uint32, out: Global[Uint32]) -> None:
    """Each warp of a grid that lies along y writes the largest finite magnitude that it saw."""
    largest = Variable(Uint32(0))
    for batch, row, vector in cells(batches, source.rows, ceil_div(source.columns, VECTOR)):
        largest.value = largest_finite(largest.value, load_vector(dtype, source, batch, row, vector))
    warp = (threads.block_index(1) * threads.thread_count() + threads.thread_index()) // 32
    place = memory.global_address(out) + cutlass.Uint64(warp * 4)
    memory.store_global(place, [largest_among(largest.value, 32)], when=threads.lane_index() == 0)


def _quantize_block(form: Format, values: list[Float32], tensor_scale: Float32) -> tuple[Uint32, list[Uint32]]:
    """The code of the scale that neighbouring lanes share, and of this lane's elements."""
    own = Uint32(0)
    for value in values:
        own = cutlass.max(own, magnitude(value))  # as integers, NaNs are the largest of all
    largest = largest_among(own, form.block // VECTOR)
    needed = cast(Float32, largest) / float(limits(form.element).max)
    magnitudes = [cast(Float32, magnitude(value)) for value in values]
    if form.scale == "ue8m0":
        scale = (cast(Uint32, needed) + (2**MANTISSA_BITS - 1)) >> MANTISSA_BITS  # rounds up, so nothing clips
        scale = select(needed > 2.0**-BIAS, scale, 0)  # the least scale is below float32's normal numbers
        factor = power_of_two(2 * BIAS - scale)
        scaled = [at_most(value, form.largest_input) * factor for value in magnitudes]
        usable = largest < INFINITY
    else:
        scale, rounded = round_to(form.scale, at_most(needed / tensor_scale, _largest_scale(form, tensor_scale)))
        divisor = rounded * tensor_scale
        scaled = [value / divisor for value in magnitudes]
        usable = (largest < INFINITY) & (divisor > 0)
    signs = [cast(Uint32, value) >> 31 << (form.bits - 1) for value in values]
    codes = [select(usable, round_to(form.element, x)[0] | sign, 0) for x, sign in zip(scaled, signs, strict=True)]
    return select(largest < INFINITY, scale, NAN_SCALES[form.scale]), codes


def _largest_scale(form: Format, tensor_scale: Float32) -> Float32:
    """The largest scale under which every element still stands for a finite float32."""
    room = Float32(_FLOAT32_MAX / float(limits(form.element).max))
    spare_bits = MANTISSA_BITS - limits(form.scale).nmant
    quotient = emit("div.rz.f32", Out(Float32), room, tensor_scale, pure=True)
    return cast(Float32, cast(Uint32, quotient) >> spare_bits << spare_bits)


def _store_packed(bits: int, packed: Matrices, batch: Uint32, row: Uint32, vector: Uint32, codes: list[Uint32]) -> None:
    """Eight elements take `bits` bytes, the first in the lowest bits."""
    joined = sum((cutlass.Uint64(code) << bits * i for i, code in enumerate(codes)), cutlass.Uint64(0))
    place = address_of(packed, batch, row, vector * bits)
    exists = (row < packed.rows) & (vector * bits < packed.columns)
    for byte in range(0, bits, 2):
        memory.store_global(place + byte, [Uint16(joined >> 8 * byte)], when=exists)
