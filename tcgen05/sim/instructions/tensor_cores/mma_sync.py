"""`mma.sync`: one warp multiplies matrices that it holds in registers."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from tcgen05.sim.counters import Work
from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute, Formula, Nature
from tcgen05.sim.instructions.checks import require_whole_warp
from tcgen05.sim.instructions.scalar.floating import operation
from tcgen05.sim.instructions.scalar.moves import pieces_of
from tcgen05.sim.lanes import STORAGE, WARP_SIZE, Array
from tcgen05.sim.numerics.formats import FORMATS
from tcgen05.sim.numerics.fragments import accumulator_matrix, accumulator_registers, expand_fragment, operand_rows
from tcgen05.sim.numerics.tensor_core import ADA_FP8, AMPERE, BLACKWELL_FP4, HOPPER, Adder, Mma, decode_elements
from tcgen05.sim.ptx.operands import Operand
from tcgen05.sim.state.warp import Warp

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
    decoder: Decoder, operands: list[Operand], count: int, rows: int, type_: str
) -> Callable[[Warp, int], Array]:
    """Each quad holds a row's scales: A's in two of its lanes, one for each half of the rows, and B's in one."""
    data = decoder.source(operands[0], "b32")
    byte, thread = (decoder.source(item, "b16") for item in decoder.vector(operands[1], 2))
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


def _fp8_through_f16(a: Array, b: Array, c: Array, d_type: str) -> Array:
    """Data-centre GPUs have no FP8 `mma.sync`. The assembler widens alternate pairs for two f16 ones, then adds C."""
    mma, format_, total = Mma("f16", "f16", d_type), FORMATS[d_type], None
    second = np.arange(a.shape[1]) % 4 >= 2
    for columns in (~second, second) if a.shape[1] > 16 else (slice(None),):
        total = mma("hardware", a[:, columns], b[:, columns], total)
    assert total is not None
    return format_.encode(operation("add", format_, "rn")(format_.decode(total), format_.decode(c)))


def _many_products(type_: str, bits: int, a_count: int, b_count: int, *registers: Array) -> Array:
    """Plain m16n8 products in float32, one for each 32 lanes. Each lane gets its four sums as one value."""
    words = np.array(registers).reshape(len(registers), -1, 8, 4)  # by register, instruction, row and lane
    count = words.shape[1]
    a = words[:a_count].reshape(-1, 2, count, 8, 4).transpose(2, 1, 3, 0, 4).reshape(count, 16, -1)
    b = words[a_count : a_count + b_count].transpose(1, 2, 0, 3).reshape(count, 8, -1)
    a, b = (decode_elements(np.ascontiguousarray(each).view(np.uint8), type_, bits) for each in (a, b))
    products = (a @ b.transpose(0, 2, 1)).reshape(count, 2, 8, 4, 2).transpose(0, 2, 3, 1, 4)
    addends = words[-4:].view(np.float32).reshape(2, 2, count, 8, 4).transpose(2, 3, 4, 0, 1)
    return np.add(products, addends, order="C").reshape(-1).view(STORAGE[128])


def _take_types(decoder: Decoder, m: int, n: int, stored_k: int) -> tuple[str, str, str, int]:
    """The types of D, A and B, and the bits that an element of A or B takes in a register."""
    d_type, a_type, b_type = decoder.need(*_ACCUMULATORS), decoder.need(*INPUT_BITS), decoder.need(*INPUT_BITS)
    decoder.need(d_type)
    if kind := decoder.take("kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"):
        decoder.require_target(decoder.symbols.target.generation == 12 or kind == "kind::f8f6f4")
    bits = 4 if "mxf4" in kind else INPUT_BITS[a_type]
    families = {"f64" if type_ == "f64" else type_[0] in "su" for type_ in (d_type, a_type, b_type)}
    whole_registers = stored_k and stored_k * bits % (4 * max(bits, 32)) == 0
    if (
        m not in (8, 16)
        or n != 8
        or not whole_registers
        or INPUT_BITS[a_type] != INPUT_BITS[b_type]
        or len(families) > 1
    ):
        raise decoder.unsupported("not with this shape and these types")
    return d_type, a_type, b_type, bits


@instruction("mma")
def multiply(decoder: Decoder) -> Execute:
    decoder.aligned()
    sparse, (m, n, k) = bool(decoder.take("sp", "sp::ordered_metadata")), take_shape(decoder)
    decoder.need("row")
    decoder.need("col")
    stored_k = k // (1 + sparse)
    d_type, a_type, b_type, bits = _take_types(decoder, m, n, stored_k)
    scale = decoder.need("ue8m0", "ue4m3") if decoder.take("block_scale") else None
    if sparse and (scale or m != 16 or bits not in (8, 16, 32)):
        raise decoder.unsupported("sparse 4-bit and block-scaled forms are implemented only for tcgen05.mma")
    mma = Mma(a_type, b_type, d_type, _adder(decoder, bits), scale, bool(decoder.take("satfinite")), sparse)

    target, *operands = decoder.operands(8 if scale else 6 if sparse else 4)
    word, per_warp = f"b{max(bits, 32)}", max(bits, 32) * WARP_SIZE
    counts = (m * stored_k * bits // per_warp, n * k * bits // per_warp, m * n // WARP_SIZE // (1 + (d_type == "f16")))
    a, b, c = ([decoder.source(item, word) for item in decoder.vector(operands[i], counts[i])] for i in range(3))
    d = decoder.destinations(target, word, len(c))
    metadata = (decoder.source(operands[3], "b32"), decoder.integer(operands[4])) if sparse else None
    readers, widened = None, a_type in ("e4m3", "e5m2") and decoder.symbols.target.generation in (9, 10, 11)
    if scale:
        count = int((decoder.take("scale_vec::1X", "scale_vec::2X", "scale_vec::4X") or f"{8 // bits}X")[-2])
        readers = [_scale_reader(decoder, operands[at : at + 2], count, rows, scale) for at, rows in ((3, m), (5, n))]
    decoder.op.pure, work = True, Work(tensor_core_instructions=1, tensor_core_flops=2 * m * n * k)
    if m == 16 and d_type == "f32" and a_type == b_type and bits >= 8 and not (sparse or scale):
        sums, family = decoder.symbols.sink(128), decoder.instruction.opcode
        product = Formula(
            partial(_many_products, a_type, bits, len(a), len(b)), sums, (*a, *b, *c), family, Nature.FLOAT
        )
        decoder.op.formulas = (product, *pieces_of(d, 128, (), whole=sums))
        decoder.op.whole_warp, decoder.op.work = True, work

    def execute(warp: Warp, mask: int) -> None:
        require_whole_warp(warp, mask)
        warp.tally[warp.instruction, work] += 1
        left = decode_elements(operand_rows(warp.read_block(a), m), a_type, bits)
        right = decode_elements(operand_rows(warp.read_block(b), n), b_type, bits)
        addend = accumulator_matrix(warp.read_block(c), m, d_type == "f16")
        if metadata:
            left = expand_fragment(
                left, warp.registers[metadata[0]], metadata[1], a_type, bits, partial(warp.warn, "descriptor")
            )
        if d_type == "f64":
            result = _chain_of_fmas(left, right, addend)
        elif widened and warp.machine.numerics == "hardware":
            result = _fp8_through_f16(left, right, addend, d_type)
        else:
            scales = (readers[0](warp, mask), readers[1](warp, mask)) if readers else None
            result = mma(warp.machine.numerics, left, right, addend, scales)
        warp.write_block(d, accumulator_registers(result), mask)

    return execute
