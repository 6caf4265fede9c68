import ml_dtypes
import numpy as np
import pytest

import gemm
from gemm import GemmError, ScaledTensor
from gemm.dispatch.heuristics import rank
from gemm.dispatch.heuristics.request import request_for
from gemm.kernels.configs import Fusion
from tests.conftest import StrictSimulator
from tests.gemm.products import Product, operand

BLOCKS, SUMS = ("fp8_1x128", "fp8_128x128"), Fusion("f32", scaled=True)
HOPPER = {"backend": "sim", "arch": "sm_90a", "out_dtype": "float32"}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a", "sm_120a"])
def test_a_tensors_scale_and_a_rows_take_the_same_kernel(arch):
    for formats in (("fp8_tensor", "fp8_row"), ("fp8_row", "fp8_tensor")):
        Product(5, 40, 200, formats, SUMS, stack=(2,)).run(backend="sim", arch=arch)


def test_a_checkpoints_weights_are_taken_as_they_are():
    """Ragged blocks and 16-bit scales, by a batch whose elements are not in rows."""
    (a, a_values), (b, b_values) = operand(BLOCKS[0], (2, 3, 136), 0), operand(BLOCKS[1], (136, 136), 1)
    a = ScaledTensor(np.asfortranarray(a.data), a.scales, a.format)
    b = ScaledTensor(b.data, b.scales.astype(ml_dtypes.bfloat16), b.format, tensor_scale=0.5)
    assert gemm.plan(a, b, **HOPPER).explain().startswith("2 x M, N, K = 3, 136, 136 in fp8_1x128 by fp8_128x128")
    np.testing.assert_array_equal(gemm.scaled_matmul(a, b, **HOPPER), a_values @ b_values.T / 2)


def test_the_product_of_two_tiny_scales_keeps_its_digits():
    a, b = (gemm.quantize(np.full((8, 128), 3e-20, np.float32), name) for name in BLOCKS)
    exact = a.dequantize().astype(np.float64) @ b.dequantize().T
    np.testing.assert_allclose(gemm.scaled_matmul(a, b, **HOPPER), exact, rtol=1e-6)
    np.testing.assert_allclose(exact, 1.15e-37, rtol=0.1)


def test_hoppers_short_sums_go_to_fp32_every_128():
    """With wgmma's own arithmetic. Left in the tensor core, this sum would lose 2% to truncation."""
    a, b = (gemm.quantize(abs(normal(8, 8192)), name) for name in BLOCKS)
    product = Product(8, 8, 8192, BLOCKS, SUMS)
    product.a, product.b = a, b
    choice = rank(request_for(product.plan(**HOPPER)._problem), "sm_90a", 4)[0]
    plan, arrays = product.prepared(StrictSimulator("sm_90a", numerics="hardware"), choice)
    plan._run(arrays, plan._addresses_of(arrays), None)
    np.testing.assert_allclose(8 * product.out, a.dequantize().astype(np.float64) @ b.dequantize().T, rtol=2**-10)


def test_a_gpu_with_no_tma_is_refused():
    a = gemm.quantize(normal(8, 128), "fp8_row")
    with pytest.raises(GemmError, match="FP8 kernels need TMA, which sm_80 lacks"):
        gemm.scaled_matmul(a, a, backend="sim", arch="sm_80")


@pytest.mark.gpu
@pytest.mark.parametrize("formats", [BLOCKS, ("fp8_row", "fp8_row")], ids=["blocks", "rows"])
def test_a_rows_bits_do_not_depend_on_the_rows_beside_it(formats):
    x, b = normal(2500, 1024), gemm.quantize(normal(1032, 1024), formats[1])
    options = {"backend": "generated", "batch_invariant": True}
    whole = gemm.scaled_matmul(gemm.quantize(x, formats[0]), b, **options)
    for rows in (np.s_[7:8], np.s_[100:130], np.s_[1:300]):
        np.testing.assert_array_equal(gemm.scaled_matmul(gemm.quantize(x[rows], formats[0]), b, **options), whole[rows])
