"""`quantize` and `ScaledTensor`: the host's rounding against the formats' definitions, and the kernel against that."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from descriptors import ScaleLayout, element_type
from gemm import GemmError, ScaledTensor, quantize
from gemm.kernels.helpers.scaled_launches import maxima_launch, quantize_launch
from gemm.problem.formats import FORMATS
from tests.gemm.scaled.exact import exact_operand


def awkward_values(shape, dtype=np.float32, seed=0):
    """Rows of very different sizes, with ties, zeros and what is not finite."""
    random = np.random.default_rng(seed)
    least, most = (-20, 12) if dtype == np.float16 else (-140, 120)
    values = random.standard_normal(shape) * 2.0 ** random.integers(-8, 2, shape)
    values[..., ::2, :] = random.integers(-96, 97, values[..., ::2, :].shape) / 16
    values[..., 1::3, :] *= 2.0 ** random.integers(least, most, (*values[..., 1::3, :].shape[:-1], 1))
    values[..., 2, :32], values[..., 3, 5], values[..., 4, 40] = 0, np.nan, -np.inf
    return values.astype(dtype)


def test_bytes_worked_out_by_hand():
    x = np.float32([[0.5, -6, 2.5, 3.5, *[0] * 28]]) * 4
    tensor = quantize(x, "mxfp4")
    assert tensor.data[0, :2].tolist() == [0xF1, 0x64]  # the first element is the low half; ties go to 2 and 4
    assert tensor.scales.reshape(-1)[0] == 127 + 2
    assert quantize(x, "mxfp6").data[0, :3].tolist() == [0x04, 0x2F, 0x59]  # codes 0x04, 0x3C, 0x12 and 0x16
    assert quantize(x, "nvfp4").scales.reshape(-1)[:2].tolist() == [0x7E, 0]
    assert quantize(x, "nvfp4").tensor_scale == pytest.approx(24 / (6 * 448))


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=10)
@given(shape=st.lists(st.integers(1, 40), min_size=1, max_size=3), power=st.integers(-60, 60))
def test_each_element_is_the_nearest_that_its_scale_allows(name, shape, power):
    form, x = FORMATS[name], (np.random.default_rng(shape).standard_normal(shape) * 2.0**power).astype(np.float32)
    tensor = quantize(x, name)
    layout = ScaleLayout((1, *shape)[-2], -(-shape[-1] // form.block))
    scales = np.array([layout.from_blocked(part) for part in tensor.scales.reshape(-1, layout.nbytes)])
    scales = scales.view(element_type(form.scale).numpy).astype(np.float64) * tensor.tensor_scale
    scales = scales.repeat(form.block, axis=-1)[..., : shape[-1]].reshape(shape)
    grid = np.arange(2**form.bits, dtype=np.uint8).view(element_type(form.element).numpy).astype(np.float64)
    grid = grid[np.isfinite(grid)]

    least_error = abs(x[..., None] - scales[..., None] * grid).min(axis=-1)
    assert tensor.shape == x.shape and tensor.dequantize().dtype == np.float32
    assert (abs(tensor.dequantize() - x) <= least_error + 1e-6 * abs(x)).all()
    assert (abs(x) <= scales * grid.max() * (1.07 if name == "nvfp4" else 1)).all()  # e4m3 scales round to nearest
    assert (abs(x) / scales).max() > grid.max() / 2


@pytest.mark.parametrize("name", ["mxfp8", "mxfp6", "mxfp4", "nvfp4"])
def test_what_is_not_finite_spoils_only_its_block(name):
    x, block = np.ones((2, 96), np.float32), FORMATS[name].block
    x[0, 33], x[1, 0] = np.nan, np.inf
    expected = np.ones_like(x)
    expected[0, 32 : 32 + block] = expected[1, :block] = np.nan
    np.testing.assert_allclose(quantize(x, name).dequantize(), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(0, 32), (3, 0), (0, 2, 32), (2, 2, 3, 40)])
@pytest.mark.parametrize("name", ["mxfp6", "nvfp4"])
def test_zeros_of_any_shape(name, shape):
    np.testing.assert_array_equal(
        quantize(np.zeros(shape), name).dequantize(), np.zeros(shape, np.float32), strict=True
    )


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("mxfp8", np.float32),
        ("mxfp8_e5m2", np.float16),
        ("mxfp6", ml_dtypes.bfloat16),
        ("mxfp6_e3m2", np.float32),
        ("mxfp4", ml_dtypes.bfloat16),
        ("nvfp4", np.float32),
        ("nvfp4", np.float16),
    ],
)
def test_the_kernel_gives_the_hosts_bits(executor, name, dtype):
    x = awkward_values((1, 20, 600), dtype)[..., ::2]
    expected = quantize(x, name, tensor_scale=0.003 if name == "nvfp4" else None)
    data = np.full_like(expected.data, 0xAA)
    scales = np.full_like(expected.scales, 0xAA).reshape(*expected.scales.shape[:3], -1)
    executor.run(quantize_launch(x, name, data, scales, expected.tensor_scale, executor.arch))
    np.testing.assert_array_equal(scales.reshape(expected.scales.shape), expected.scales)
    np.testing.assert_array_equal(data, expected.data)


def test_a_long_vectors_scales_are_not_padded_to_a_block_of_rows(executor, monkeypatch):
    monkeypatch.setattr("gemm.scaled.quantization._LONGEST_BLOCKED_VECTOR", 199)
    x = awkward_values((1, 20, 200))[:, -1:]
    vector, matrix = quantize(x[0, 0], "mxfp8"), quantize(x[0], "mxfp8")
    assert (vector.layout, vector.scales.shape) == ("row_major", (7,))
    np.testing.assert_array_equal(vector.dequantize(), matrix.dequantize()[0])
    data, guarded = np.zeros_like(matrix.data[None]), np.full((1, 1, 9), 0xAA, np.uint8)
    executor.run(quantize_launch(x, "mxfp8", data, guarded[..., :7], 1.0, executor.arch))
    np.testing.assert_array_equal(guarded[0, 0], [*vector.scales, 0xAA, 0xAA])
    np.testing.assert_array_equal(data[0, 0], vector.data)


def test_the_kernel_finds_the_largest_finite_magnitude(executor):
    x, maxima = awkward_values((2, 21, 300)), np.full(8, np.nan, np.float32)
    executor.run(maxima_launch(x, maxima, executor.arch))
    assert maxima.max() == abs(x[np.isfinite(x)]).max()


@pytest.mark.parametrize("layout", ["blocked", "row_major"])
@pytest.mark.parametrize("name", FORMATS)
def test_dequantize(name, layout):
    tensor, values = exact_operand(name, (2, 130, 160), layout=layout, padding=0xFF)
    np.testing.assert_array_equal(tensor.dequantize(), values)


DATA, SCALES = np.zeros((128, 64), np.uint8), np.zeros((128, 4), np.uint8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: quantize(np.ones((2, 32)), "fp4"), "format is 'fp4'.*mxfp4"),
        (lambda: quantize(np.ones((2, 32), int), "mxfp4"), "x is int64"),
        (lambda: quantize([[1.0] * 32], "mxfp4"), "x is a list"),
        (lambda: quantize(np.array(1.0), "mxfp4"), r"shape \(\)"),
        (lambda: quantize(np.ones(32), "mxfp4", tensor_scale=2), "only nvfp4"),
        (lambda: quantize(np.ones(32), "nvfp4", tensor_scale=0), "positive"),
        (lambda: ScaledTensor(DATA, SCALES, "mxfp4", layout="swizzled"), "layout is 'swizzled'"),
        (lambda: ScaledTensor(DATA, SCALES, "nvfp4", layout="row_major"), r"row-major scales have \(128, 8\)"),
        (lambda: ScaledTensor(DATA[:, :60], SCALES, "mxfp4", layout="row_major"), "blocks of 16 bytes"),
        (lambda: ScaledTensor(DATA, SCALES, "mxfp4", layout="row_major", k=96), "k is 96"),
        (lambda: ScaledTensor(DATA, np.zeros(1024, np.uint8)[::2], "mxfp4", layout="blocked"), "strided view"),
        (lambda: ScaledTensor(DATA.view(ml_dtypes.float4_e2m1fn), SCALES, "mxfp4", layout="row_major"), "pack the"),
        (lambda: ScaledTensor(DATA, SCALES.view(ml_dtypes.float8_e4m3fn), "mxfp4", layout="row_major"), "e8m0"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(GemmError, match=message):
        make()
