"""pytest. A kernel's error fails the test that launched it, and the next test gets a working GPU again."""

import sys
from collections.abc import Generator

import pytest


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    gpus = sys.modules.get("tcgen05.virtual.device.gpu")  # many suites never load it
    if errors := gpus and gpus.the_gpu().recover():
        text = "\n".join(f"tcgen05: error: {error}" for error in errors)
        if report.failed:
            report.sections.append(("The virtual GPU", text))
        elif not hasattr(report, "wasxfail"):
            report.outcome, report.longrepr = "failed", text
    return report
