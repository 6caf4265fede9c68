"""Plans, the capability query, other libraries' arrays, and `mm_bf16`."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import gemm
from gemm.dispatch.choosing import route_for
from gemm.interop.flashinfer import BACKENDS
from gemm.problem import Problem
from tcgen05.runtime import Bundle, CompileError, DeviceArray, Gpu, Simulator, dlpack, only_from
from tcgen05.runtime.arrays import host_view
from tests.gemm.operands import small_integers

A, B = small_integers((16, 32), "f16"), small_integers((32, 24), "f16")


def test_a_plan_serves_other_arrays_of_its_layout_and_keeps_none(bundled):
    a = A.copy()
    plan, example = gemm.plan(a, B, **bundled), weakref.ref(a)
    del a
    gc.collect()
    assert example() is None
    assert gemm.plan(-A, -B, **bundled) is plan
    np.testing.assert_array_equal(plan(-A, B), -A @ B)


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        (A[:8], {}, r"a is .*\(8, 32\).* and was .*\(16, 32\)"),
        (np.asfortranarray(A), {}, r"a is .*\(2, 32\)"),
        (np.zeros(A.size + 1, A.dtype)[1:].reshape(A.shape), {}, "alignment"),
        (A, {"bias": B[0]}, "bias is .* and was None"),
        ([1], {}, r"\(list, ndarray\) are not of the plan's kind"),
    ],
)
def test_a_plan_refuses_arrays_of_another_layout(bundled, a, options, message):
    with pytest.raises(gemm.GemmError, match=message):
        gemm.plan(A, B, **bundled)(a, B, **options)


def test_a_cached_plan_still_refuses_an_overlap(bundled):
    memory = np.zeros((48, 32), np.float16)
    b = np.eye(32, dtype=np.float16)
    gemm.matmul(memory[:16], b, out=memory[16:32], **bundled)
    for a, out in ((memory[:16], memory[15:31]), (memory[15:31], memory[:16])):
        with pytest.raises(gemm.GemmError, match="out overlaps a"):
            gemm.matmul(a, b, out=out, **bundled)


def test_explain_says_which_kernels_and_why(bundled):
    plan = gemm.plan(A[:, 1:], B[1:], activation="gelu", **bundled)
    steps = [line.split()[1] for line in plan.explain().splitlines()[1:4]]
    assert steps[0] == "copy"
    assert "_gemm(tile_m=" in steps[1]
    assert "separate epilogue" in plan.explain()
    assert "the bundle has no fused kernel" in plan.explain()
    assert plan.backend == "sim"


@pytest.mark.parametrize(("arch", "most"), [("sm_80", 8), ("sm_90a", 32), ("sm_100a", 8), ("sm_120a", 8)])
def test_every_m_from_1_to_512_shares_a_bounded_set_of_kernels(arch, most):
    a, b = np.empty((512, 4096), np.float16), np.empty((4096, 4096), np.float16).T
    problems = [Problem(a[:m], b.T, out[:m]) for out in [a.copy()] for m in range(1, 513)]
    assert len({route_for(problem, Simulator(arch), "sim").engine.config for problem in problems}) <= most


def test_supports_gives_the_reason_that_matmul_would_raise(fresh, tmp_path):
    assert gemm.supports(A, B, backend="sim")
    assert "transpose b" in gemm.supports(A, B.T, backend="sim").reason
    if Gpu.find() is None:
        assert "NVIDIA driver" in gemm.supports(A, B, backend="cublaslt").reason
    with only_from(Bundle(tmp_path)):
        answer = gemm.supports(A, B, backend="sim")
        with pytest.raises(CompileError, match="tcgen05-gemm build --arch sm_100a") as raised:
            gemm.matmul(A, B, backend="sim")
        assert not gemm.supports(A[:, :0], B[:0], backend="sim")
    assert (bool(answer), answer.reason) == (False, str(raised.value))


def test_a_missing_cublaslt_is_never_replaced_silently(virtual_gpu):
    a, b = virtual_gpu.upload(A), virtual_gpu.upload(B)
    with pytest.raises(gemm.GemmError, match="the virtual GPU cannot run"):
        gemm.matmul(a, b, backend="cublaslt")
    a, b = virtual_gpu.upload(small_integers((0, 8))), virtual_gpu.upload(small_integers((8, 8)))
    with pytest.warns(UserWarning, match="our own kernels serve backend='cublaslt', as the virtual GPU cannot run"):
        assert gemm.mm_bf16(a, b, backend="cublaslt").shape == (0, 8)


class Foreign:
    """An array that can be reached only through DLPack."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(other):
        return Foreign(host_view(other))


def test_any_dlpack_array_gives_its_own_kind(bundled):
    result = gemm.matmul(Foreign(A[::-1]), Foreign(B), out_dtype="bfloat16", **bundled)
    assert isinstance(result, Foreign)
    np.testing.assert_array_equal(result.values, (A[::-1] @ B).astype(ml_dtypes.bfloat16))
    with pytest.raises(gemm.GemmError, match="read-only"):
        gemm.matmul(Foreign(A), Foreign(B), out=Foreign(np.broadcast_to(A @ B, (16, 24))), **bundled)


def test_capsules_agree_with_torchs():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(24).bfloat16().view(4, 6)[1:, ::2]
    view = host_view(tensor)
    np.testing.assert_array_equal(view.astype(np.float32), tensor.float().numpy())
    assert torch.equal(torch.from_dlpack(dlpack.export(view, (dlpack.CPU, 0))), tensor)
    on_gpu = DeviceArray(1 << 40, (3, 5), (2, 16), view.dtype, device=3)
    assert dlpack.read(on_gpu)[:5] == (1 << 40, (3, 5), (2, 16), view.dtype, 3)


@pytest.mark.filterwarnings("ignore::gemm.SimulatedWarning")
def test_mm_bf16_takes_flashinfers_names():
    a, b, bias = small_integers((5, 32)), small_integers((24, 32)).T, small_integers((24,))
    expected = (a.astype(float) @ b.astype(float) + bias.astype(float)).astype(a.dtype)
    assert {"cudnn", "cutlass", "tgv", "cublaslt", "tinygemm", "cutile", "cute-dsl", "auto"} <= BACKENDS.keys()
    for name in BACKENDS.keys() - {"generated"}:
        np.testing.assert_array_equal(gemm.mm_bf16(a, b, bias, True, backend=name), expected)
    with pytest.raises(gemm.GemmError, match="backend is 'triton'"):
        gemm.mm_bf16(a, b, backend="triton")
    with pytest.raises(gemm.GemmError, match=r"a is float16 of shape \(16, 32\)"):
        gemm.mm_bf16(A, B)
    with pytest.raises(gemm.GemmError, match="must agree"):
        gemm.mm_bf16(a, b, out=np.empty((5, 24), np.float32))
