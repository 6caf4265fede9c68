"""Quantises to FP8 with float32 scales on any GPU, to the bits that `gemm.scaled.fp8` gives.

Half a warp has a block of 1 x 128 in its registers. A CTA takes any larger block, and reads it twice.
"""

from collections.abc import Iterator

import cutlass
from cutlass import Float32, Uint16, Uint32, Uint64, cute

from descriptors.integers import ceil_div
from gemm.kernels.configs.base import VECTOR
from gemm.kernels.helpers import narrowing
from gemm.kernels.helpers.narrowing import INFINITY, MANTISSA_BITS, cast, magnitude, select
from gemm.kernels.helpers.repack import Matrices, address_of, cells
from gemm.problem.formats import FP8_BLOCK, FP8_FORMATS, NAN_FP8, SMALL_SCALE, Fp8Format
from tcgen05.ptx import At, Global, Variable, emit, loop, memory, only_if, threads

_LANES = FP8_BLOCK // VECTOR  # that hold 128 neighbours


@cute.kernel
def quantize_fp8(
    dtype: cutlass.Constexpr[str],
    name: cutlass.Constexpr[str],
    source: Matrices,
    codes: Matrices,
    scales: Matrices,
    batches: Uint32,
    maxima: Global[Uint32],
    count: Uint32,
) -> None:
    """A tensor's one scale follows from the `count` partial `maxima` that an earlier kernel found."""
    form = FP8_FORMATS[name]
    if cutlass.const_expr(form.in_strips):
        _by_half_warps(dtype, form, source, codes, scales, batches)
    else:
        _by_ctas(dtype, form, source, codes, scales, batches, None if form.rows else _largest_of_all(maxima, count))


def _by_half_warps(
    dtype: str, form: Fp8Format, source: Matrices, codes: Matrices, scales: Matrices, batches: Uint32
) -> None:
    for batch, row, vector in cells(batches, source.rows, ceil_div(source.columns, VECTOR)):
        values = narrowing.load_vector(dtype, source, batch, row, vector)
        scale = _scale_for(form, narrowing.largest_among(narrowing.largest_finite(Uint32(0), values), _LANES))
        is_first = (vector % _LANES == 0) & (vector // _LANES < scales.columns)
        memory.store_global(address_of(scales, batch, row, vector // _LANES), [scale], when=is_first)
        _store(form, codes, batch, row, vector, values, scale)


def _by_ctas(
    dtype: str,
    form: Fp8Format,
    source: Matrices,
    codes: Matrices,
    scales: Matrices,
    batches: Uint32,
    tensor_largest: Uint32 | None,
) -> None:
    """With a `tensor_largest`, each row is taken as a block that has it."""
    for batch, down, across in _own_blocks(batches, ceil_div(source.rows, form.scale_rows), scales.columns):
        largest = Variable(Uint32(0) if tensor_largest is None else tensor_largest)
        if tensor_largest is None:
            for row, vector in _own_vectors(form, source, down, across):
                values = narrowing.load_vector(dtype, source, batch, row, vector)
                largest.value = narrowing.largest_finite(largest.value, values)
            largest.value = _largest_in_cta(largest.value)
        scale = _scale_for(form, largest.value)
        is_first = (threads.thread_index() == 0) & (batch < (batches if form.rows else 1)) & (down < scales.rows)
        memory.store_global(address_of(scales, batch, down, across), [scale], when=is_first)
        for row, vector in _own_vectors(form, source, down, across):
            _store(form, codes, batch, row, vector, narrowing.load_vector(dtype, source, batch, row, vector), scale)


def _own_blocks(batches: Uint32, down: Uint32, across: Uint32) -> Iterator[tuple[Uint32, Uint32, Uint32]]:
    for batch in loop(threads.block_index(2), batches, threads.block_count(2)):
        for row in loop(threads.block_index(1), down, threads.block_count(1)):
            for column in loop(threads.block_index(0), across, threads.block_count(0)):
                yield batch, row, column


def _own_vectors(form: Fp8Format, source: Matrices, down: Uint32, across: Uint32) -> Iterator[tuple[Uint32, Uint32]]:
    """The row and number of each of this thread's vectors in a block."""
    count = form.scale_rows * _LANES if form.depth else ceil_div(source.columns, VECTOR)
    for index in loop(threads.thread_index(), count, threads.thread_count()):
        yield (
            (down * form.scale_rows + index // _LANES, across * _LANES + index % _LANES)
            if form.depth
            else (down, index)
        )


def _largest_of_all(maxima: Global[Uint32], count: Uint32) -> Uint32:
    largest = Variable(Uint32(0))
    for index in loop(4 * threads.thread_index(), count, 4 * threads.thread_count()):
        for value in memory.load_global(memory.global_address(maxima) + Uint64(4 * index), Uint32, 4):
            largest.value = cutlass.max(largest.value, value)
    return _largest_in_cta(largest.value)


def _largest_in_cta(own: Uint32) -> Uint32:
    """Each of the four warps leaves its own in a word of shared memory."""
    words, of_warp = memory.dynamic_shared(), narrowing.largest_among(own, 32)
    threads.sync()  # every thread has read the last block's
    memory.store_shared(words + 4 * threads.warp_index(), [of_warp], when=threads.lane_index() == 0)
    threads.sync()
    first, second, third, fourth = memory.load_shared(words, Uint32, 4)
    return cutlass.max(cutlass.max(first, second), cutlass.max(third, fourth))


def _scale_for(form: Fp8Format, largest: Uint32) -> Float32:
    needed = cast(Float32, largest) / float(narrowing.limits(form.element).max)
    bits = cutlass.max(cast(Uint32, needed), Uint32(2**MANTISSA_BITS))  # the least normal number
    power_of_two = (bits + (2**MANTISSA_BITS - 1)) >> MANTISSA_BITS << MANTISSA_BITS
    chosen = select(needed < SMALL_SCALE, power_of_two, bits)
    return cast(Float32, select(largest > 0, chosen, cast(Uint32, Float32(1))))


def _store(
    form: Fp8Format, codes: Matrices, batch: Uint32, row: Uint32, vector: Uint32, values: list[Float32], scale: Float32
) -> None:
    """Round and store a vector, in one access where it is whole and aligned."""
    rounded = []
    for value in values:
        code, _ = narrowing.round_to(form.element, cast(Float32, magnitude(value)) / scale)
        rounded.append(select(magnitude(value) < INFINITY, code | cast(Uint32, value) >> 31 << 7, NAN_FP8))
    place, exists = address_of(codes, batch, row, vector * VECTOR), row < codes.rows
    is_whole = exists & (codes.columns % VECTOR == 0) & (vector * VECTOR < codes.columns)
    words = [rounded[i] | rounded[i + 1] << 8 | rounded[i + 2] << 16 | rounded[i + 3] << 24 for i in (0, 4)]
    memory.store_global(place, words, when=is_whole)
    with only_if(exists & ~is_whole):
        for i, code in enumerate(rounded):
            emit("st.global.u8", At(place + i), Uint16(code), when=vector * VECTOR + i < codes.columns)
