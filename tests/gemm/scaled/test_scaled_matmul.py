"""`scaled_matmul`, and what tends to go wrong with scales."""

import ml_dtypes
import numpy as np
import pytest

from gemm import GemmError, ScaledTensor, quantize, reference, scaled_matmul
from tcgen05.runtime import Simulator
from tests.conftest import EXECUTORS, executor_for
from tests.gemm.scaled.exact import exact_operand, tensor_of


def multiplier(executor):
    backend = "sim" if isinstance(executor, Simulator) else "generated"
    return lambda a, b, **options: scaled_matmul(a, b, backend=backend, arch=executor.arch, **options)


@pytest.fixture
def on_sm100(blackwell):
    return multiplier(blackwell)


@pytest.fixture(params=[("sm_100a", "sm_103a", "sm_110a"), ("sm_120a", "sm_121a")], ids=["sm100", "sm120"])
def family(request):
    return request.param


@pytest.fixture(params=EXECUTORS)
def on_each(request, family):
    return multiplier(executor_for(request.param, family[0], also=family))


@pytest.mark.parametrize("m", [1, 7, 33])
def test_the_padding_of_scales_is_never_read(on_each, m):
    (a, a_values), (b, b_values) = (exact_operand("nvfp4", (rows, 464), padding=0x7F) for rows in (m, 40))
    np.testing.assert_array_equal(on_each(a, b, out_dtype=np.float32), a_values @ b_values.T)


def test_the_layout_travels_with_the_scales(on_sm100):
    """128 x 4 scales take 512 bytes either way."""
    b, b_values = exact_operand("mxfp8", (40, 128), seed=1)
    for layout in ("blocked", "row_major"):
        a, a_values = exact_operand("mxfp8", (128, 128), layout=layout)
        np.testing.assert_array_equal(on_sm100(a, b, out_dtype=np.float32), a_values @ b_values.T)
        with pytest.raises(GemmError, match="check which order"):
            ScaledTensor(a.data, a.scales, "mxfp8", layout="row_major" if layout == "blocked" else "blocked")
    with pytest.raises(TypeError, match="layout"):
        ScaledTensor(a.data, a.scales, "mxfp8")


def test_each_band_of_rows_has_its_own_scales(on_each):
    a = tensor_of(np.ones((256, 256)), np.repeat([1, 2], 128)[:, None] * np.ones(8), "mxfp8")
    b = tensor_of(np.ones((128, 256)), np.ones((128, 8)), "mxfp8")
    np.testing.assert_array_equal(
        on_each(a, b, out_dtype=np.float32), np.repeat([256, 512], 128)[:, None] * np.ones(128)
    )


@pytest.mark.parametrize(
    "names", [("mxfp8", "mxfp4"), ("mxfp6", "mxfp6"), ("mxfp4", "mxfp4"), ("nvfp4", "nvfp4")], ids=str
)
def test_quantised_values_with_a_fused_epilogue(on_sm100, names):
    random = np.random.default_rng(0)
    a, b = (
        quantize(random.standard_normal((rows, 300), np.float32), x) for rows, x in zip((9, 77), names, strict=True)
    )
    bias = random.standard_normal(77).astype(ml_dtypes.bfloat16)
    result = on_sm100(a, b, bias=bias, activation="silu", alpha=0.25, pdl=True)
    assert result.dtype == ml_dtypes.bfloat16
    assert reference.compare(result, a.dequantize(), b.dequantize().T, bias, "silu", 0.25).wrong == 0


@pytest.mark.parametrize(("a_stack", "b_stack"), [((3,), (3,)), ((3,), ()), ((1,), (2,))])
def test_stacks(on_sm100, a_stack, b_stack):
    a, a_values = exact_operand("nvfp4", (*a_stack, 5, 128), layout="row_major")
    b, b_values = exact_operand("nvfp4", (*b_stack, 136, 128))
    np.testing.assert_array_equal(on_sm100(a, b, out_dtype=np.float32), a_values @ b_values.mT, strict=False)


def test_strided_views_of_typed_arrays(on_sm100):
    whole, values = exact_operand("mxfp8", (40, 256), layout="row_major")
    data, scales = whole.data.view(ml_dtypes.float8_e4m3fn), whole.scales.view(ml_dtypes.float8_e8m0fnu)
    a = ScaledTensor(np.asfortranarray(data)[::-2, 32:], scales[::-2, 1:], "mxfp8", layout="row_major", tensor_scale=2)
    b = ScaledTensor(data[:, 32:], np.asfortranarray(scales)[:, 1:], "mxfp8", layout="row_major")
    guarded = np.full((42, 22), -7, np.float32)
    out = guarded[1:-1, 1:-1].T
    assert on_sm100(a, b, out=out) is out
    np.testing.assert_array_equal(guarded.T, np.pad(2 * values[::-2, 32:] @ values[:, 32:].T, 1, constant_values=-7))


def test_empty_sizes(on_sm100):
    def zeros(*shape):
        return quantize(np.zeros(shape), "nvfp4")

    assert on_sm100(zeros(0, 32), zeros(3, 32)).shape == (0, 3)
    assert on_sm100(zeros(3, 32), zeros(0, 32)).shape == (3, 0)
    out, bias = np.full((2, 3), np.nan, np.float32), np.float32([-1, 0, 2])
    on_sm100(zeros(2, 0), zeros(3, 0), bias=bias, activation="silu", out=out)
    np.testing.assert_allclose(out, np.tile(bias / (1 + np.exp(-bias)), (2, 1)), rtol=1e-5)


A = quantize(np.ones((4, 64)), "mxfp8")


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (np.ones((4, 64)), {}, "b is a ndarray.*quantize"),
        (quantize(np.ones((64, 4)), "mxfp8"), {}, "K last"),
        (quantize(np.ones(64), "mxfp8"), {}, "a matrix or a stack"),
        (quantize(np.ones((4, 64)), "nvfp4"), {}, "one type of scale"),
        (A, {"arch": "sm_90a"}, "sm_90a has no block-scaled MMA"),
        (A, {"arch": "sm_80"}, "sm_80 has no block-scaled MMA"),
        (A, {"backend": "cublaslt"}, "only our own kernels"),
        (A, {"bias": np.ones(5, np.float32)}, "bias has shape"),
        (A, {"out": np.ones((4, 5), np.float32)}, "out has shape"),
        (A, {"out": A.data.view(np.float32)[:, :4]}, "out overlaps a"),
        (A, {"activation": "tanh"}, "activation is 'tanh'"),
    ],
)
def test_refusals(b, options, message):
    with pytest.raises(GemmError, match=message):
        scaled_matmul(A, b, **{"backend": "sim", **options})
