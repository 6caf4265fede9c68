"""The GPU path, on a fake driver: packed arguments, moved addresses, streams and faults."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemm
from descriptors import architecture
from gemm import reference
from tcgen05.runtime import DeviceArray, DriverError, Gpu, prepared, tensor_maps
from tcgen05.runtime.arrays import numpy_view
from tests.gemm.operands import small_integers

pytest.importorskip("cutlass")


def operands(seed=0):
    return small_integers((70, 64), seed=seed), small_integers((64, 48), seed=seed + 100)


def exact(a, b):
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)


@pytest.mark.parametrize("maps_lead_with_address", [True, False])
def test_one_plan_follows_its_arrays_from_several_threads(fake_gpu, monkeypatch, maps_lead_with_address):
    if not maps_lead_with_address:
        monkeypatch.setattr(prepared, "address_field", tensor_maps._MovedByDriver)
    pairs = [operands(seed) for seed in range(4)]
    outs = [np.zeros((70, 48), a.dtype) for a, _ in pairs]
    calls = [tuple(map(fake_gpu.upload, (*pair, out))) for pair, out in zip(pairs, outs, strict=True)]
    plan = gemm.plan(*calls[0][:2], out=calls[0][2])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: plan(*call[:2], out=call[2]), calls))
    for pair, out in zip(pairs, outs, strict=True):
        np.testing.assert_array_equal(out, exact(*pair))


def test_another_stream_waits_for_the_inputs_and_a_reader_waits_for_the_result(fake_gpu):
    a, b = operands()
    result = gemm.matmul(fake_gpu.upload(a), fake_gpu.upload(b), stream=55)
    assert isinstance(result, DeviceArray)
    result.__dlpack__(stream=66)
    assert [(kind, *rest[-2 if kind == "wait" else -1 :]) for kind, *rest in fake_gpu.log] == [
        ("wait", 55, 0),
        ("launch", 55),
        ("wait", 66, 55),
    ]
    np.testing.assert_array_equal(numpy_view(result), exact(a, b))


def test_a_capturing_stream_waits_for_nothing_outside_it(fake_gpu):
    a, b = map(fake_gpu.upload, operands())
    fake_gpu.capturing[55] = []
    gemm.matmul(a, b, out=fake_gpu.upload(np.zeros((70, 48), a.dtype)), stream=55)
    assert [kind for kind, *_ in fake_gpu.log] == ["launch"]
    with pytest.raises(gemm.GemmError, match="pass `out`"):
        gemm.matmul(a, b, stream=55)


@pytest.mark.parametrize("m", [8, 200])
def test_a_dependent_launch_touches_nothing_before_it_has_waited(fresh, m):
    """The simulator reports any access to a dependent launch's arrays before the wait as a race."""
    a, b, bias = small_integers((m, 64)), small_integers((48, 64)).T, small_integers((48,))
    result = gemm.matmul(a, b, bias=bias, pdl=True, backend="sim", arch="sm_90a" if m < 200 else "sm_100a")
    assert reference.compare(result, a, b, bias).wrong == 0


def test_host_arrays_are_copied_there_and_back(fake_gpu):
    a, b = operands()
    np.testing.assert_array_equal(gemm.matmul(a, b), exact(a, b))
    assert [kind for kind, *_ in fake_gpu.log] == ["launch"]
    assert fake_gpu.memory == {}


def test_a_fault_names_the_launch_before_it(fake_gpu):
    a, b = map(fake_gpu.upload, operands())
    gemm.matmul(a, b)
    fake_gpu.fault = fake_gpu.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
    for later in (lambda: gemm.matmul(a, b), Gpu.get().synchronize):
        with pytest.raises(DriverError, match=r"ILLEGAL_ADDRESS.*newest first, were: gemm.kernels.\w+:\w+ on a grid"):
            later()


@pytest.mark.parametrize(
    ("capability", "arch"),
    [
        *(((8, minor), f"sm_8{minor}") for minor in (0, 6, 7, 9)),
        *((divmod(sm, 10), f"sm_{sm}a") for sm in (90, 100, 103, 110, 120, 121)),
    ],
    ids=str,
)
def test_each_architecture_runs_its_own_target_within_its_memory(fake_gpu, capability, arch):
    fake_gpu.capability = capability
    a, b = operands()
    np.testing.assert_array_equal(gemm.matmul(a, b, backend="generated", pdl=True), exact(a, b))
    (kernel,) = fake_gpu.kernels.values()
    assert architecture(re.search(r"\.target (\w+)", kernel.ptx)[1]).name == arch
    limit = {"sm_80": 163, "sm_87": 163, "sm_86": 99, "sm_89": 99, "sm_120a": 99, "sm_121a": 99}.get(arch, 227)
    assert kernel.shared_bytes <= limit * 1024


def test_an_unknown_architecture_is_a_clear_error(fake_gpu):
    fake_gpu.capability = (13, 7)
    a, b = map(fake_gpu.upload, operands())
    with pytest.raises(gemm.GemmError, match=r"compute capability 13\.7.*backend=.cublaslt."):
        gemm.matmul(a, b)
    assert "13.7" in gemm.supports(a, b).reason
