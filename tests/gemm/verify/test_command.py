"""A check that fails, dies or hangs costs only its own line of the report."""

import os
import time
from functools import partial

import numpy as np
import pytest

from gemm.verify import calls, kernels, report, values
from gemm.verify.assumptions import assumption_checks
from gemm.verify.checks import Check, Failed, Skipped, Verdict, outcomes_of
from tcgen05.runtime import Bundle, CompileError, Gpu, only_from


def test_a_new_process_follows_a_failure_or_a_hang():
    differs = partial(values.require_equal, np.array([1, 2]), np.array([1, 3]), "float64")
    runs = [os.getpid, os.getpid, differs, os.getpid, partial(time.sleep, 100), os.getpid]
    outcomes = list(outcomes_of([Check("All", f"number {i}", run) for i, run in enumerate(runs)], seconds=10))
    first, second, _, third, _, fourth = (outcome.remark for outcome in outcomes)
    assert first == second and len({second, third, fourth}) == 3
    assert [i for i, outcome in enumerate(outcomes) if outcome.verdict == Verdict.FAILED] == [2, 4]
    page = report.page("a GPU", [("python", "3")], outcomes, planned=7)
    assert "4 passed, 2 failed, 0 skipped, 1 not run" in page
    assert "at (1,), is 2 and not 3" in page and "no answer in 10 s" in page


@pytest.mark.parametrize("which", ["kernel", "call", "probe"])
def test_a_check_passes_and_would_notice_a_gpu_that_does_nothing(virtual_gpu, which, monkeypatch):
    check = {
        "kernel": next(check for check in kernels.kernel_checks("sm_90a", quick=True) if "hopper" in check.name),
        "call": next(calls.call_checks(quick=True)),
        "probe": list(assumption_checks("sm_90a"))[-1],
    }[which]
    check.run()
    monkeypatch.setattr(Gpu, "run", lambda *_: None)
    monkeypatch.setattr("gemm.matmul", lambda a, b, **_: np.zeros((len(a), b.shape[1]), a.dtype))
    with pytest.raises(Failed):
        check.run()


def test_a_format_is_skipped_if_the_gpu_lacks_it_but_not_if_its_kernel_is_missing(virtual_gpu, tmp_path):
    checks = {check.name: check for check in calls.call_checks(quick=True)}
    with pytest.raises(Skipped, match="sm_90a cannot"):
        checks["nvfp4 by nvfp4"].run()
    with only_from(Bundle(tmp_path)), pytest.raises(CompileError, match="no bundle"):
        checks["fp8_row by fp8_tensor"].run()
