"""Integer arithmetic. The opcodes that it shares with floating point are told apart by their types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.scalar import floating
from tcgen05.sim.lanes import SIGNED, STORAGE, Array
from tcgen05.sim.ptx.syntax import TYPE_BITS
from tcgen05.sim.state.warp import Warp

INTEGERS = ("s32", "u32", "s64", "u64", "s16", "u16")
_PACKED = ("s16x2", "u16x2")


def dtype_of(type_: str) -> np.dtype[Any]:
    """The NumPy type of one element of an integer or bit type."""
    return (SIGNED if type_[0] == "s" else STORAGE)[16 if type_ in _PACKED else TYPE_BITS[type_]]


def typed(function: Callable[..., Array], type_: str) -> Callable[..., Array]:
    """Lift a function of numbers to one of bit patterns."""
    dtype, storage = dtype_of(type_), STORAGE[TYPE_BITS[type_]]
    if dtype == storage:
        return function
    return lambda *registers: function(*[register.view(dtype) for register in registers]).view(storage)


def _integer_or_float(*names: str) -> Callable[[Callable[[Decoder, str], Execute]], None]:
    def register(build: Callable[[Decoder, str], Execute]) -> None:
        @instruction(*names)
        def choose(decoder: Decoder) -> Execute:
            type_ = decoder.take(*INTEGERS, *_PACKED)
            return build(decoder, type_) if type_ else floating.arithmetic(decoder)

    return register


def _saturate(wide: Array) -> Array:
    return np.clip(wide, -(2**31), 2**31 - 1).astype(np.int32)


@_integer_or_float("add", "sub")
def add(decoder: Decoder, type_: str) -> Execute:
    function = np.add if decoder.name == "add" else np.subtract
    if "cc" in decoder.modifiers:
        return _with_carry(decoder, type_)
    if type_ == "s32" and decoder.take("sat"):
        return decoder.elementwise(typed(lambda a, b: _saturate(function(a, b, dtype=np.int64)), type_), *[type_] * 3)
    return decoder.elementwise(typed(function, type_) if type_ in _PACKED else function, *[type_] * 3)


def _high_product(type_: str) -> Callable[[Array, Array], Array]:
    bits, dtype = TYPE_BITS[type_], dtype_of(type_)
    wide = object if bits == 64 else dtype_of(f"{type_[0]}{2 * bits}")
    return typed(lambda a, b: (a.astype(wide) * b.astype(wide) >> bits).astype(dtype), type_)


@_integer_or_float("mul", "mad")
def multiply(decoder: Decoder, type_: str) -> Execute:
    if "cc" in decoder.modifiers:
        return _with_carry(decoder, type_)
    half = decoder.need("lo", "hi", "wide") if TYPE_BITS[type_] < 64 else decoder.need("lo", "hi")
    result = f"{type_[0]}{2 * TYPE_BITS[type_]}" if half == "wide" else type_
    narrow, wide, storage = dtype_of(type_), dtype_of(result), STORAGE[TYPE_BITS[result]]

    def widening(a: Array, b: Array) -> Array:
        return (a.view(narrow).astype(wide) * b.view(narrow).astype(wide)).view(storage)

    product: Callable[..., Array] = (
        np.multiply if half == "lo" else widening if half == "wide" else _high_product(type_)
    )
    if decoder.name == "mul":
        return decoder.elementwise(product, result, type_, type_)
    return decoder.elementwise(lambda a, b, c: product(a, b) + c, result, type_, type_, result)


@instruction("mul24", "mad24")
def multiply_24(decoder: Decoder) -> Execute:
    type_, shift = decoder.need("s32", "u32"), 16 * (decoder.need("lo", "hi") == "hi")

    def function(a: Array, b: Array, c: Any = 0) -> Array:
        return ((a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> shift).astype(a.dtype) + c

    return decoder.elementwise(typed(function, type_), *[type_] * (3 if decoder.name == "mul24" else 4))


@instruction("addc", "subc", "madc")
def continue_carry(decoder: Decoder) -> Execute:
    return _with_carry(decoder, decoder.need(*INTEGERS))


def _with_carry(decoder: Decoder, type_: str) -> Execute:
    is_mad, subtracts = decoder.name.startswith("mad"), decoder.name.startswith("sub")
    product = np.multiply if not is_mad or decoder.need("lo", "hi") == "lo" else _high_product(type_)
    target, *operands = decoder.operands(4 if is_mad else 3)
    slots, d = [decoder.source(operand, type_) for operand in operands], decoder.destination(target, type_)
    carry, takes_carry, sets_carry = decoder.symbols.carry(), decoder.name.endswith("c"), bool(decoder.take("cc"))
    decoder.op.reads += (carry,) * takes_carry
    decoder.op.inputs += (carry,) * takes_carry
    decoder.op.writes += (carry,) * sets_carry
    decoder.op.pure = True

    def execute(warp: Warp, mask: int) -> None:
        *first, b = [warp.registers[slot] for slot in slots]
        a = product(*first) if is_mad else first[0]
        incoming = warp.registers[carry] & takes_carry
        partial = a - b if subtracts else a + b
        result = partial - incoming if subtracts else partial + incoming
        warp.write(d, result, mask)
        if sets_carry:
            warp.write(carry, (a < b) | (partial < incoming) if subtracts else (partial < a) | (result < partial), mask)

    return execute


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~np.zeros_like(a), np.fmod(a, b))


def _quotient(a: Array, b: Array) -> Array:
    """Towards zero. The ISA leaves division by zero open."""
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


@_integer_or_float("div", "rem")
def divide(decoder: Decoder, type_: str) -> Execute:
    return decoder.elementwise(typed(_quotient if decoder.name == "div" else _remainder, type_), *[type_] * 3)


@_integer_or_float("abs", "neg")
def change_sign(decoder: Decoder, type_: str) -> Execute:
    return decoder.elementwise(typed(np.abs if decoder.name == "abs" else np.negative, type_), type_, type_)


@_integer_or_float("min", "max")
def extreme(decoder: Decoder, type_: str) -> Execute:
    pick = np.minimum if decoder.name == "min" else np.maximum
    function = (lambda a, b: np.maximum(pick(a, b), 0)) if decoder.take("relu") else pick
    return decoder.elementwise(typed(function, type_), *[type_] * 3)


@instruction("sad")
def absolute_difference(decoder: Decoder) -> Execute:
    type_ = decoder.need(*INTEGERS)
    return decoder.elementwise(typed(lambda a, b, c: c + np.maximum(a, b) - np.minimum(a, b), type_), *[type_] * 4)


@instruction("dp4a", "dp2a")
def dot_product(decoder: Decoder) -> Execute:
    count = 4 if decoder.name == "dp4a" else 2
    first = 2 if count == 2 and decoder.need("lo", "hi") == "hi" else 0
    a_type, b_type = (dtype_of(f"{decoder.need('s32', 'u32')[0]}{bits}") for bits in (32 // count, 8))

    def function(a: Array, b: Array, c: Array) -> Array:
        products = (
            a.view(a_type).reshape(-1, count).astype(np.int64) * b.view(b_type).reshape(-1, 4)[:, first:][:, :count]
        )
        return products.sum(1).astype(np.uint32) + c

    return decoder.elementwise(function, *["b32"] * 4)
