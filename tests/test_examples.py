"""Every example runs, passes its own checks, and gives the simulator nothing to warn about."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tcgen05.runtime import Simulator
from tcgen05.testing import for_shapes

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
NEED_A_GPU = [path for path in EXAMPLES if "tcgen05 run examples/" in path.read_text("utf-8")]
PUBLIC_MODULES = {"descriptors", "tmem", "tcgen05", "gemm"}
PUBLIC_MODULES |= {f"tcgen05.{name}" for name in ("pipeline", "ptx", "ptx.arithmetic", "testing")}


@pytest.mark.parametrize("path", [path for path in EXAMPLES if path not in NEED_A_GPU], ids=lambda path: path.stem)
def test_it_runs(path, monkeypatch, capsys):
    warnings, run = [], Simulator.run

    def noting_warnings(self, *launches):
        reports = run(self, *launches)
        warnings.extend(warning for report in reports for warning in report.warnings)
        return reports

    monkeypatch.setattr(Simulator, "run", noting_warnings)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)  # tests download nothing
    runpy.run_path(str(path), run_name="__main__")
    assert warnings == []
    assert ("GENERATED weights" in capsys.readouterr().out) == ("real_layer" in path.stem)


@pytest.mark.parametrize(("name", "arch"), [("blackwell_attention", "sm_100a"), ("hopper_attention", "sm_90a")])
def test_attention_matches_float64_on_ragged_lengths(name, arch):
    check = runpy.run_path(str(next(path for path in EXAMPLES if name in path.stem)))["check"]

    @for_shapes(arch, examples=3, schedules=1, queries=range(1, 130), earlier=range(385))
    def over_lengths(executor, queries, earlier):
        check(executor, queries, [queries + earlier])

    over_lengths()


@pytest.mark.parametrize("path", NEED_A_GPU, ids=lambda path: path.stem)
def test_a_program_that_the_dsl_launches_runs_on_a_virtual_gpu(path):
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "tcgen05", "run", "--strict", path]
    done = subprocess.run(command, cwd=path.parents[1], capture_output=True, text=True)
    assert done.returncode == 0 and " exact on NVIDIA B200" in done.stdout, done.stderr


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_it_imports_public_names_only(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in PUBLIC_MODULES:
            assert node.module in PUBLIC_MODULES
            assert not any(alias.name.startswith("_") for alias in node.names)


@pytest.mark.parametrize(("number", "package"), [("02", "hypothesis"), ("15", "triton"), ("19", "torch")])
def test_it_says_what_to_install(number, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SystemExit, match=f"pip install {package}"):
        runpy.run_path(str(next(path for path in EXAMPLES if path.name.startswith(number))))
