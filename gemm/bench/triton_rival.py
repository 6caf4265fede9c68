"""A Triton matmul with TMA loads and a grouped tile order, to be tuned for each shape."""

from collections.abc import Callable
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from gemm.bench.cases import Case


class Tuning(NamedTuple):
    tile_m: int
    tile_n: int
    tile_k: int
    warps: int
    stages: int


_TUNINGS = (
    Tuning(128, 256, 64, 8, 4),
    Tuning(128, 256, 64, 8, 3),
    Tuning(128, 128, 64, 4, 3),
    Tuning(128, 128, 64, 8, 6),
    Tuning(128, 64, 64, 4, 8),
    Tuning(64, 128, 64, 4, 8),
    Tuning(64, 64, 128, 4, 6),
    Tuning(64, 32, 128, 4, 8),
    Tuning(16, 64, 256, 4, 5),
    Tuning(16, 32, 256, 4, 6),
    Tuning(16, 16, 256, 4, 8),
)


def candidates(case: Case) -> list[Callable[[Any, Any, Any, Any], None]]:
    """A function (a, weights, bias, out) for each tuning whose tile is neither far too tall nor far too short."""
    fitting = [t for t in _TUNINGS if min(case.m // 4, 128) <= t.tile_m <= max(2 * case.m, 16)]
    return [_launcher(case, tuning) for tuning in fitting] if case.k % 8 == 0 else []


def _launcher(case: Case, tuning: Tuning) -> Callable[[Any, Any, Any, Any], None]:
    tile_m, tile_n, tile_k, warps, stages = tuning
    grid = (triton.cdiv(case.m, tile_m) * triton.cdiv(case.n, tile_n),)

    def launch(a: Any, weights: Any, bias: Any, out: Any) -> None:
        maps = (
            TensorDescriptor.from_tensor(a, [tile_m, tile_k]),
            TensorDescriptor.from_tensor(weights, [tile_n, tile_k]),
        )
        sizes = case.m, case.n, case.k, tile_m, tile_n, tile_k
        _matmul[grid](*maps, bias, out, *sizes, num_warps=warps, num_stages=stages)

    return launch


@triton.jit(do_not_specialize=["m"])
def _matmul(  # type: ignore[no-untyped-def]  # Triton reads annotations as the arguments' device types
    a, b, bias, out, m, n, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr
):
    index, across = tl.program_id(0), tl.cdiv(n, TILE_N)
    down, along = tl.swizzle2d(index // across, index % across, tl.cdiv(m, TILE_M), across, 16)
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, TILE_K):
        sums = tl.dot(a.load([down * TILE_M, start]), b.load([along * TILE_N, start]).T, sums)
    rows, columns = down * TILE_M + tl.arange(0, TILE_M), along * TILE_N + tl.arange(0, TILE_N)
    if bias is not None:
        sums += tl.load(bias + columns, columns < n).to(tl.float32)[None, :]
        sums *= tl.sigmoid(sums)
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(out + rows[:, None].to(tl.int64) * n + columns[None, :], sums.to(out.dtype.element_ty), inside)
