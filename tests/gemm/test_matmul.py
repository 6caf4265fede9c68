import warnings

import ml_dtypes
import numpy as np
import pytest

import gemm
from gemm import plans, reference
from gemm.dispatch import executors
from tcgen05.runtime import DriverError, Gpu
from tests.gemm.operands import GUARD, small_integers


@pytest.fixture(params=["sm_100a", "sm_90a", pytest.param("gpu", marks=pytest.mark.gpu)])
def where(request):
    return {"backend": "generated"} if request.param == "gpu" else {"backend": "sim", "arch": request.param}


def assert_exact(result, a, b, **fused):
    exact = reference.reference(a, b, **fused).astype(result.dtype)
    np.testing.assert_array_equal(result.astype(np.float32), exact.astype(np.float32))


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 4, 3), (5, 72, 64), (40, 24, 1000), (200, 257, 100)], ids=str)
def test_any_shape_is_exact(where, shape):
    m, n, k = shape
    a, b = small_integers((m, k)), small_integers((k, n))
    result = gemm.matmul(a, b, **where)
    assert result.dtype == a.dtype
    assert_exact(result, a, b)


def test_random_data_is_within_rounding_with_everything_fused(where):
    random = np.random.default_rng(0)
    a, b, bias = (random.standard_normal(shape).astype(np.float16) for shape in ((70, 96), (96, 88), 88))
    fused = {"bias": bias, "activation": "gelu", "alpha": 0.3}
    result = gemm.matmul(a, b, out_dtype=np.float32, **fused, **where)
    assert result.dtype == np.float32
    assert reference.compare(result, a, b, **fused).wrong == 0


def test_views_of_one_shape_in_any_order_leave_the_guards_alone(where):
    wide, b = small_integers((64, 136)), small_integers((64, 40))
    views = [wide[:, :64], wide[:, :64].T, np.broadcast_to(wide[0, :64], (64, 64)), wide[:, 1:65], wide[::-1, :128:2]]
    for a in [*views, views[0]]:
        guarded = np.full((66, 90), GUARD, np.float32)
        out = guarded[1:65, 3:83:2]
        assert gemm.matmul(a, b, out=out, **where) is out
        assert_exact(out, a, b)
        out[...] = GUARD
        assert (guarded == GUARD).all()


def test_empty_sizes(where):
    def zeros(*shape):
        return np.zeros(shape, np.float16)

    assert gemm.matmul(zeros(0, 8), zeros(8, 4), **where).shape == (0, 4)
    assert gemm.matmul(zeros(4, 8), zeros(8, 0), **where).shape == (4, 0)
    bias, out = np.float32([-2, 0, 3]), np.full((5, 3), np.nan, np.float32)
    gemm.matmul(zeros(5, 0), zeros(0, 3), bias=bias, activation="silu", out=out, **where)
    np.testing.assert_allclose(out, np.tile(bias / (1 + np.exp(-bias)), (5, 1)), rtol=1e-6)


def test_the_activation_may_be_the_users_own(where):
    pytest.importorskip("cutlass")
    a, b = small_integers((64, 32)), small_integers((32, 48))
    for shift in (1.0, 2.0):
        result = gemm.matmul(a, b, activation=lambda x, shift=shift: x * x + shift, out_dtype=np.float32, **where)
        np.testing.assert_array_equal(result, reference.reference(a, b) ** 2 + shift)


@pytest.mark.parametrize(("activation", "dtype"), [("silu", np.float32), ("silu", np.float16), ("gelu", np.float32)])
def test_activations_hold_over_the_whole_range(where, activation, dtype):
    bias = np.float32([*np.linspace(-12, 12, 241), -1e4, -100, 1e-20, 100, 1e4, np.inf, np.nan])
    a, b = np.zeros((1, 0), np.float16), np.zeros((0, bias.size), np.float16)
    result = gemm.matmul(a, b, bias=bias, activation=activation, out_dtype=dtype, **where)
    exact = reference.reference(a, b, bias, activation)
    tolerance = {"rtol": 1e-6, "atol": 3e-7} if dtype == np.float32 else {"rtol": 2**-11, "atol": 1e-4}
    np.testing.assert_allclose(result, exact, **tolerance)


A, B = np.ones((8, 16), np.float16), np.ones((16, 24), np.float16)
SQUARE = np.ones((16, 16), np.float16)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (A, B.T, {}, r"a has shape \(8, 16\) and b has \(24, 16\).*transpose b"),
        (A[0, 0, ...], B, {}, r"a has shape \(\)"),
        (np.stack([A] * 2), np.stack([B] * 3), {}, "axes before the last two must be equal or 1"),
        (A, B, {"activation": ["silu"]}, r"activation is \['silu'\]"),
        (A, B, {"stream": "default"}, "stream is 'default'"),
        (A.astype(np.float32), B, {}, "a is float32, but operands must be float16 or bfloat16"),
        (A, B.astype(ml_dtypes.bfloat16), {}, "a is float16 and b is bfloat16"),
        ([[1.0]], B, {}, "a is a list"),
        (A, None, {}, "b is a NoneType"),
        (A, B, {"bias": np.ones(8, np.float16)}, r"bias has shape \(8,\).*\(24,\)"),
        (A, B, {"bias": np.ones(24)}, "bias is float64"),
        (A, B, {"activation": "tanh"}, "activation is 'tanh'"),
        (A, B, {"alpha": "2"}, "alpha is '2'"),
        (A, B, {"out": np.ones((24, 8), np.float16)}, r"out has shape \(24, 8\)"),
        (A, B, {"out": np.broadcast_to(np.float16(0), (8, 24))}, "read-only"),
        (A, B, {"out": np.lib.stride_tricks.as_strided(B.copy(), (8, 24), (2, 2))}, "share memory"),
        (SQUARE, SQUARE.copy(), {"out": SQUARE}, "out overlaps a"),
        (A, B, {"out": np.ones((8, 24), np.float16), "out_dtype": np.float32}, "must agree"),
        (A, B, {"out_dtype": np.int32}, "out_dtype is int32"),
        (A, B, {"out_dtype": "nonsense"}, "out_dtype is 'nonsense'"),
        (A, B, {"backend": "fast"}, "backend is 'fast'"),
        (A, B, {"arch": "sm_42"}, "unknown architecture 'sm_42'"),
    ],
)
def test_bad_arguments_are_named(a, b, options, message):
    with pytest.raises(ValueError, match=message):
        gemm.matmul(a, b, **{"backend": "sim", **options})


def test_out_may_interleave_with_an_input():
    buffer, b = small_integers((16, 32)), small_integers((16, 16))
    gemm.matmul(buffer[:, :16], b, out=buffer[:, 16:], backend="sim")
    assert_exact(buffer[:, 16:], buffer[:, :16], b)


def test_without_a_gpu_auto_simulates_and_says_so_once(monkeypatch):
    monkeypatch.setattr(Gpu, "find", lambda: None)
    monkeypatch.setattr(executors, "_announced", set())
    monkeypatch.setattr(plans, "_plans", {})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [gemm.matmul(A, B) for _ in range(2)]
    (warning,) = (entry for entry in caught if entry.category is gemm.SimulatedWarning)
    assert "sm_100a" in str(warning.message)
    assert warning.filename == __file__
    assert all((result == 16).all() for result in results)


def test_without_a_gpu_generated_is_an_error_not_a_fallback():
    if Gpu.find():
        pytest.skip("this machine has a GPU")
    with pytest.raises(DriverError, match="NVIDIA driver"):
        gemm.matmul(A, B, backend="generated")
