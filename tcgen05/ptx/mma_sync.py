"""The warp-level MMA that every architecture since Ampere has."""

from collections.abc import Sequence
from typing import Any

from cutlass import Float32

from descriptors import DescriptorError
from tmem.inline import Out, emit

__all__ = ["m16n8k16"]


def m16n8k16(dtype: str, a: Sequence[Any], b: Sequence[Any], c: Sequence[Any]) -> list[Float32]:
    """A whole warp calls: `a @ b.T + c`, for a 16 x 16 `a`, an 8 x 16 `b` and a 16 x 8 fp32 `c`. It is synchronous.

    With r = lane // 4 and j = 2 * (lane % 4), and two neighbouring elements to a word of `a` or `b`:
    `a` is (r, j), (r + 8, j), (r, j + 8), (r + 8, j + 8); `b` is (r, j), (r, j + 8);
    `c` is (r, j), (r, j + 1), (r + 8, j), (r + 8, j + 1).
    """
    if dtype not in ("f16", "bf16"):
        raise DescriptorError(f"dtype is {dtype!r}, but m16n8k16 multiplies 'f16' or 'bf16': use one of those")
    if (len(a), len(b), len(c)) != (4, 2, 4):
        raise ValueError(f"a, b and c have {len(a)}, {len(b)} and {len(c)} registers: m16n8k16 takes 4, 2 and 4")
    opcode = f"mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32"
    return emit(opcode, [Out(Float32)] * 4, list(a), list(b), list(c))
