"""A small program for each client gives the right result, and with a race it fails on the source line."""

import pytest

from tests.tcgen05.virtual.running import PROGRAMS, nvcc, run

SCRIPTS = {
    "cute": (["with_cute.py"], ["cutlass", "torch"]),
    "triton": (["with_triton.py"], ["triton", "torch"]),
}


@pytest.fixture(scope="module", params=[*SCRIPTS, "nvcc"])
def program(request, tmp_path_factory):
    if request.param == "nvcc":
        return [nvcc("with_nvcc.cu", tmp_path_factory.mktemp("nvcc") / "a.out", "-cudart", "shared")]
    (script, *arguments), packages = SCRIPTS[request.param]
    for package in packages:
        pytest.importorskip(package)
    return [PROGRAMS / script, *arguments]


def test_it_passes_its_own_checks(program):
    outcome = run(*program)
    assert outcome.status == 0, outcome.stderr
    assert outcome.stdout.endswith("right on NVIDIA B200\n")
    assert outcome.report["launches"]


def test_a_race_fails_the_run_and_is_shown_on_its_source_line(program):
    outcome = run(*program, "race")
    assert outcome.status == 1
    assert [error["kind"] for error in outcome.report["errors"]] == ["race"], outcome.stderr
    assert "the race" in outcome.stderr
