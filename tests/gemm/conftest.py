import functools

import pytest

from gemm import api, cublaslt
from gemm.tuning import tuner
from tcgen05.runtime import Gpu, driver, gpu, memory, streams, tensor_maps


@pytest.fixture
def fresh(monkeypatch):
    """No plans and no tuning from other tests."""
    monkeypatch.setattr(api, "_plans", {})
    monkeypatch.setattr(tuner, "_verdicts", {})
    monkeypatch.delenv("TCGEN05_TUNING", raising=False)


@pytest.fixture
def fake_gpu(monkeypatch, fresh):
    """The driver is a `FakeDriver`, even on a machine that has a real one."""
    from tests.gemm.fake_driver import FakeDriver

    fake, load = FakeDriver(), Gpu._function
    monkeypatch.setattr(driver, "api", lambda: fake)
    monkeypatch.setattr(gpu, "_open", functools.cache(Gpu))
    monkeypatch.setattr(gpu, "_has_driver", lambda: True)
    monkeypatch.setattr(Gpu, "_function", lambda self, kernel: fake.know(kernel) or load(self, kernel))
    monkeypatch.setattr(tensor_maps, "encode_arguments", tensor_maps.encode_arguments.__wrapped__)
    monkeypatch.setattr(memory, "_freeing_stream", lambda context: 0)
    monkeypatch.setattr(streams, "_in_flight", type(streams._in_flight)())
    yield fake
    streams._in_flight.clear()


@pytest.fixture(params=["generated", "cublaslt"])
def backend(request):
    if request.param == "cublaslt" and (reason := cublaslt.why_unavailable()):
        pytest.skip(reason)
    return request.param
