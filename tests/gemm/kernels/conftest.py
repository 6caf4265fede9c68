"""Executors for the `mma.sync` kernels: the simulator of their own chip, and any GPU that can run them."""

import pytest

from descriptors import ARCHITECTURES
from tests.conftest import EXECUTORS, executor_for


@pytest.fixture(params=EXECUTORS)
def ampere(request):
    return executor_for(request.param, "sm_80", also=[row.name for row in ARCHITECTURES])


@pytest.fixture(params=EXECUTORS)
def sm120(request):
    return executor_for(request.param, "sm_120a", also=[row.name for row in ARCHITECTURES if row.has_tma])


@pytest.fixture(params=EXECUTORS)
def scaled_sm120(request):
    return executor_for(request.param, "sm_120a", also=("sm_121a",))
