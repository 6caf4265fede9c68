import functools

import pytest
from typer.testing import CliRunner

from gemm import plans
from gemm.cli import app
from gemm.dispatch import cublaslt
from gemm.dispatch.tuning import tuner
from tcgen05.runtime import Bundle, Gpu, driver, gpu, only_from, tensor_maps


@pytest.fixture
def fresh(monkeypatch):
    """No plans and no tuning from other tests."""
    monkeypatch.setattr(plans, "_plans", {})
    monkeypatch.setattr(tuner, "_verdicts", {})
    monkeypatch.delenv("TCGEN05_TUNING", raising=False)


@pytest.fixture
def virtual_gpu(monkeypatch, fresh):
    """A virtual H100 of four SMs, even on a machine that has a real GPU. `tests/forwarding.py` says how."""
    from tests.gemm.watched_gpu import WatchedGpu

    watched = WatchedGpu()
    monkeypatch.setattr(driver, "api", lambda: watched)
    monkeypatch.setattr(gpu, "_open", functools.cache(Gpu))
    monkeypatch.setattr(tensor_maps, "encode_arguments", tensor_maps.encode_arguments.__wrapped__)
    yield watched
    watched.close()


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
