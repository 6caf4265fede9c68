"""Every example runs, passes its own checks, and gives the simulator nothing to warn about."""

import ast
import runpy
import sys
from pathlib import Path

import pytest

from tcgen05.runtime import Simulator

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
PUBLIC_MODULES = {"descriptors", "tmem", "tcgen05", "tcgen05.pipeline", "tcgen05.ptx", "tcgen05.ptx.arithmetic", "gemm"}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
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


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_it_imports_public_names_only(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in PUBLIC_MODULES:
            assert node.module in PUBLIC_MODULES
            assert not any(alias.name.startswith("_") for alias in node.names)


@pytest.mark.parametrize(("number", "package"), [("02", "hypothesis"), ("15", "triton")])
def test_it_says_what_to_install(number, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SystemExit, match=f"pip install {package}"):
        runpy.run_path(str(next(path for path in EXAMPLES if path.name.startswith(number))))
