import pytest
from typer.testing import CliRunner

from gemm import plans
from gemm.cli import app
from gemm.dispatch import cublaslt
from gemm.dispatch.tuning import tuner
from tcgen05.runtime import Bundle, only_from


@pytest.fixture
def fresh(monkeypatch):
    """No plans and no tuning from other tests."""
    monkeypatch.setattr(plans, "_plans", {})
    monkeypatch.setattr(tuner, "_verdicts", {})
    monkeypatch.delenv("TCGEN05_TUNING", raising=False)


@pytest.fixture
def virtual_gpu(virtual_gpu, fresh):
    """A plan from another test would hold kernels of another device."""
    return virtual_gpu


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
