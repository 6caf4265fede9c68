"""Comparisons and selections."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.scalar.bitwise import BITS, LOGIC
from tcgen05.sim.instructions.scalar.floating import FLOATS, format_of
from tcgen05.sim.instructions.scalar.integer import INTEGERS, dtype_of
from tcgen05.sim.lanes import STORAGE, Array
from tcgen05.sim.numerics.formats import F32, FORMATS
from tcgen05.sim.ptx.operands import Name, Operand
from tcgen05.sim.ptx.syntax import TYPE_BITS
from tcgen05.sim.state.warp import Warp

Test = Callable[[Array, Array], Array]

_ORDERED: dict[str, Test] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_INTEGER_TESTS: dict[str, Test] = {
    **_ORDERED,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
_FLOAT_TESTS: dict[str, Test] = {
    **_ORDERED,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_TYPES = (*INTEGERS, *BITS, *FLOATS)


def _comparison(decoder: Decoder, type_: str) -> Test:
    """One flag for each element, so two for each lane of a packed type."""
    if type_ not in FLOATS:
        test, dtype = _INTEGER_TESTS[decoder.need(*_INTEGER_TESTS)], dtype_of(type_)
        return test if type_[0] != "s" else lambda a, b: test(a.view(dtype), b.view(dtype))
    test, format_, flush = _FLOAT_TESTS[decoder.need(*_FLOAT_TESTS)], format_of(type_), decoder.take("ftz")

    def values(register: Array) -> Array:
        codes = register.view(format_.storage)
        return format_.decode(format_.flush(codes) if flush else codes)

    return lambda a, b: test(values(a), values(b))


def _combination(decoder: Decoder) -> tuple[tuple[Operand, ...], Callable[[Warp, Array], Array] | None]:
    """The first three operands, and what `.and`, `.or` or `.xor` does with the fourth."""
    logic = decoder.take(*LOGIC)
    operands = decoder.operands(4 if logic else 3)
    if not logic:
        return operands, None
    slot, negated = decoder.condition(operands[3])
    return operands[:3], lambda warp, flags: LOGIC[logic](
        flags, np.repeat(warp.registers[slot] ^ negated, len(flags) // 32)
    )


@instruction("setp")
def set_predicate(decoder: Decoder) -> Execute:
    type_ = decoder.need(*_TYPES)
    test, ((targets, *operands), combine) = _comparison(decoder, type_), _combination(decoder)
    a, b = (decoder.source(operand, type_) for operand in operands)
    first, second = decoder.pair(targets)
    p, q, packed = decoder.destination(first, "pred"), decoder.destination(second, "pred"), type_.endswith("x2")
    if not combine and not packed and second == Name("_"):
        return decoder.compute(test, p, a, b)
    decoder.op.pure = True

    def execute(warp: Warp, mask: int) -> None:
        flags = test(warp.registers[a], warp.registers[b])
        results = (flags[::2], flags[1::2]) if packed else (flags, ~flags)
        for slot, result in zip((p, q), [combine(warp, r) if combine else r.copy() for r in results], strict=True):
            warp.write(slot, result, mask)

    return execute


@instruction("set")
def set_value(decoder: Decoder) -> Execute:
    result, type_ = decoder.need(*_TYPES), decoder.need(*_TYPES)
    test, ((target, *operands), combine) = _comparison(decoder, type_), _combination(decoder)
    a, b = (decoder.source(operand, type_) for operand in operands)
    d, element = decoder.destination(target, result), STORAGE[TYPE_BITS[result] // (2 if type_.endswith("x2") else 1)]
    true = format_of(result).encode(np.ones(1, np.float32)) if result in FLOATS else ~np.zeros(1, element)
    if true.dtype != element:
        raise decoder.unsupported("one of its types is packed and the other is not")
    decoder.op.pure = True

    def execute(warp: Warp, mask: int) -> None:
        flags = test(warp.registers[a], warp.registers[b])
        warp.write(d, (true * (combine(warp, flags) if combine else flags)).view(STORAGE[TYPE_BITS[result]]), mask)

    return execute


def _choose(a: Array, b: Array, condition: Array) -> Array:
    return np.where(condition, a, b)


@instruction("selp")
def select(decoder: Decoder) -> Execute:
    type_ = decoder.need(*_TYPES)
    return decoder.elementwise(_choose, type_, type_, type_, "pred")


@instruction("slct")
def select_by_sign(decoder: Decoder) -> Execute:
    flush, type_, chooser = decoder.take("ftz"), decoder.need(*_TYPES), decoder.need("s32", "f32")

    def function(a: Array, b: Array, c: Array) -> Array:
        return np.where((F32.flush(c) if flush else c).view(np.int32 if chooser == "s32" else np.float32) >= 0, a, b)

    return decoder.elementwise(function, type_, type_, type_, chooser)


@instruction("testp")
def classify(decoder: Decoder) -> Execute:
    format_ = FORMATS[decoder.need("f32", "f64")]
    smallest = 2.0**format_.min_exponent
    tests: dict[str, Callable[[Array], Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= smallest) | (a == 0)),
        "subnormal": lambda a: (np.abs(a) < smallest) & (a != 0),
    }
    test = tests[decoder.need(*tests)]
    return decoder.elementwise(lambda a: test(format_.decode(a)), "pred", format_.name)
