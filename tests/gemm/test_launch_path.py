"""The GPU path, on the virtual GPU: packed arguments, moved addresses, streams and faults."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemm
from descriptors import architecture
from gemm import reference
from tcgen05.runtime import DeviceArray, DriverError, Gpu, driver, prepared, tensor_maps
from tcgen05.runtime.arrays import numpy_view
from tcgen05.virtual.models import MODELS
from tests.gemm.operands import small_integers

pytest.importorskip("cutlass")


def operands(seed=0):
    return small_integers((70, 64), seed=seed), small_integers((64, 48), seed=seed + 100)


def exact(a, b):
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)


@pytest.mark.parametrize("maps_lead_with_address", [True, False])
def test_one_plan_follows_its_arrays_from_several_threads(virtual_gpu, monkeypatch, maps_lead_with_address):
    if not maps_lead_with_address:
        monkeypatch.setattr(prepared, "address_field", tensor_maps._MovedByDriver)
    pairs = [operands(seed) for seed in range(4)]
    outs = [np.zeros((70, 48), a.dtype) for a, _ in pairs]
    calls = [tuple(map(virtual_gpu.upload, (*pair, out))) for pair, out in zip(pairs, outs, strict=True)]
    plan = gemm.plan(*calls[0][:2], out=calls[0][2])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: plan(*call[:2], out=call[2]), calls))
    for pair, out in zip(pairs, outs, strict=True):
        np.testing.assert_array_equal(out, exact(*pair))


def test_another_stream_waits_for_the_inputs_and_a_reader_waits_for_the_result(virtual_gpu):
    a, b = operands()
    own, readers = virtual_gpu.new_stream(), virtual_gpu.new_stream()
    result = gemm.matmul(virtual_gpu.upload(a), virtual_gpu.upload(b), stream=own)
    assert isinstance(result, DeviceArray)
    result.__dlpack__(stream=readers)
    assert [(kind, *rest[-2 if kind == "wait" else -1 :]) for kind, *rest in virtual_gpu.log] == [
        ("wait", own, 0),
        ("launch", own),
        ("wait", readers, own),
    ]
    np.testing.assert_array_equal(numpy_view(result), exact(a, b))


def test_a_capturing_stream_waits_for_nothing_outside_it(virtual_gpu):
    a, b = map(virtual_gpu.upload, operands())
    out = np.zeros((70, 48), a.dtype)
    virtual_gpu.begin_capture(own := virtual_gpu.new_stream())
    gemm.matmul(a, b, out=virtual_gpu.upload(out), stream=own)
    assert [kind for kind, *_ in virtual_gpu.log] == ["launch"]
    with pytest.raises(gemm.GemmError, match="pass `out`"):
        gemm.matmul(a, b, stream=own)
    graph = driver.call("cuGraphInstantiate", driver.call("cuStreamEndCapture", own), 0)
    assert not out.any()
    driver.call("cuGraphLaunch", graph, own)
    np.testing.assert_array_equal(out, exact(*operands()))


@pytest.mark.parametrize("m", [8, 200])
def test_a_dependent_launch_touches_nothing_before_it_has_waited(fresh, m):
    """The simulator reports any access to a dependent launch's arrays before the wait as a race."""
    a, b, bias = small_integers((m, 64)), small_integers((48, 64)).T, small_integers((48,))
    result = gemm.matmul(a, b, bias=bias, pdl=True, backend="sim", arch="sm_90a" if m < 200 else "sm_100a")
    assert reference.compare(result, a, b, bias).wrong == 0


def test_host_arrays_are_copied_there_and_back(virtual_gpu):
    a, b = operands()
    before = virtual_gpu.device.memory.used
    np.testing.assert_array_equal(gemm.matmul(a, b), exact(a, b))
    assert [kind for kind, *_ in virtual_gpu.log] == ["launch"]
    assert virtual_gpu.device.memory.used == before


def test_a_fault_names_the_launch_before_it(virtual_gpu):
    a, b = map(virtual_gpu.upload, operands())
    with contextlib.suppress(DriverError):  # the kernel may fail before the call has returned
        gemm.matmul(a, b, out=DeviceArray(1 << 40, (70, 48), (96, 2), a.dtype))
    for later in (lambda: gemm.matmul(a, b), Gpu.get().synchronize):
        with pytest.raises(DriverError, match=r"ILLEGAL_ADDRESS.*newest first, were: gemm.kernels.\w+:\w+ on a grid"):
            later()
    assert len(virtual_gpu.device.recover()) == 1


@pytest.mark.parametrize("arch", [model.arch for model in MODELS])
def test_each_architecture_runs_its_own_target_within_its_memory(virtual_gpu, arch):
    """The virtual GPU refuses more shared memory than the real one has."""
    virtual_gpu.become(arch)
    a, b = operands()
    np.testing.assert_array_equal(gemm.matmul(a, b, backend="generated", pdl=True), exact(a, b))
    (kernel,) = Gpu.get()._functions
    assert architecture(re.search(r"\.target (\w+)", kernel.ptx)[1]).name == arch


def test_an_unknown_architecture_is_a_clear_error(virtual_gpu, monkeypatch):
    monkeypatch.setattr(Gpu.get(), "capability", (13, 7))
    a, b = map(virtual_gpu.upload, operands())
    with pytest.raises(gemm.GemmError, match=r"compute capability 13\.7.*backend=.cublaslt."):
        gemm.matmul(a, b)
    assert "13.7" in gemm.supports(a, b).reason
