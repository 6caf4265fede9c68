"""Block-scaled products have plans like any other."""

from dataclasses import replace

import numpy as np
import pytest

import gemm
from tests.gemm.scaled.exact import exact_operand

OPTIONS = {"backend": "sim", "arch": "sm_120a", "out_dtype": "float32"}


def test_a_plan_serves_other_operands_and_other_tensor_scales():
    (a, _), (b, b_values) = exact_operand("nvfp4", (9, 64)), exact_operand("nvfp4", (24, 64))
    plan = gemm.plan(a, b, alpha=0.5, **OPTIONS)
    other, values = exact_operand("nvfp4", (9, 64), seed=1)
    np.testing.assert_array_equal(plan(other, b), 0.5 * values @ b_values.T)
    np.testing.assert_array_equal(plan(replace(other, tensor_scale=4.0), b), 2 * values @ b_values.T)


def test_a_plan_explains_its_copies_and_refuses_other_operands():
    (a, _), (b, _) = exact_operand("mxfp8", (9, 128), layout="row_major"), exact_operand("mxfp8", (24, 128))
    plan = gemm.plan(a, b, **OPTIONS)
    first, copy, product = plan.explain().splitlines()[:3]
    assert first == "M, N, K = 9, 24, 128 in mxfp8 on the sm_120a simulator"
    assert (copy.split()[1:3], product.split()[1].partition("(")[0]) == (["copy", "a_scales"], "sm120_gemm")
    for other, message in [
        (exact_operand("mxfp8_e5m2", (9, 128), layout="row_major")[0], "were .*mxfp8.* when planned"),
        (exact_operand("mxfp8", (10, 128), layout="row_major")[0], r"a is .*\(10, 128\)"),
        (a.data, "must be a ScaledTensor"),
    ]:
        with pytest.raises(gemm.GemmError, match=message):
            plan(other, b)


def test_supports_knows_which_gpus_have_block_scales():
    a, _ = exact_operand("mxfp4", (8, 128))
    assert gemm.supports(a, a, **OPTIONS)
    assert "no block-scaled MMA" in gemm.supports(a, a, backend="sim", arch="sm_90a").reason
