"""The warp-level MMA that every architecture since Ampere has, and its block-scaled form on SM120."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cutlass import Float32, Numeric

from descriptors import KINDS, DescriptorError, Feature, InstructionDescriptor
from descriptors.errors import integer
from tmem.inline import Out, emit, target
from tmem.values import registers

__all__ = ["Scales", "block_scaled", "m16n8k16", "m16n8k32"]


class Scales(NamedTuple):
    """A word that holds four scales of one row, and the first of its bytes that an MMA reads."""

    word: Any
    byte: int = 0


def m16n8k16(dtype: str, a: Sequence[Any], b: Sequence[Any], c: Sequence[Any]) -> list[Float32]:
    """A whole warp calls: `a @ b.T + c`, for a 16 x 16 `a`, an 8 x 16 `b` and a 16 x 8 fp32 `c`. It is synchronous.

    With r = lane // 4 and j = 2 * (lane % 4), and two neighbouring elements to a word of `a` or `b`:
    `a` is (r, j), (r + 8, j), (r, j + 8), (r + 8, j + 8); `b` is (r, j), (r, j + 8);
    `c` is (r, j), (r, j + 1), (r + 8, j), (r + 8, j + 1).
    """
    if dtype not in ("f16", "bf16"):
        raise DescriptorError(f"dtype is {dtype!r}, but m16n8k16 multiplies 'f16' or 'bf16': use one of those")
    return _multiply(f"m16n8k16.row.col.f32.{dtype}.{dtype}.f32", a, b, c)


def m16n8k32(types: tuple[str, str], a: Sequence[Any], b: Sequence[Any], c: Sequence[Any]) -> list[Float32]:
    """`m16n8k16` for FP8 `types`, from sm_89 on. A row has the same 32 bytes, so a word holds four neighbours."""
    if not set(types) <= {"e4m3", "e5m2"}:
        raise DescriptorError(f"types is {types!r}, but m16n8k32 multiplies 'e4m3' and 'e5m2': use those")
    return _multiply(f"m16n8k32.row.col.f32.{types[0]}.{types[1]}.f32", a, b, c)


def block_scaled(
    kind: str,
    types: tuple[str, str],
    a: Sequence[Any],
    b: Sequence[Any],
    c: Sequence[Any],
    scale_a: Scales,
    scale_b: Scales,
    *,
    scale: str | None = None,
) -> list[Float32]:
    """`m16n8k16` for narrow `types` with block scales. A row has the same 32 bytes, so K is 32 or 64.

    `kind` and `scale` are as in an `InstructionDescriptor`. Lane 4r gives the scales of row r of `a` and of `b`, and
    lane 4r + 1 those of row r + 8 of `a`. Where an element takes a byte, e2m1 is in bits 2-5 and fp6 in bits 0-5.
    """
    target().require(Feature.MMA_SYNC_SCALED)
    if kind not in KINDS or not KINDS[kind].block_scaled:
        raise DescriptorError(f"kind is {kind!r}, which has no scales: use mxf8f6f4, mxf4 or mxf4nvf4")
    form = InstructionDescriptor(kind, a=types[0], b=types[1], scale=scale)  # tcgen05.mma has the same combinations
    count = form.scales_per_row
    selectors: list[Any] = []
    for word, byte in (scale_a, scale_b):
        if integer("byte", byte) not in range(0, 4, count):
            raise DescriptorError(f"byte is {byte}, but this MMA reads {count} scales: use {list(range(0, 4, count))}")
        selectors += [*registers("a word of scales", [word], 32), [byte, 0]]
    qualifiers = f"kind::{kind}.block_scale.scale_vec::{count}X.f32.{form.a}.{form.b}.f32.{form.scale}"
    return _multiply(f"m16n8k{form.k}.row.col.{qualifiers}", a, b, c, *selectors)


def _multiply(form: str, a: Sequence[Any], b: Sequence[Any], c: Sequence[Any], *rest: Any) -> list[Float32]:
    if (len(a), len(b), len(c)) != (4, 2, 4):
        raise DescriptorError(f"a, b and c have {len(a)}, {len(b)} and {len(c)} registers: the MMA takes 4, 2 and 4")
    if any(isinstance(value, Numeric) and not isinstance(value, Float32) for value in c):
        raise DescriptorError(f"c holds {[type(value).__name__ for value in c]}, but sums are Float32: convert them")
    operands = registers("a", a, 32), registers("b", b, 32), [Float32(value) for value in c]
    return emit(f"mma.sync.aligned.{form}", [Out(Float32)] * 4, *operands, *rest)
