"""With `batch_invariant`, a row's bits depend on that row and the weights alone."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemm
from gemm.dispatch import executors
from gemm.dispatch.heuristics import Request, rank
from tcgen05.runtime import Simulator
from tcgen05.sim.numerics import tensor_core


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float16)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a", "sm_120a"])
def test_a_row_keeps_its_bits_alone_and_among_others(arch, monkeypatch):
    a, weights = random(70, 1024), random(24, 1024, seed=1)

    def product(rows, **options):
        return gemm.matmul(rows, weights.T, out_dtype=np.float32, backend="sim", arch=arch, **options)

    whole = product(a, batch_invariant=True)
    for rows in (slice(37, 38), slice(61, 70)):
        np.testing.assert_array_equal(product(a[rows], batch_invariant=True), whole[rows])
    assert not rank(Request(1, 24, 1024, "f16"), arch, 4)[0].sums_in_order
    monkeypatch.setattr(executors, "Simulator", partial(Simulator, numerics="hardware"))  # so only the kernel differs
    assert (product(a[37:38]) != whole[37]).any()  # so the option is what kept them


def test_the_simulator_keeps_a_rows_bits_whatever_order_blas_sums_in(monkeypatch):
    def odd_rows_backwards(a, b):
        return np.where(np.arange(len(a))[:, None] % 2, a[:, ::-1].copy() @ b[:, ::-1].copy().T, a @ b.T)

    monkeypatch.setattr(tensor_core, "_product", odd_rows_backwards)
    a, weights = np.tile(random(1, 256), (200, 1)), random(256, 256, seed=1)
    for batch_invariant in (False, True):
        y = gemm.matmul(a, weights.T, out_dtype=np.float32, backend="sim", batch_invariant=batch_invariant)
        assert (y == y[0]).all() == batch_invariant


@settings(max_examples=40)
@given(
    st.sampled_from(["sm_80", "sm_90a", "sm_100a", "sm_120a"]),
    st.integers(1, 40) | st.integers(1, 5000),
    st.integers(1, 4000),
    st.integers(1, 20000),
)
def test_every_shape_has_a_kernel_that_sums_in_order(arch, m, n, k):
    choices = rank(Request(m, 8 * n, 8 * k, batch_invariant=True), arch, 132)
    assert choices
    assert all(choice.sums_in_order for choice in choices)


def test_unaligned_operands_are_copied_at_any_size():
    a, b = random(3, 21), random(21, 8)
    explained = gemm.plan(a, b, backend="sim", arch="sm_90a", batch_invariant=True).explain()
    assert "copy a" in explained
    assert "batch_invariant" in explained


def test_cublaslt_is_refused(virtual_gpu):
    with pytest.raises(gemm.GemmError, match="batch_invariant is set, but cuBLASLt"):
        gemm.matmul(random(8, 8), random(8, 8), backend="cublaslt", batch_invariant=True)


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [{}, {"alpha": 0.3, "activation": "silu"}], ids=["plain", "fused"])
@pytest.mark.parametrize(("n", "k"), [(4096, 4096), (256, 7168), (1000, 60_001), (18944, 1536)])
def test_a_row_keeps_its_bits_at_any_batch_size_on_a_gpu(n, k, fused):
    torch = pytest.importorskip("torch")
    a, weights = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (3000, n))
    options = fused | {"bias": weights[:, 0].contiguous() if fused else None, "batch_invariant": True}
    whole = gemm.matmul(a, weights.T, **options)
    for m in (1, 2, 8, 17, 33, 64, 100, 258, 405, 777, 1500):
        assert torch.equal(gemm.matmul(a[m : 2 * m], weights.T, **options), whole[m : 2 * m]), m
