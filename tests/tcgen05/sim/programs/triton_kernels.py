"""Triton kernels, for Triton to compile in whatever way it likes."""

import triton
import triton.language as tl


@triton.jit
def pointer_matmul(
    a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, A_BY_K: tl.constexpr, B_BY_K: tl.constexpr
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        a_at = rows * K + k[None, :] if A_BY_K else rows + k[None, :] * M
        b_at = columns * K + k[:, None] if B_BY_K else columns + k[:, None] * N
        x = tl.load(a + a_at, (rows < M) & (k[None, :] < K), 0.0)
        y = tl.load(b + b_at, (columns < N) & (k[:, None] < K), 0.0)
        total = tl.dot(x, y, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


@triton.jit
def descriptor_matmul(a, b, c, M, N, K, SPECIALISE: tl.constexpr, B_BY_K: tl.constexpr):
    BM: tl.constexpr = c.block_shape[0]
    BN: tl.constexpr = c.block_shape[1]
    across = tl.cdiv(N, BN)
    for tile in tl.range(
        tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0), flatten=True, warp_specialize=SPECIALISE
    ):
        row, column = tile // across * BM, tile % across * BN
        total = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, a.block_shape[1]):
            total = tl.dot(a.load([row, k]), b.load([column, k]).T if B_BY_K else b.load([k, column]), total)
        c.store([row, column], total.to(c.dtype))


@triton.jit
def device_descriptor_matmul(a, b, c, M, N, K):
    descriptor_matmul(
        tl.make_tensor_descriptor(a, [M, K], [K, 1], [128, 64]),
        tl.make_tensor_descriptor(b, [N, K], [K, 1], [64, 64]),
        tl.make_tensor_descriptor(c, [M, N], [N, 1], [128, 64]),
        M,
        N,
        K,
        False,
        True,
    )


@triton.jit
def chained_matmul(q, k, v, out, STEPS: tl.constexpr, ROWS: tl.constexpr, SPECIALISE: tl.constexpr):
    """Attention without the softmax: the first product is the second's A."""
    queries = q.load([0, 0])
    total = tl.zeros((ROWS, 64), tl.float32)
    for step in tl.range(STEPS, warp_specialize=SPECIALISE):
        scores = tl.dot(queries, k.load([step * 64, 0]).T)
        total = tl.dot(tl.maximum(scores, 0).to(tl.float16), v.load([step * 64, 0]), total)
    out.store([0, 0], total)


@triton.jit
def scaled_matmul(
    a,
    b,
    a_scales,
    b_scales,
    c,
    K: tl.constexpr,
    BN: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKED: tl.constexpr,
):
    A_PACK: tl.constexpr = 2 if A == "e2m1" else 1
    B_PACK: tl.constexpr = 2 if B == "e2m1" else 1
    total = tl.zeros((128, BN), tl.float32)
    for step in range(K // 256):
        x, y = a.load([0, step * 256 // A_PACK]), b.load([0, step * 256 // B_PACK])
        x_scales = _load_scales(a_scales, step, 128, K // BLOCK, 256 // BLOCK, BLOCKED)
        y_scales = _load_scales(b_scales, step, BN, K // BLOCK, 256 // BLOCK, BLOCKED)
        total = tl.dot_scaled(x, x_scales, A, y.T, y_scales, B, total)
    tl.store(c + tl.arange(0, 128)[:, None] * BN + tl.arange(0, BN)[None, :], total)


@triton.jit
def _load_scales(scales, step, ROWS: tl.constexpr, TOTAL: tl.constexpr, COUNT: tl.constexpr, BLOCKED: tl.constexpr):
    if BLOCKED:
        tile = scales.load([0, 0, step * COUNT // 4, 0, 0]).reshape(ROWS // 128, COUNT // 4, 32, 4, 4)
        return tile.trans(0, 3, 2, 1, 4).reshape(ROWS, COUNT)
    else:
        return tl.load(scales + tl.arange(0, ROWS)[:, None] * TOTAL + step * COUNT + tl.arange(0, COUNT)[None, :])


@triton.jit
def split_k_matmul(a, b, c, lock, HOW: tl.constexpr):
    k = tl.program_id(0) * 64
    part = tl.dot(a.load([0, k]), b.load([0, k]).T)
    if HOW == "tma":
        c.atomic_add([0, 0], part)
    else:
        places = c + tl.arange(0, 64)[:, None] * 32 + tl.arange(0, 32)[None, :]
        if HOW == "atomic":
            tl.atomic_add(places, part, sem="relaxed")
        else:
            # The CTAs take turns, last first, so most have to wait for one that starts after them.
            turn = tl.num_programs(0) - 1 - tl.program_id(0)
            while tl.atomic_cas(lock, turn, turn) != turn:
                pass
            tl.store(places, tl.load(places, cache_modifier=".cg") + part)
            tl.debug_barrier()
            tl.atomic_xchg(lock, turn + 1)


@triton.jit
def gather_scatter(source, target, order):
    rows = tl.arange(0, 32)
    target.scatter(source.gather(tl.load(order + rows), 0), 31 - rows, 0)


@triton.jit
def row_statistics(x, out, N: tl.constexpr):
    """Reductions, scans and a sort: shuffles, and traffic through shared memory."""
    at = tl.arange(0, N)
    row = tl.load(x + tl.program_id(0) * N + at)
    out += tl.program_id(0) * 4 * N
    tl.store(out + at, tl.cumsum(row, 0))
    tl.store(out + N + at, tl.sort(row))
    tl.store(out + 2 * N + at, row * tl.argmax(row, 0) - tl.sum(row) // 7)
    tl.store(out + 3 * N + at, tl.histogram(tl.abs(row), N))


@triton.jit
def softmax(x, out, N, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * N + at, at < N, -float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + tl.program_id(0) * N + at, tl.log(weights / tl.sum(weights)), at < N)
