"""Executors for kernel tests: the simulator always, and the GPU when one fits."""

import functools
import os
import re
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from tcgen05.runtime import Gpu, Simulator, driver, gpu, tensor_maps

# Tests already run one process to a core, and their matrices are too small for threads to pay.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["tests.forwarding"]

EXECUTORS = ["sim", pytest.param("gpu", marks=pytest.mark.gpu)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and Gpu.find() is None:
        pytest.skip("needs a CUDA GPU: run `pytest -m gpu` on a machine that has one")


def pytest_terminal_summary(terminalreporter):
    """Say what was left out, and how to run it."""
    reasons = Counter(
        report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", ())
    )
    if reasons:
        terminalreporter.section("skipped")
    for reason, count in reasons.most_common():
        reason = re.sub(r"could not import '(\w+)'.*", r"needs \1: pip install it into this environment", reason)
        terminalreporter.line(f"{count:5}  {reason}")


@pytest.fixture
def virtual_gpu(monkeypatch):
    """A virtual H100 of four SMs, even on a machine that has a real GPU. `tests/forwarding.py` says how."""
    from tests.watched_gpu import WatchedGpu

    watched = WatchedGpu()
    monkeypatch.setattr(driver, "api", lambda: watched)
    monkeypatch.setattr(gpu, "_open", functools.cache(Gpu))
    monkeypatch.setattr(tensor_maps, "encode_arguments", tensor_maps.encode_arguments.__wrapped__)
    yield watched
    watched.close()


class StrictSimulator(Simulator):
    """Our own kernels keep to the ISA's letter, so for them a warning is a failure."""

    def run(self, *launches):
        reports = super().run(*launches)
        assert [warning for report in reports for warning in report.warnings] == []
        return reports


def executor_for(kind, arch, also=()):
    if kind == "sim":
        return StrictSimulator(arch)
    real = Gpu.get()
    if real.arch not in (arch, *also):
        pytest.skip(f"needs {arch}, and {real.name} is {real.arch}")
    return real


@pytest.fixture(params=EXECUTORS)
def hopper(request):
    """Runs sm_90a kernels."""
    return executor_for(request.param, "sm_90a")


@pytest.fixture(params=EXECUTORS)
def blackwell(request):
    """Runs tcgen05 kernels, which are to be compiled for its `.arch`."""
    return executor_for(request.param, "sm_100a", also=("sm_103a", "sm_110a"))


@pytest.fixture(params=EXECUTORS)
def executor(request):
    """Runs kernels that need TMA at most, which are to be compiled for its `.arch`."""
    return executor_for(request.param, "sm_90a", also=("sm_100a", "sm_103a", "sm_110a", "sm_120a", "sm_121a"))
