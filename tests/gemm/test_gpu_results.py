"""Results on a GPU, against torch, on both backends."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemm
from tests.gemm.on_gpu import exact, integers, torch
from tests.gemm.operands import GUARD, small_integers
from tests.gemm.views import calls

pytestmark = pytest.mark.gpu

SIZES = st.sampled_from([1, 2, 3, 8, 24, 64, 65, 130, 256, 520, 0])
RESULTS = st.sampled_from([torch.bfloat16, torch.float16, torch.float32])
FUNCTIONS = {name: getattr(torch.nn.functional, name) for name in ("relu", "silu", "gelu")}


def placed(view, buffer):
    return buffer.as_strided(view.shape, view.strides, view.offset)


@settings(max_examples=250)
@given(
    call=calls(SIZES),
    dtype=st.sampled_from([torch.bfloat16, torch.float16]),
    out_dtype=st.none() | RESULTS,
    bias_dtype=st.none() | RESULTS,
    activation=st.none() | st.sampled_from(list(FUNCTIONS)),
    alpha=st.sampled_from([1.0, 1.0, -0.25]),
)
def test_drawn_views_agree_with_torch(backend, call, dtype, out_dtype, bias_dtype, activation, alpha):
    torch.manual_seed(0)
    # With sums this large, rounding them before the bias is added shows.
    a, b = (placed(view, scale * integers(view.size, dtype=dtype)) for view, scale in zip(call, (1, 7), strict=False))
    bias = call[2] and placed(call[2], integers(call[2].size, dtype=bias_dtype or dtype))
    guarded = call[3] and torch.full((call[3].size,), GUARD, dtype=out_dtype or dtype, device="cuda")
    out = call[3] and placed(call[3], guarded)
    fused = {"bias": bias, "activation": activation, "alpha": alpha}
    result = gemm.matmul(a, b, out=out, out_dtype=out_dtype, backend=backend, **fused)

    sums = alpha * (a.double() @ b.double())
    if bias is not None:
        sums = sums + (bias if b.ndim > 1 else bias[0])
    expected = FUNCTIONS.get(activation, torch.clone)(sums).to(out_dtype or dtype)
    rounding = {"rtol": 2**-7, "atol": 2e-3} if activation in ("silu", "gelu") else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(result, expected, **rounding)
    if out is not None:
        out.fill_(GUARD)
        assert (guarded == GUARD).all()


@pytest.mark.parametrize("shape", [(300, 512, 3420), (40, 50257, 768), (2048, 1024, 3420), (2, 4, 3)], ids=str)
def test_shapes_that_tma_cannot_take(backend, shape):
    m, n, k = shape
    a = integers(m, k)
    for b in (integers(k, n), integers(n, k).T):
        assert torch.equal(gemm.matmul(a, b, backend=backend), exact(a, b))


@pytest.mark.parametrize(("n", "k"), [(12288, 64), (64, 12288)])
def test_the_last_rows_are_right_beyond_2_to_the_31_elements(backend, n, k):
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB of GPU memory")
    a, b, bias = integers(175000, k + 8), integers(n, k).T, integers(n)
    for view, activation in ((a[:, :k], None), (a[:, 1 : k + 1], "relu")):
        result = gemm.matmul(view, b, bias=bias, activation=activation, backend=backend)
        for rows in (slice(0, 300), slice(-300, None)):
            expected = exact(view[rows], b, bias)
            assert torch.equal(result[rows], expected.relu() if activation else expected)


def test_a_thousand_unsynchronised_calls_give_the_same_bits(backend):
    a, b = (torch.randn(rows, 15360, dtype=torch.bfloat16, device="cuda") for rows in (908, 3840))
    first = gemm.matmul(a, b.T, backend=backend)
    differing = sum((gemm.matmul(a, b.T, backend=backend) != first).sum() for _ in range(1000))
    assert differing == 0
    torch.testing.assert_close(first, exact(a, b.T), rtol=2**-7, atol=0.05)


@pytest.mark.gpu(or_virtual=True)
def test_numpy_arrays_go_there_and_back(backend):
    a, b = small_integers((3, 40, 64))[::-1], small_integers((64, 48))
    np.testing.assert_array_equal(
        gemm.matmul(a, b, backend=backend), (a.astype(float) @ b.astype(float)).astype(a.dtype)
    )


def test_cupy_arrays_give_cupy_arrays(backend):
    cupy = pytest.importorskip("cupy")
    a, b = small_integers((2, 70, 64), "f16"), small_integers((64, 48), "f16")
    with cupy.cuda.Stream(non_blocking=True):
        left, right = cupy.asarray(a), cupy.asarray(b)
        here = gemm.matmul(left[:, ::-1], right, backend=backend)
        there = gemm.matmul(left, right, backend=backend, stream=(other := cupy.cuda.Stream(non_blocking=True)))
        other.synchronize()
        assert isinstance(here, cupy.ndarray)
        np.testing.assert_array_equal(here.get(), a[:, ::-1] @ b)
        np.testing.assert_array_equal(there.get(), a @ b)


def test_jax_arrays_give_jax_arrays(backend, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")
    a, b = small_integers((70, 64)), small_integers((64, 48))
    result = gemm.matmul(jax.device_put(a), jax.device_put(b), backend=backend)
    assert isinstance(result, jax.Array)
    np.testing.assert_array_equal(np.asarray(result), (a.astype(float) @ b.astype(float)).astype(a.dtype))


@pytest.mark.parametrize("name", ["cudnn", "cutlass", "tgv", "cublaslt", "tinygemm", "cutile", "cute-dsl", "auto"])
def test_mm_bf16_takes_a_bias_and_every_result_type_under_every_name(name):
    a, b, bias = integers(5, 256), integers(128, 256).T, integers(128)
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        assert torch.equal(gemm.mm_bf16(a, b, bias, True, None, dtype, name), exact(a, b, bias, dtype))
