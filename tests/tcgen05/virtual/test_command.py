"""`tcgen05 run` itself: its options, its status, its children, and what it refuses."""

import json
import os
import subprocess
import sys
import textwrap

import pytest
from typer.testing import CliRunner

from tcgen05.cli import app
from tcgen05.virtual.launcher.names import readable
from tcgen05.virtual.launcher.report import RunReport
from tests.tcgen05.virtual.running import PROGRAMS, run

PRELUDE = "from tests.tcgen05.virtual.programs.kernels import *\n"


def script(folder, text, name="program.py"):
    (folder / name).write_text(PRELUDE + textwrap.dedent(text))
    return folder / name


def test_it_answers_as_a_real_h100_did():
    real = json.loads((PROGRAMS / "h100_answers.json").read_text())
    ours = json.loads(run("--arch", "sm_90a", PROGRAMS / "answers.py").stdout)
    attributes = {name for name in real if name.startswith("CU_DEVICE_ATTRIBUTE_")}
    assert {name: ours[name] for name in real.keys() - attributes} == {
        name: real[name] for name in real.keys() - attributes
    }
    # An attribute is 0 where the virtual GPU lacks the feature.
    claimed = {name: ours[name] for name in attributes if ours.get(name) and "PCI" not in name}
    assert claimed == {name: real[name] for name in claimed}
    assert len(claimed) > 45


def test_options_are_ours_before_the_program_and_its_own_after_it(tmp_path):
    text = """
        import sys
        Kernels()
        print(sys.argv[1:], [call("cuDeviceGetAttribute", driver.CUdevice_attribute(n), 0) for n in (75, 16)])
        sys.exit(7)
    """
    outcome = run("--arch", "SM120", "--sms", "3", script(tmp_path, text), "--arch", "--help", "--")
    assert (outcome.status, outcome.stdout) == (7, "['--arch', '--help', '--'] [12, 3]\n")
    assert (outcome.report["version"], outcome.report["arch"], outcome.report["status"]) == (1, "sm_120a", 7)


@pytest.mark.parametrize(("flags", "kinds"), [([], ["race"]), (["--keep-going"], ["race", "out-of-bounds"])])
def test_an_error_fails_a_run_whose_program_hides_it(tmp_path, flags, kinds):
    text = """
        import contextlib
        kernels = Kernels()
        with contextlib.suppress(Failure):
            kernels.launch("collide", allocate())
            kernels.launch("number", allocate(8))
    """
    outcome = run(*flags, script(tmp_path, text))
    assert outcome.status == 1
    assert [error["kind"] for error in outcome.report["errors"]] == kinds
    assert "nvcc -lineinfo" in outcome.stderr


def test_hardware_numerics_reach_the_programs_kernels(tmp_path):
    """A tensor core truncates its sum, where float32 would round it up."""
    text = """
        import numpy as np
        import gemm
        a, b = np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float16)
        a[0, :2], b[:2, 0] = (1, 3 * 2**-12), (1, 2**-13)
        print(gemm.matmul(a, b, out_dtype=np.float32, backend="generated")[0, 0] == 1)
    """
    program = script(tmp_path, text)
    assert [run("--numerics", name, program).stdout for name in ("fast", "hardware")] == ["False\n", "True\n"]


def test_a_profile_sums_a_kernels_launches_even_those_that_were_not_simulated_again(tmp_path):
    text = """
        kernels, array = Kernels(), allocate()
        for _ in range(5):
            kernels.launch("number", array)
    """
    outcome = run("--profile", script(tmp_path, text))
    assert outcome.report["launches"][-1]["is_repeat"]
    assert "the work of number, in 5 launches:\nsectors  line\n     40  PTX:12\n     40  total" in outcome.stderr


def test_children_inherit_the_device_and_paths_may_have_spaces(tmp_path):
    text = """
        import multiprocessing, subprocess, sys

        def work(name):
            Kernels().launch(name, allocate())

        if __name__ == "__main__" and sys.argv[1:]:
            work("collide")
        elif __name__ == "__main__":
            for method in ("fork", "spawn"):
                (child := multiprocessing.get_context(method).Process(target=work, args=["number"])).start()
                child.join()
            subprocess.run(["sh", "-c", '"$0" "$1" again', sys.executable, __file__], capture_output=True)
    """
    (folder := tmp_path / "a földer").mkdir()
    outcome = run(script(folder, text), TCGEN05_CACHE_DIR=str(folder), TMPDIR=str(folder))
    assert [launch["kernel"] for launch in outcome.report["launches"]] == ["number", "number", "collide"]
    assert outcome.status == 1


def test_under_pytest_an_error_fails_its_own_test_and_no_other(tmp_path):
    text = """
        def test_racy():
            Kernels().launch("collide", allocate())

        def test_right():
            Kernels().launch("number", array := allocate())
            assert read(array) == list(range(64))
    """
    outcome = run("-m", "pytest", "-q", script(tmp_path, text, "test_it.py"), cwd=tmp_path)
    assert outcome.status == 1
    assert "FAILED test_it.py::test_racy - tcgen05: error: race" in outcome.stdout
    assert "1 failed, 1 passed" in outcome.stdout


def test_a_call_that_is_lacking_fails_by_name(tmp_path):
    outcome = run(script(tmp_path, 'Kernels()\ncall("cuIpcGetMemHandle", allocate())'))
    assert "Failure: CUDA_ERROR_NOT_SUPPORTED" in outcome.stderr
    assert "cuIpcGetMemHandle failed: the virtual GPU lacks this call" in outcome.stderr


def test_a_program_that_crashes_is_told_apart_from_one_that_exits():
    outcome = run("sh", "-c", "kill -SEGV $$")
    assert outcome.status == 139
    assert "Segmentation fault" in outcome.stderr


def test_nothing_changes_for_a_process_that_was_not_started_this_way():
    code = "import os, tcgen05.virtual.launcher.session\n"
    code += "print(dict(os.environ), 'libcuda' in open('/proc/self/maps').read())"
    printed = subprocess.run([sys.executable, "-c", code], env=dict(os.environ), capture_output=True, text=True).stdout
    assert printed == f"{dict(os.environ)} False\n"


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["absent.py"], {}, "absent.py was not found"),
        (["kernel.cu"], {}, "compile it with `nvcc"),
        (["notes.txt"], {}, "is not executable"),
        (["--sm", "4", "program.py"], {}, "no option --sm"),
        (["-m"], {}, "needs an argument"),
        (["--arch", "sm_75", "program.py"], {}, "sm_75"),
        (["--report", "program.py", "program.py"], {}, "would overwrite"),
        (["--report", "absent/report.json", "program.py"], {}, "cannot be written"),
        (["program.py"], {"CC": "no-such-compiler", "TCGEN05_CACHE_DIR": "empty"}, "needs a C compiler"),
        (["program.py"], {"CC": "false", "TCGEN05_CACHE_DIR": "empty"}, "could not build"),
        (["program.py"], {"TCGEN05_CACHE_DIR": "a:b"}, "set TCGEN05_CACHE_DIR"),
    ],
)
def test_what_cannot_start_is_refused_with_the_reason(tmp_path, monkeypatch, words, variables, message):
    monkeypatch.chdir(tmp_path)
    for name in ("program.py", "kernel.cu", "notes.txt"):
        (tmp_path / name).write_text("pass")
    result = CliRunner().invoke(app, ["run", *words], env=variables)
    assert result.exit_code == 2
    assert message in result.output
    assert (tmp_path / "program.py").read_text() == "pass"


def test_a_habit_is_shown_once_and_its_other_lines_are_listed(capsys):
    report = RunReport()
    for line in (5, 9, 5, 7):
        site = {"source": [["/code/gemm.py", line]], "ptx_line": 1}
        report.add(
            {"topic": "warning", "kernel": "k", "kind": "tmem", "message": "a habit", "sites": [site], "count": 2}
        )
    assert capsys.readouterr().err == "tcgen05: warning in k: a habit\n"
    assert next(report.summary()) == "warning: tmem: a habit, also at gemm.py:7, 9"
    assert [warning["count"] for warning in report.as_json()["warnings"]] == [4, 2, 2]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("_Z7reversePib", "reverse"),
        ("_Z4copy5Shape", "copy"),
        ("_ZN7cutlass13device_kernelINS_4gemm6kernelEEEvT_", "cutlass::device_kernel"),
        ("_ZN12_GLOBAL__N_13incEPi", "inc"),
        ("kernel_cutlass_reverse_kernel_tensorptrf32gmemo3_0", "reverse_kernel"),
        ("matmul_kernel", "matmul_kernel"),
    ],
)
def test_a_kernel_is_called_what_its_author_called_it(name, shown):
    assert readable(name) == shown
