import functools

import pytest
from typer.testing import CliRunner

from gemm import plans
from gemm.cli import app
from gemm.dispatch import cublaslt
from gemm.dispatch.tuning import trial, tuner
from tcgen05.runtime import Bundle, Gpu, driver, gpu, memory, only_from, streams, tensor_maps


@pytest.fixture
def fresh(monkeypatch):
    """No plans and no tuning from other tests."""
    monkeypatch.setattr(plans, "_plans", {})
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
    monkeypatch.setattr(trial, "_stream", lambda device: 99)
    monkeypatch.setattr(cublaslt, "why_unavailable", lambda: "the driver is a fake")
    monkeypatch.setattr(streams, "_in_flight", type(streams._in_flight)())
    yield fake
    streams._in_flight.clear()


@pytest.fixture(params=["generated", "cublaslt"])
def backend(request):
    if request.param == "cublaslt" and (reason := cublaslt.why_unavailable()):
        pytest.skip(reason)
    return request.param


@pytest.fixture(scope="session")
def small_bundle(tmp_path_factory):
    """The least that `build` writes: no fused kernel at all."""
    pytest.importorskip("cutlass")
    folder = tmp_path_factory.mktemp("bundle")
    options = ["--arch", "sm_90a", "--out", str(folder), "--dtype", "fp16", "--no-stock", "--jobs", "1"]
    assert CliRunner().invoke(app, ["build", *options]).exit_code == 0
    return Bundle(folder)


@pytest.fixture
def bundled(small_bundle, fresh):
    """`matmul`'s options for simulating with nothing but the small bundle, as where there is no DSL."""
    with only_from(small_bundle):
        yield {"backend": "sim", "arch": "sm_90a"}
