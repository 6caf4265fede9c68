import numpy as np
import pytest

import gemm
from gemm import GemmError
from gemm.kernels.configs import Fusion
from tests.gemm.operands import small_integers
from tests.gemm.products import Product

SIZES, HALVES = (0, 1, 21, 0, 5), ("f16", "f16")
HOPPER = {"backend": "sim", "arch": "sm_90a"}
A, B, OFFSETS = small_integers((12, 16), "f16"), small_integers((3, 8, 16), "f16").mT, np.int32([2, 2, 12])


def expected(a, b, offsets):
    groups = np.searchsorted(offsets, np.arange(len(a)), side="right")
    return np.einsum("rk,rkn->rn", a.astype(np.float32), b[groups].astype(np.float32))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a", "sm_120a"])
def test_groups_of_any_size_and_rows_in_none(arch):
    Product(30, 24, 40, HALVES, Fusion("f16"), SIZES).run(backend="sim", arch=arch)


def test_a_gate_that_no_kernel_fuses_takes_a_second_pass():
    fusion = Fusion("f32", scaled=True, bias="f32", activation="relu", gated=True, residual="f32")
    product, where = Product(30, 24, 128, ("mxfp8",) * 2, fusion, SIZES, in_place=True), {"arch": "sm_120a"}
    assert "no sm_120a kernel for these operands fuses" in product.plan(backend="sim", **where).explain()
    product.run(backend="sim", **where)


def test_arrays_may_have_any_strides():
    a, b, offsets = A[::-1, 1:], np.broadcast_to(B[0, 1:], (3, 15, 8)), np.int32([2, 0, 2, 0, 12])[::2]
    np.testing.assert_array_equal(gemm.grouped_matmul(a, b, offsets, **HOPPER), expected(a, b, offsets))


def test_a_plan_reads_the_offsets_of_each_call():
    plan = gemm.plan(A, B, offsets=np.empty(3, np.int32), **HOPPER)
    assert "M, N, K = 12, 8, 16, in 3 groups," in plan.explain()
    for offsets in (OFFSETS, np.int32([11, 12, 12])):
        np.testing.assert_array_equal(plan(A, B, offsets=offsets), expected(A, B, offsets))
    with pytest.raises(GemmError, match=r"offsets\[2\] is 13"):
        plan(A, B, offsets=np.int32([0, 0, 13]))


def test_nothing_to_multiply():
    assert gemm.grouped_matmul(A[:0], B, np.zeros(3, np.int32), **HOPPER).shape == (0, 8)
    assert not gemm.grouped_matmul(A, B[:0], OFFSETS[:0], bias=A[0, :8], **HOPPER).any()
    without_k = gemm.grouped_matmul(A[:, :0], B[:, :0], np.int32([1, 1, 3]), bias=B[:, 0], **HOPPER)
    np.testing.assert_array_equal(without_k, np.concatenate([B[[0, 2, 2], 0], np.zeros((9, 8))]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offsets": np.int32([5, 4, 12])}, r"offsets\[1\] is 4, but that group starts at row 5"),
        ({"offsets": np.int32([-1, 4, 12])}, r"offsets\[0\] is -1"),
        ({"offsets": np.int32([2, 4, 13])}, "there are 12 rows"),
        ({"offsets": np.int32([0, 2, 2, 12])}, r"pass \(3,\), with no leading 0"),
        ({"offsets": np.int64([2, 2, 12])}, "offsets is int64"),
        ({"offsets": [2, 2, 12]}, "offsets is a list"),
        ({"b": B.mT}, "pass b.mT"),
        ({"b": B[0]}, r"takes \(rows, K\) and \(groups, K, N\)"),
        ({"b": gemm.quantize(B.mT, "fp8_row")}, "a is a ndarray, but it must be a ScaledTensor"),
        ({"bias": A[:2, :8]}, r"pass \(8,\), or \(3, 8\)"),
    ],
)
def test_refusals(arguments, message):
    arguments = {"a": A, "b": B, "offsets": OFFSETS} | arguments | HOPPER
    with pytest.raises(GemmError, match=message):
        gemm.grouped_matmul(**arguments)
    assert not gemm.supports(**arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [3, 40, 256, 700])
@pytest.mark.parametrize("gated", [False, True])
def test_on_a_gpu(rows, gated):
    sizes = tuple(np.random.default_rng(rows).integers(0, 2 * rows, 37))
    fusion = Fusion(activation="silu", gated=True) if gated else Fusion()
    Product(sum(sizes) + 5, 328, 200, fusion=fusion, sizes=sizes).run(backend="generated")


@pytest.mark.gpu
def test_a_captured_graph_follows_its_offsets_and_stays_within_the_result():
    torch = pytest.importorskip("torch")
    a, b = (torch.randint(-3, 4, shape, device="cuda").bfloat16() for shape in [(600, 64), (4, 72, 64)])
    offsets, guarded = torch.zeros(4, dtype=torch.int32, device="cuda"), a.new_full((602, 72), 777)
    gemm.grouped_matmul(a, b.mT, offsets, out=guarded[1:-1])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gemm.grouped_matmul(a, b.mT, offsets, out=guarded[1:-1])
    for given, meant in [([1, 1, 400, 600],) * 2, ([300, -5, 299, 2**31 - 1], [300, 300, 300, 600])]:
        offsets.copy_(torch.tensor(given))
        graph.replay()
        exact = expected(a.float().cpu().numpy(), b.mT.float().cpu().numpy(), meant)
        assert torch.equal(guarded[1:-1].cpu(), torch.from_numpy(exact).bfloat16())
        assert (guarded[[0, -1]] == 777).all()
