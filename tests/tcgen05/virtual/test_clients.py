"""A small program for each client gives the right result, fails on a race's source line, and ends at Ctrl-C."""

import os
import signal
import subprocess

import pytest

from tests.tcgen05.virtual.running import COMMAND, PROGRAMS, environment, nvcc, require, run

SCRIPTS = {
    "cute": (["with_cute.py"], ["cutlass", "torch"]),
    "tvm-ffi": (["with_cute.py", "tvm-ffi"], ["cutlass", "torch", "tvm_ffi"]),
    "triton": (["with_triton.py"], ["triton", "torch"]),
    "gluon": (["with_gluon.py"], ["triton", "torch"]),
    "nvrtc": (["with_nvrtc.py"], ["cuda.core"]),
}


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    return nvcc("with_nvcc.cu", tmp_path_factory.mktemp("nvcc") / "a.out", "-cudart", "shared")


@pytest.fixture(params=[*SCRIPTS, "nvcc"])
def program(request):
    if request.param == "nvcc":
        return [request.getfixturevalue("executable")]
    (script, *arguments), packages = SCRIPTS[request.param]
    require(*packages)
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
    assert " the race\n" in outcome.stderr


def test_ctrl_c_ends_it(program):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *program, "forever"], env=environment(), start_new_session=True, **pipes) as child:
        try:
            assert "started\n" in child.stdout
            child.send_signal(signal.SIGINT)
            assert "simulated in" in child.communicate(timeout=60)[1]
        finally:
            if child.poll() is None:  # or leaving the block would wait for ever
                os.killpg(child.pid, signal.SIGKILL)
    assert child.returncode == 128 + signal.SIGINT


def test_printf_keeps_its_place_among_the_programs_own_output(executable):
    assert run(executable).stdout == "launch 1\nlaunch 2\nright on NVIDIA B200\n"


def test_code_for_another_gpu_is_refused_with_the_flag_that_runs_it(executable):
    outcome = run("--arch", "sm_90a", executable)
    assert outcome.status != 0
    assert "tcgen05 run --arch sm_100a" in outcome.stderr


def test_source_lines_are_recovered_from_machine_code_alone(tmp_path):
    machine_code = "-gencode=arch=compute_100a,code=sm_100a"
    outcome = run(nvcc("with_nvcc.cu", tmp_path / "a.out", "-cudart", "shared", target=machine_code), "race")
    (error,) = outcome.report["errors"]
    assert sorted(site["source"][0][1] for site in error["sites"]) == [13, 15]


def test_a_static_runtime_is_refused_with_the_remedy_though_the_program_ignores_errors(tmp_path):
    outcome = run(nvcc("with_nvcc.cu", tmp_path / "a.out"))
    assert outcome.status == 1
    assert "a.out has the static CUDA runtime" in outcome.stderr
    assert "-cudart shared" in outcome.stderr


@pytest.mark.parametrize(("script", "package"), [("with_flash_attention.py", "flash_attn"), ("with_quack.py", "quack")])
def test_a_published_package_gives_torchs_results_and_gradients(script, package):
    require(package, "torch")
    outcome = run(PROGRAMS / script)
    assert outcome.status == 0, outcome.stderr
    assert len(outcome.report["launches"]) > 1
