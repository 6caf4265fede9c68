"""Each format at both ends of each input type, products whose scales leave float32's range, and memory."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from gemm import GemmError, matmul, quantize, scaled_matmul
from gemm.kernels.helpers.scaled_launches import quantize_launch
from gemm.problem.formats import FORMATS
from gemm.scaled import rounding

TYPES = [np.float16, ml_dtypes.bfloat16, np.float32]


def ends(dtype):
    """A row for each of the type's extreme values, and for some near them."""
    limits = ml_dtypes.finfo(dtype)
    high = float(limits.max) * np.array([1, -1, 0.97, 0.9, -0.8, 0.51])
    low = float(limits.smallest_normal) * np.array([1, -1, 300, 0.5, 0.25, float(limits.eps)])
    return (np.concatenate([high, low])[:, None] * np.linspace(1, 0, 32)).astype(dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", FORMATS)
def test_the_ends_of_a_type_stay_finite_and_near(name, dtype):
    for row in ends(dtype):
        got, first = quantize(row, name).dequantize(), float(row[0])
        assert np.isfinite(got).all()
        if abs(first) >= 2.0**-128:  # the least that mxfp4 has
            assert got[0] == pytest.approx(first, rel=0.25, abs=0)


def test_a_mask_of_bfloat16s_lowest_value():
    mask = np.full(32, ml_dtypes.finfo(ml_dtypes.bfloat16).min)
    assert (quantize(mask, "mxfp8").dequantize() == -240 * 2.0**120).all()


@pytest.mark.parametrize(
    ("name", "tensor_scale"),
    [*((name, None) for name in FORMATS), ("nvfp4", 1.03e38), ("nvfp4", 2.0**-126)],
)
def test_the_kernel_gives_the_hosts_bits_at_the_ends(hopper, name, tensor_scale):
    x = np.concatenate([ends(dtype).astype(np.float32) for dtype in TYPES])[None]
    expected = quantize(x, name, tensor_scale=tensor_scale)
    assert np.isfinite(expected.dequantize()).all()
    data, scales = np.empty_like(expected.data), np.empty((1, 1, 1, 512), np.uint8)
    hopper.run(quantize_launch(x, name, data, scales, expected.tensor_scale, hopper.arch))
    np.testing.assert_array_equal(scales.ravel(), expected.scales.ravel())
    np.testing.assert_array_equal(data, expected.data)


@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_float64_beyond_float32_is_refused(name):
    with pytest.raises(GemmError, match=r"x holds -1e\+300"):
        quantize(np.array([1, -1e300]), name)


@pytest.mark.parametrize(
    ("name", "left", "right", "alpha"),
    [
        ("nvfp4", 3e-20, 3e-20, 1),  # 1.15e-37, though the tensor scales multiply to 1e-46
        ("nvfp4", 1e-3, 1e-3, -1e-30),
        ("nvfp4", 1e30, 1e30, 1e-30),
        ("mxfp8", 2.0**-120, 2.0**120, 1),
        ("mxfp8", 2.0**-65, 2.0**-65, 1),
    ],
)
def test_a_product_is_right_wherever_its_result_fits(name, left, right, alpha):
    a, b = (quantize(np.full((8, 128), value, np.float32), name) for value in (left, right))
    result = scaled_matmul(a, b, alpha=alpha, out_dtype=np.float32, backend="sim")
    np.testing.assert_allclose(result, 128 * left * right * alpha, rtol=1e-5)


def test_scales_that_overflow_together_leave_a_zero_sum_zero():
    x = np.kron(np.eye(8), np.full(16, 1e30)).astype(np.float32)
    a, bias = quantize(x, "nvfp4"), np.arange(-4, 4, dtype=np.float32)
    result = scaled_matmul(a, a, bias=bias, activation="relu", backend="sim")
    np.testing.assert_array_equal(result.astype(np.float32), np.where(np.eye(8), np.inf, bias.clip(0)))


@pytest.mark.parametrize(("alpha", "value"), [(1e-50, 2.0**60), (-1e39, 2.0**-20)])
def test_an_alpha_that_float32_cannot_hold_is_applied_in_two_halves(alpha, value):
    a = np.full((8, 8), value, ml_dtypes.bfloat16)
    result = matmul(a, a.T, alpha=alpha, out_dtype="float32", backend="sim")
    np.testing.assert_allclose(result, 8 * value**2 * alpha, rtol=1e-6)


@pytest.mark.parametrize("blocks", [1, 3, 50, 1000])
def test_the_size_of_the_pieces_changes_nothing(monkeypatch, blocks):
    x = np.random.default_rng(0).standard_normal((3, 9, 200), np.float32)
    whole = quantize(x, "nvfp4")
    values = whole.dequantize()
    monkeypatch.setattr(rounding, "_BLOCKS_AT_ONCE", blocks)
    pieces = quantize(x, "nvfp4")
    for got, wanted in [(pieces.data, whole.data), (pieces.scales, whole.scales), (pieces.dequantize(), values)]:
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(("shape", "name"), [((1024, 2048), "nvfp4"), ((2**21,), "mxfp8"), ((64, 128, 256), "mxfp6")])
def test_the_host_needs_little_memory_beyond_the_result(shape, name):
    x = np.ones(shape, np.float32)
    tracemalloc.start()
    try:
        quantize(x, name).dequantize()
        assert tracemalloc.get_traced_memory()[1] < 3 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["nvfp4", "mxfp8", "fp8_1x128", "fp8_tensor"])
def test_a_long_vector_of_halves_needs_less_than_twice_its_own_memory(name):
    x = np.ones(2**22, np.float16)
    tracemalloc.start()
    try:
        quantize(x, name)
        assert tracemalloc.get_traced_memory()[1] < 2 * x.nbytes
    finally:
        tracemalloc.stop()
