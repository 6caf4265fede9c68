"""Logic, shifts and bit fields. NumPy, like PTX, clamps a shift that is wider than its operand."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.scalar.integer import INTEGERS, dtype_of, typed
from tcgen05.sim.lanes import STORAGE, Array
from tcgen05.sim.ptx.syntax import TYPE_BITS

BITS = ("b32", "b64", "b16")
LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}

# The bytes that each mode of prmt picks, as the selector of the plain form, for each value of the low two bits.
_PRMT_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@instruction(*LOGIC)
def logic(decoder: Decoder) -> Execute:
    return decoder.elementwise(LOGIC[decoder.name], *[decoder.need(*BITS, "pred")] * 3)


@instruction("not", "cnot")
def invert(decoder: Decoder) -> Execute:
    function = np.invert if decoder.name == "not" else lambda a: (a == 0).astype(a.dtype)
    return decoder.elementwise(function, *[decoder.need(*BITS, "pred")] * 2)


@instruction("lop3")
def lookup_logic(decoder: Decoder) -> Execute:
    decoder.need("b32")
    target, *operands, table = decoder.operands(5)
    rows = [row for row in range(8) if decoder.integer(table) >> row & 1]

    def function(a: Array, b: Array, c: Array) -> Array:
        result = np.zeros_like(a)
        for row in rows:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    slots = [decoder.source(operand, "b32") for operand in operands]
    return decoder.compute(function, decoder.destination(target, "b32"), *slots, variant=tuple(rows))


@instruction("shl", "shr")
def shift(decoder: Decoder) -> Execute:
    type_ = decoder.need(*BITS, *INTEGERS)
    move = np.left_shift if decoder.name == "shl" else np.right_shift
    dtype, bits = dtype_of(type_), TYPE_BITS[type_]

    def function(a: Array, amount: Array) -> Array:
        return move(a.view(dtype), np.minimum(amount, bits).astype(dtype)).view(a.dtype)

    return decoder.elementwise(move if dtype == np.uint32 else function, type_, type_, "u32")


@instruction("vshl", "vshr")
def video_shift(decoder: Decoder) -> Execute:
    """Only the form on whole unsigned words."""
    types = [decoder.need("u32") for _ in range(3)]
    move, wraps = np.left_shift if decoder.name == "vshl" else np.right_shift, decoder.need("clamp", "wrap") == "wrap"
    return decoder.elementwise(lambda a, amount: move(a, amount & 31 if wraps else amount), *types)


@instruction("shf")
def funnel_shift(decoder: Decoder) -> Execute:
    left, clamp = decoder.need("l", "r") == "l", decoder.need("clamp", "wrap") == "clamp"

    def function(low: Array, high: Array, amount: Array) -> Array:
        amount = np.minimum(amount, 32) if clamp else amount & 31
        return high << amount | low >> (32 - amount) if left else high << (32 - amount) | low >> amount

    return decoder.elementwise(function, *[decoder.need("b32")] * 4)


def _ones(count: Array, dtype: np.dtype) -> Array:
    return (dtype.type(1) << count.astype(dtype)) - dtype.type(1)


@instruction("bfe")
def extract_field(decoder: Decoder) -> Execute:
    type_ = decoder.need("u32", "s32", "u64", "s64")
    dtype, storage = dtype_of(type_), STORAGE[TYPE_BITS[type_]]

    def function(a: Array, position: Array, length: Array) -> Array:
        position, length = position & 0xFF, length & 0xFF
        kept = _ones(length, storage)
        field = (a.view(dtype) >> position.astype(dtype)).view(storage) & kept
        if dtype == storage:
            return field
        negative = (a.view(dtype) >> (position + length - 1).astype(dtype) & 1 == 1) & (length > 0)
        return np.where(negative, field | ~kept, field)

    return decoder.elementwise(function, type_, type_, "u32", "u32")


@instruction("bfi")
def insert_field(decoder: Decoder) -> Execute:
    type_ = decoder.need("b32", "b64")

    def function(field: Array, base: Array, position: Array, length: Array) -> Array:
        place = _ones(length & 0xFF, base.dtype) << (position & 0xFF)
        return base & ~place | field << (position & 0xFF) & place

    return decoder.elementwise(function, type_, type_, type_, "u32", "u32")


@instruction("szext")
def extend(decoder: Decoder) -> Execute:
    clamp, type_ = decoder.need("clamp", "wrap") == "clamp", decoder.need("u32", "s32")

    def function(a: Array, width: Array) -> Array:
        spare = (32 - (np.minimum(width.view(np.uint32), 32) if clamp else width & 31)).astype(a.dtype)
        return a << spare >> spare

    return decoder.elementwise(typed(function, type_), type_, type_, "u32")


@instruction("bmsk")
def bit_mask(decoder: Decoder) -> Execute:
    wrap = 0xFFFFFFFF if decoder.need("clamp", "wrap") == "clamp" else 31
    return decoder.elementwise(lambda a, b: _ones(b & wrap, b.dtype) << (a & wrap), *[decoder.need("b32")] * 3)


def _each_lane(function: Callable[..., int], dtype: type = np.uint32) -> Callable[..., Array]:
    return lambda *registers: np.array(list(map(function, *(register.tolist() for register in registers))), dtype)


@instruction("popc", "clz")
def count_bits(decoder: Decoder) -> Execute:
    type_ = decoder.need("b32", "b64")
    count = int.bit_count if decoder.name == "popc" else lambda a: TYPE_BITS[type_] - a.bit_length()
    return decoder.elementwise(_each_lane(count), "u32", type_)


@instruction("brev")
def reverse_bits(decoder: Decoder) -> Execute:
    type_ = decoder.need("b32", "b64")
    bits = TYPE_BITS[type_]
    return decoder.elementwise(_each_lane(lambda a: int(f"{a:0{bits}b}"[::-1], 2), STORAGE[bits].type), type_, type_)


@instruction("bfind")
def find_top_bit(decoder: Decoder) -> Execute:
    as_shift, type_ = decoder.take("shiftamt"), decoder.need("u32", "s32", "u64", "s64")
    bits = TYPE_BITS[type_]

    def find(a: int) -> int:
        length = (a ^ ((1 << bits) - 1) if type_[0] == "s" and a >> (bits - 1) else a).bit_length()
        return 0xFFFFFFFF if not length else bits - length if as_shift else length - 1

    return decoder.elementwise(_each_lane(find), "u32", type_)


@instruction("fns")
def find_nth_set(decoder: Decoder) -> Execute:
    def find(mask: int, base: int, offset: int) -> int:
        places = range(min(base, 31), -1, -1) if offset >> 31 else range(base, 32) if offset else (base & 31,)
        skipped = (2**32 - offset if offset >> 31 else offset or 1) - 1
        return next(iter([place for place in places if mask >> place & 1][skipped:]), 0xFFFFFFFF)

    return decoder.elementwise(_each_lane(find), *[decoder.need("b32")] * 4)


@lru_cache(maxsize=256)
def _byte_choices(selectors: bytes, mode: str) -> tuple[Array, Array | None]:
    """For each result byte, its place among the bytes of a and then b, and whether it is only that byte's sign."""
    selector = np.frombuffer(selectors, np.uint32)
    nibbles = (np.array(_PRMT_MODES[mode])[selector & 3] if mode else selector)[:, None] >> np.arange(0, 16, 4)
    signs = nibbles.ravel() & 8 != 0
    places = np.arange(len(selector))[:, None] * 4 + (nibbles & 3) + (nibbles & 4) * len(selector)
    return places.ravel(), signs if signs.any() else None


@instruction("prmt")
def permute_bytes(decoder: Decoder) -> Execute:
    mode = decoder.take(*_PRMT_MODES)

    def function(a: Array, b: Array, selector: Array) -> Array:
        places, signs = _byte_choices(selector.tobytes(), mode)
        picked = np.frombuffer(a.tobytes() + b.tobytes(), np.int8).take(places)
        return (picked if signs is None else np.where(signs, picked >> 7, picked)).view(np.uint32)

    return decoder.elementwise(function, *[decoder.need("b32")] * 4)
