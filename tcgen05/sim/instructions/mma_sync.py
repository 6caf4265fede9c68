"""`mma.sync`: one warp multiplies matrices that it holds in registers."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from ..decoder import Decoder, instruction
from ..formats import FORMATS
from ..lanes import WARP_SIZE, Array
from ..matrices import accumulator_matrix, accumulator_registers, operand_rows
from ..op import Execute
from ..operands import Operand
from ..tensor_core import ADA_FP8, AMPERE, BLACKWELL_FP4, HOPPER, Adder, Mma, decode_elements
from ..warp import Warp
from .floating import operation
from .matrix_moves import require_whole_warp

INPUT_BITS = {
    **{"f64": 64, "tf32": 32, "f16": 16, "bf16": 16, "s4": 4, "u4": 4},
    **dict.fromkeys(("e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "s8", "u8"), 8),
}
_ACCUMULATORS = ("f32", "f16", "s32", "f64")


def take_shape(decoder: Decoder) -> tuple[int, int, int]:
    for modifier in decoder.modifiers:
        if shape := re.fullmatch(r"m(\d\d?)n(\d{1,3})k(\d{1,3})", modifier):
            decoder.modifiers.remove(modifier)
            return int(shape[1]), int(shape[2]), int(shape[3])
    raise decoder.malformed("expected a shape such as .m16n8k16")


def _adder(decoder: Decoder, bits: int) -> Adder:
    if decoder.symbols.target.generation == 8:
        return ADA_FP8 if bits == 8 else AMPERE
    return BLACKWELL_FP4 if bits == 4 else HOPPER


def _scale_reader(
    decoder: Decoder, operands: tuple[Operand, ...], count: int, rows: int, type_: str
) -> Callable[[Warp, int], Array]:
    """Each quad holds a row's scales: A's in two of its lanes, one for each half of the rows, and B's in one."""
    data, (byte, thread) = (
        decoder.source(operands[0], "b32"),
        (decoder.source(item, "b16") for item in decoder.vector(operands[1], 2)),
    )
    halves = rows // 8

    def read(warp: Warp, mask: int) -> Array:
        first_byte, first_lane = warp.uniform(byte, mask), warp.uniform(thread, mask) * halves
        if first_byte % count or first_byte >= 4 or first_lane >= 4:
            raise warp.error("descriptor", f"the scale selector {{{first_byte}, {first_lane // halves}}} is not legal")
        quads = warp.registers[data].view(np.uint8).reshape(8, 4, 4)[:, first_lane : first_lane + halves]
        return FORMATS[type_].decode(quads.transpose(1, 0, 2).reshape(rows, 4)[:, first_byte : first_byte + count])

    return read


def _chain_of_fmas(a: Array, b: Array, c: Array) -> Array:
    fma, total = operation("fma", FORMATS["f64"], "rn"), c.view(np.float64).ravel()
    for a_column, b_column in zip(a.T, b.T, strict=True):
        total = fma(np.repeat(a_column, len(b)), np.tile(b_column, len(a)), total)
    return total.view(np.uint64).reshape(c.shape)


@instruction("mma")
def multiply(decoder: Decoder) -> Execute:
    decoder.aligned()
    if decoder.take_prefixed("sp"):
        raise decoder.unsupported("sparsity is implemented only for tcgen05.mma")
    m, n, k = take_shape(decoder)
    decoder.need("row")
    decoder.need("col")
    d_type, a_type, b_type = decoder.need(*_ACCUMULATORS), decoder.need(*INPUT_BITS), decoder.need(*INPUT_BITS)
    decoder.need(d_type)
    if kind := decoder.take("kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"):
        decoder.require_target(decoder.symbols.target.generation == 12 or kind == "kind::f8f6f4")
    bits = 4 if "mxf4" in kind else INPUT_BITS[a_type]
    word, word_bits = ("b64", 64) if d_type == "f64" else ("b32", 32)
    integers = {type_[0] in "su" for type_ in (d_type, a_type, b_type)}
    if (
        m not in (8, 16)
        or n != 8
        or not k
        or k * bits % (4 * word_bits)
        or INPUT_BITS[a_type] != INPUT_BITS[b_type]
        or len(integers) > 1
        or (d_type == "f64") != (a_type == "f64")
    ):
        raise decoder.unsupported("not with this shape and these types")
    scale = decoder.need("ue8m0", "ue4m3") if decoder.take("block_scale") else None
    mma = Mma(a_type, b_type, d_type, _adder(decoder, bits), scale, bool(decoder.take("satfinite")))

    operands = decoder.operands(8 if scale else 4)
    accumulators = m * n // WARP_SIZE // (2 if d_type == "f16" else 1)
    counts = (m * k * bits // word_bits // WARP_SIZE, n * k * bits // word_bits // WARP_SIZE, accumulators)
    a, b, c = (
        [decoder.source(item, word) for item in decoder.vector(operand, count)]
        for operand, count in zip(operands[1:4], counts, strict=True)
    )
    d, readers = decoder.destinations(operands[0], word, accumulators), None
    if scale:
        count = int((decoder.take("scale_vec::1X", "scale_vec::2X", "scale_vec::4X") or f"{8 // bits}X")[-2])
        readers = (
            _scale_reader(decoder, operands[4:6], count, m, scale),
            _scale_reader(decoder, operands[6:], count, n, scale),
        )
    decoder.op.pure = True

    def execute(warp: Warp, mask: int) -> None:
        require_whole_warp(warp, mask)
        left = decode_elements(operand_rows(warp.read_block(a), m), a_type, bits)
        right = decode_elements(operand_rows(warp.read_block(b), n), b_type, bits)
        addend = accumulator_matrix(warp.read_block(c), m, d_type == "f16")
        if d_type == "f64":
            result = _chain_of_fmas(left, right, addend)
        else:
            scales = readers and (readers[0](warp, mask), readers[1](warp, mask))
            result = mma(warp.machine.numerics, left, right, addend, scales)
        warp.write_block(d, accumulator_registers(result), mask)

    return execute
