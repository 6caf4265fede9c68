"""Between fp32 values and 32-bit words of narrower floats, the first value in the lowest bits. Each thread calls."""

from collections.abc import Iterable
from typing import Any

from cutlass import Float16, Float32, Uint16, Uint32

from descriptors import DescriptorError
from descriptors.errors import one_of
from tmem.inline import Out, emit, target
from tmem.values import registers

__all__ = ["pack", "unpack"]

_IN_A_WORD = {"f32": 1, "tf32": 1, "f16": 2, "bf16": 2, "e4m3": 4, "e5m2": 4}


def pack(dtype: str, values: Iterable[Any]) -> list[Uint32]:
    """Round `values` to the nearest of `dtype`, and pack them into words. FP8 saturates at its largest finite value."""
    count, values = _in_a_word(dtype), [Float32(value) for value in values]
    if len(values) % count:
        raise DescriptorError(f"got {len(values)} values, but a word holds {count} of {dtype}: pad them with zeros")
    return [_word(dtype, values[first : first + count]) for first in range(0, len(values), count)]


def unpack(dtype: str, words: Iterable[Any]) -> list[Float32]:
    """The values of `dtype` in `words`, exactly."""
    _in_a_word(dtype)
    return [value for word in registers("words", list(words), 32) for value in _values(dtype, word)]


def _in_a_word(dtype: str) -> int:
    if dtype not in _IN_A_WORD:
        raise DescriptorError(f"dtype is {dtype!r}, which cannot be converted: use {one_of(_IN_A_WORD)}")
    if _IN_A_WORD[dtype] == 4 and target().capability < (8, 9):
        raise DescriptorError(f"{target()} cannot convert {dtype}: compile for sm_89 or later")
    return _IN_A_WORD[dtype]


def _word(dtype: str, values: list[Float32]) -> Uint32:
    if len(values) == 1:
        return _move(Uint32, values[0]) if dtype == "f32" else emit("cvt.rna.tf32.f32", Out(Uint32), *values, pure=True)
    if len(values) == 2:
        return emit(f"cvt.rn.{dtype}x2.f32", Out(Uint32), values[1], values[0], pure=True)
    opcode = f"cvt.rn.satfinite.{dtype}x2.f32"
    return _move(Uint32, [emit(opcode, Out(Uint16), values[i + 1], values[i], pure=True) for i in (0, 2)])


def _values(dtype: str, word: Any) -> list[Float32]:
    if _IN_A_WORD[dtype] == 1:
        return [_move(Float32, word)]
    if dtype == "bf16":  # it is the upper half of an fp32 already
        bits = _move(Uint32, word) if isinstance(word, Float32) else Uint32(word)
        return [_move(Float32, bits << 16), _move(Float32, bits & Uint32(0xFFFF0000))]
    if dtype == "f16":
        return [Float32(half) for half in emit("mov.b32", [Out(Float16)] * 2, word, pure=True)]
    pairs = emit("mov.b32", [Out(Uint16)] * 2, word, pure=True)
    return unpack("f16", [emit(f"cvt.rn.f16x2.{dtype}x2", Out(Uint32), pair, pure=True) for pair in pairs])


def _move(kind: Any, source: Any) -> Any:
    return emit("mov.b32", Out(kind), source, pure=True)
