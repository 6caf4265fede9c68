"""`GemmRunner`, on the virtual GPU."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemm
from gemm import reference
from tcgen05.runtime import Gpu, gpu
from tests.gemm.operands import small_integers

M, N, K = 9, 20, 35


@pytest.fixture
def runner(small_bundle, virtual_gpu):
    runner = gemm.GemmRunner(small_bundle.folder)
    assert runner.load_kernel_module(), runner.reason
    return runner


def test_can_implement_answers_from_the_bundle(small_bundle, monkeypatch):
    monkeypatch.setenv("TCGEN05_BUNDLE", str(small_bundle.folder))
    runner = gemm.GemmRunner()
    assert (runner.can_implement(90), runner.reason) == (True, "")
    for sm, reason in ((100, "no float16 kernels for sm_100a"), (75, "capability 7.5"), ("90", "sm is '90'")):
        assert runner.can_implement(sm) is False
        assert reason in runner.reason
    monkeypatch.delenv("TCGEN05_BUNDLE")
    assert not runner.can_implement(90)
    assert "tcgen05-gemm build --arch sm_90a" in runner.reason


@pytest.mark.parametrize(
    ("method", "dtype", "activation"),
    [
        ("run", "f16", None),
        ("run_fp16_in_fp32_out", "f32", None),
        ("run_bias", "f16", None),
        ("run_bias_silu", "f16", "silu"),
    ],
)
def test_each_variant_is_right_with_no_fused_kernel_in_the_bundle(runner, virtual_gpu, method, dtype, activation):
    a, b, c = small_integers((M, K), "f16"), small_integers((N, K), "f16"), small_integers((M, N), dtype)
    bias = small_integers((N,), "f16") if "bias" in method else None
    pointers = [virtual_gpu.upload(array).address for array in (a, b, c, bias) if array is not None]
    before, stream = virtual_gpu.device.memory.used, virtual_gpu.new_stream()
    assert getattr(runner, method)(*pointers, M, N, K, stream), runner.reason
    assert reference.compare(c, a, b.T, bias, activation).wrong == 0
    assert {entry[-1] for entry in virtual_gpu.log} == {stream}
    assert virtual_gpu.device.memory.used == before


def test_threads_load_once_and_a_run_after_unloading_is_refused(small_bundle, virtual_gpu, monkeypatch):
    loads, load = [], virtual_gpu.cuModuleLoadData
    monkeypatch.setattr(virtual_gpu, "cuModuleLoadData", lambda cubin: loads.append(cubin) or load(cubin))
    runner = gemm.GemmRunner(small_bundle.folder)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: runner.load_kernel_module(), range(8)))
    assert len(loads) == len(list(small_bundle))
    assert runner.unload_kernel_module() and runner.unload_kernel_module()
    assert not runner.run(1 << 20, 2 << 20, 3 << 20, 8, 8, 8, 0)
    assert "load_kernel_module" in runner.reason


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ((0, 2 << 20, 3 << 20, 4 << 20, 8, 8, 8), "a_ptr is null"),
        ((1 << 20, 2 << 20, 3 << 20, None, 8, 8, 8), "bias_ptr is null"),
        ((1 << 20, 2 << 20, 3 << 20, 4 << 20, 8, -8, 8), "n is -8"),
        ((1 << 20, 2 << 20, 2 << 20, 4 << 20, 8, 8, 8), "overlaps b_ptr"),
        ((1 << 20 | 1, 2 << 20, 3 << 20, 4 << 20, 8, 8, 8), "not aligned"),
        ((np.zeros(8), 2 << 20, 3 << 20, 4 << 20, 8, 8, 8), "a_ptr is array"),
    ],
)
def test_a_bad_call_is_false_with_a_reason_and_launches_nothing(runner, virtual_gpu, args, reason):
    assert runner.run_bias(*args, 0) is False
    assert reason in runner.reason
    assert virtual_gpu.log == []


def test_another_gpu_and_a_damaged_bundle_are_false_with_a_reason(small_bundle, virtual_gpu, tmp_path):
    shutil.copytree(small_bundle.folder, tmp_path / "copy")
    max((tmp_path / "copy").iterdir()).write_bytes(b"PK")
    runner = gemm.GemmRunner(tmp_path / "copy")
    assert not runner.load_kernel_module()
    assert "is damaged" in runner.reason
    virtual_gpu.become("sm_120a")
    gpu._open.cache_clear()
    assert not runner.load_kernel_module()
    assert "no float16 kernels for sm_120a" in runner.reason


def test_without_a_driver_loading_is_false(small_bundle):
    if Gpu.find():
        pytest.skip("this machine has a GPU")
    runner = gemm.GemmRunner(small_bundle.folder)
    assert not runner.load_kernel_module()
    assert "NVIDIA driver" in runner.reason


def test_the_manuals_fragment(small_bundle, virtual_gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels").symlink_to(small_bundle.folder)
    m, n, k, stream = M, N, K, None
    a, b, c, bias = (np.ones(shape, np.float16) for shape in ((m, k), (n, k), (m, n), n))
    a_ptr, b_ptr, c_ptr, bias_ptr = (virtual_gpu.upload(array).address for array in (a, b, c, bias))
    runner = gemm.GemmRunner("kernels/")
    if not (runner.load_kernel_module() and runner.run_bias_silu(a_ptr, b_ptr, c_ptr, bias_ptr, m, n, k, stream)):
        raise SystemExit(runner.reason)
    assert (c == k + 1).all()
