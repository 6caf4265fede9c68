import math

import ml_dtypes
import numpy as np
import pytest

import gemm
from gemm import GemmError, ScaledTensor
from gemm.kernels.helpers.scaled_launches import maxima_launch, quantize_fp8_launch
from gemm.problem.views import merged

BLOCKS = {"fp8_tensor": (999, 999), "fp8_row": (1, 999), "fp8_1x128": (1, 128), "fp8_128x128": (128, 128)}
E4M3 = ml_dtypes.float8_e4m3fn


def uneven(shape, dtype=np.float32):
    random = np.random.default_rng(shape)
    return (random.standard_normal(shape) * 2.0 ** random.integers(-4, 5, (*shape[:-1], 1))).astype(dtype)


@pytest.mark.parametrize("name", BLOCKS)
def test_each_block_is_scaled_to_the_largest_element(name):
    x, (height, width) = uneven((130, 300)), BLOCKS[name]
    tensor = gemm.quantize(x, name)
    scales = tensor.scales.reshape(math.ceil(130 / height), math.ceil(300 / width))
    for (down, across), scale in np.ndenumerate(scales):
        block = np.s_[down * height : (down + 1) * height, across * width : (across + 1) * width]
        assert scale == abs(x[block]).max() / np.float32(448)
        np.testing.assert_array_equal(tensor.data[block], (x[block] / scale).astype(E4M3))
        np.testing.assert_array_equal(tensor.dequantize()[block], tensor.data[block].astype(np.float32) * scale)


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("shape", [(5,), (2, 3, 4, 130), (0, 7), (3, 0)])
def test_any_shape_comes_back(name, shape):
    x = uneven(shape)
    np.testing.assert_allclose(gemm.quantize(x, name).dequantize(), x, rtol=2**-4, atol=2**-10)


@pytest.mark.parametrize(("rows", "pitch"), [(8, 32), (5, 32), (9, 48)])
def test_the_scales_of_strips_lie_in_aligned_columns(rows, pitch):
    scales = gemm.quantize(uneven((2, rows, 300)), "fp8_1x128").scales
    assert (scales.shape, scales.strides) == ((2, rows, 3), (3 * pitch, 4, pitch))


def test_torchs_operator_has_the_strides_that_it_tells_the_compiler():
    torch = pytest.importorskip("torch")
    from gemm.scaled import torch_quantize

    x = torch.from_numpy(uneven((2, 5, 300)))
    real, fake = (torch_quantize.call(one, "fp8_1x128")[1] for one in (x, x.to("meta")))
    assert real.stride() == fake.stride() == (24, 1, 8)


def test_the_ends_of_the_range_stay_finite_and_what_is_not_becomes_nan():
    largest = np.finfo(np.float32).max
    x = np.float32([[-largest, largest], [0, -0.0], [2.0**-130, 0], [np.inf, 2], [3.5, np.nan]])
    expected = np.where(np.isfinite(x), x, np.nan)
    np.testing.assert_array_equal(gemm.quantize(x, "fp8_row").dequantize(), expected)


@pytest.mark.parametrize(
    ("name", "dtype", "k"),
    [
        ("fp8_tensor", np.float32, 136),
        ("fp8_row", np.float16, 1100),
        ("fp8_1x128_e5m2", ml_dtypes.bfloat16, 264),
        ("fp8_128x128", np.float32, 131),
    ],
)
def test_the_kernel_gives_the_hosts_bits(executor, name, dtype, k):
    x = uneven((2, 130 if name == "fp8_128x128" else 5, k), dtype)
    x[0, 1], x[0, 2], x[1, 0, :3] = 0, x[0, 2] * 2.0**-70, [np.inf, np.nan, -0.0]
    expected = gemm.quantize(x, name)
    data, scales = np.zeros(x.shape, np.uint8), np.zeros_like(expected.scales)
    maxima = np.zeros(8, np.float32) if name == "fp8_tensor" else None
    first = [] if maxima is None else [maxima_launch(x, maxima, executor.arch)]
    executor.run(*first, quantize_fp8_launch(x, name, data, merged("scales", scales), maxima, executor.arch))
    np.testing.assert_array_equal(scales, expected.scales)
    np.testing.assert_array_equal(data, expected.data.view(np.uint8))


DATA = np.ones((256, 384), E4M3)
BY_BLOCK, BY_ROW = np.arange(1, 7, dtype=np.float32).reshape(2, 3), np.arange(256, dtype=np.float32)


@pytest.mark.parametrize(
    ("data", "scales", "name", "expected"),
    [
        (DATA, np.asfortranarray(BY_BLOCK), "fp8_128x128", BY_BLOCK),
        (DATA, BY_BLOCK.astype(ml_dtypes.bfloat16), "fp8_128x128", BY_BLOCK),
        (DATA, np.pad(BY_BLOCK, ((0, 0), (0, 1)), constant_values=np.nan), "fp8_128x128", BY_BLOCK),
        (DATA.view(np.uint8), BY_BLOCK.reshape(2, 1, 3, 1), "fp8_128x128", BY_BLOCK),
        (DATA, BY_ROW, "fp8_row", BY_ROW[:, None]),
        (DATA.astype(ml_dtypes.float8_e5m2), BY_ROW[None], "fp8_row", BY_ROW[:, None]),
        (DATA, np.float32([3]), "fp8_tensor", np.float32([[3]])),
        (DATA.reshape(2, 128, 384), np.float32([3, 5]), "fp8_tensor", np.float32([[3], [5]])),
    ],
)
def test_scales_are_taken_as_checkpoints_and_torch_have_them(data, scales, name, expected):
    spread = np.kron(expected, np.ones(np.floor_divide(DATA.shape, expected.shape)))
    np.testing.assert_array_equal(ScaledTensor(data, scales, name).dequantize().reshape(DATA.shape), spread)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ScaledTensor(DATA, BY_BLOCK.T, "fp8_128x128"), r"has \(2, 3\): pass scales.mT"),
        (lambda: ScaledTensor(DATA, BY_BLOCK, "fp8_1x128"), r"has \(256, 3\): check the format"),
        (lambda: ScaledTensor(DATA, BY_ROW.astype(np.float64), "fp8_row"), "scales is float64"),
        (lambda: ScaledTensor(DATA.view(ml_dtypes.float8_e4m3fnuz), BY_ROW, "fp8_row"), "data is float8_e4m3fnuz"),
        (lambda: ScaledTensor(DATA, BY_ROW, "fp8_row", layout="blocked"), "fp8 needs neither"),
        (lambda: ScaledTensor(DATA, 2.0, "fp8_tensor"), "scales is a float, not an array"),
        (lambda: gemm.quantize(BY_ROW, "fp8_row", tensor_scale=2.0), "only nvfp4 has one"),
        (lambda: gemm.scaled_matmul(*(gemm.quantize(BY_BLOCK, f) for f in ("fp8_row", "mxfp8"))), "an fp8 format for"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(GemmError, match=message):
        call()
