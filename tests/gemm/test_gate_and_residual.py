import numpy as np
import pytest

import gemm
from gemm import GemmError
from gemm.kernels.configs import Fusion
from tests.gemm.operands import small_integers
from tests.gemm.products import Product, by_place

EVERYTHING = Fusion("f16", scaled=True, bias="f16", activation="silu", gated=True, residual="f16")
HALVES = ("f16", "f16")
AMPERE = {"backend": "sim", "arch": "sm_80"}
A, B, C = small_integers((5, 16), "f16"), small_integers((8, 16), "f16").T, small_integers((5, 8), "f16")


def test_both_are_fused_and_out_may_be_the_residual():
    product = Product(9, 40, 72, HALVES, EVERYTHING, stack=(2,), in_place=True)
    assert "with the gate and the residual fused" in product.plan(**AMPERE).explain()
    product.run(**AMPERE)


@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_a_bundle_with_no_fused_kernel_takes_a_second_pass(bundled, dtype):
    fusion = Fusion(dtype, scaled=True, bias="f16", activation="relu", gated=True, residual=dtype)
    product = Product(9, 40, 72, HALVES, fusion, in_place=True)
    assert "3. a separate epilogue kernel" in product.plan(**bundled).explain()
    product.run(**bundled)


@pytest.mark.parametrize(
    ("a", "b", "gate"),
    [
        (A[0], B, B[:, ::-1]),
        (A, B[:, 0], B[:, 1]),
        (A, B, np.ascontiguousarray(-B)),
        (np.stack([[A] * 3, [-A] * 3]).swapaxes(0, 1), np.stack([B, -B]), np.stack([B, B])),
        (A[:, :0], B[:0], B[:0]),
    ],
    ids=["vector a", "vector b", "gate in another order", "batches in a loop", "no K"],
)
def test_any_shapes_and_strides(bundled, a, b, gate):
    left = a.astype(np.float32)
    residual = np.broadcast_to(np.float32(3), (left @ b).shape)
    result = gemm.matmul(a, b, gate=gate, residual=residual, out_dtype="float32", **bundled)
    np.testing.assert_array_equal(result, (left @ gate) * (left @ b) + 3)


@pytest.mark.parametrize(("m", "arch"), [(1, "sm_80"), (5, "sm_80")], ids=["direct", "split among warps"])
def test_the_kernels_for_few_rows_fuse_a_residual_and_give_a_function_its_place(m, arch):
    fusion = Fusion("f16", activation=by_place, residual="f16")
    Product(m, 24, 64, HALVES, fusion, in_place=True).run(backend="sim", arch=arch)


def test_a_function_sees_the_rows_of_each_matrix_in_a_batch():
    result = gemm.matmul(np.stack([A, A]), B, activation=by_place, out_dtype="float32", **AMPERE)
    expected = A.astype(np.float32) @ B + np.arange(5)[:, None] - 2 * np.arange(8)
    np.testing.assert_array_equal(result, [expected, expected])


def test_a_held_plan_takes_them_and_refuses_a_call_without(bundled):
    plan = gemm.plan(A, B, gate=B, residual=C, **bundled)
    np.testing.assert_array_equal(plan(A, B, gate=-B, residual=C), (C - (A.astype(int) @ B) ** 2).astype(np.float16))
    with pytest.raises(GemmError, match="gate is None and was"):
        plan(A, B)
    memory = np.zeros(48, np.float16)
    plan = gemm.plan(A, B, residual=C, out=C.copy(), **bundled)
    with pytest.raises(GemmError, match="out overlaps residual"):
        plan(A, B, residual=memory[8:].reshape(5, 8), out=memory[:40].reshape(5, 8))


SQUARE = np.zeros((8, 8), np.float16)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gate": B[:, :4]}, "pass a gate like b"),
        ({"gate": B.astype(np.float32)}, "gate is float32"),
        ({"residual": C[0]}, r"residual has shape \(8,\), but the result has \(5, 8\)"),
        ({"residual": C.astype(np.float64)}, "residual is float64"),
        ({"residual": 1.0}, "residual is a float, not an array"),
        ({"residual": SQUARE.T[:5], "out": SQUARE[:5]}, "out overlaps residual"),
        ({"gate": (gate := B.copy()), "out": gate[:5]}, "out overlaps gate"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(GemmError, match=message):
        gemm.matmul(A, B, **arguments, **AMPERE)
    assert not gemm.supports(A, B, **arguments, **AMPERE)


@pytest.mark.gpu
@pytest.mark.parametrize("m", [1, 7, 50, 300, 1500])
def test_on_a_gpu(backend, m):
    Product(m, 520, 264, HALVES, EVERYTHING, in_place=True).run(backend=backend)
