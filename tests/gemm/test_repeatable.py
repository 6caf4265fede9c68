"""Every Hopper kernel sums in a fixed order, so random data gives the same bits on every call."""

import pytest

import gemm

SHAPES = {
    "direct": (1, 4096, 4096),
    "warp split-K": (8, 256, 7168),
    "swapped split-K": (17, 2112, 7168),
    "cluster split-K": (100, 1024, 8192),
    "one wave": (200, 6144, 4096),
    "swapped tiles": (700, 4096, 4096),
    "slices of K": (200, 136, 70_000),
    "many waves": (3000, 5000, 1000),
}


@pytest.mark.gpu
@pytest.mark.parametrize("pdl", [False, True])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_thousand_calls_give_the_same_bits(shape, pdl):
    torch = pytest.importorskip("torch")
    m, n, k = shape
    a, weights = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    results = torch.full((50, m, n), torch.nan, device="cuda", dtype=torch.bfloat16)
    first = gemm.matmul(a, weights.T, backend="generated")
    torch.testing.assert_close(
        first.double(), a.double() @ weights.double().T, rtol=2**-8, atol=0.02 * max(1, k / 8192)
    )
    for _ in range(20):
        for out in results.fill_(torch.nan):
            gemm.matmul(a, weights.T, out=out, backend="generated", pdl=pdl)
        assert bool((results == first).all())
