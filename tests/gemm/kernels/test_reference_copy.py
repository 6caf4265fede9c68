"""The reference Blackwell kernel stands on public names, so a user can copy it and change it."""

import ast
import importlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gemm.kernels import blackwell as reference
from gemm.kernels.configs import BlackwellConfig, Fusion
from gemm.launches import Choice, Problem, gemm_launch
from tests.gemm.operands import small_integers

SOURCE = Path(reference.__file__).read_text("utf-8")


def test_it_imports_the_toolkits_public_names_and_its_configuration_only():
    for node in ast.walk(ast.parse(SOURCE)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("descriptors", "tmem", "tcgen05", "gemm")):
            assert node.module == "gemm.kernels.configs" or not node.module.startswith("gemm")
            assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)


def test_a_changed_copy_runs(blackwell, tmp_path, monkeypatch):
    """The copy keeps the lower triangle of the result, and leaves out the first step along K."""
    source = SOURCE
    for old, new in {
        "return cfg.fusion.activate(total)": "return cutlass.select_(column <= row, total, Float32(0))",
        "accumulate=step > 0": "accumulate=step > 1",
    }.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    (tmp_path / "my_gemm.py").write_text(source, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)

    @dataclass(frozen=True, kw_only=True)
    class MyConfig(BlackwellConfig):
        KERNEL = "my_gemm:blackwell_gemm"

    a, b, out = small_integers((300, 200)), small_integers((136, 200)), np.empty((300, 136), np.float32)
    config = MyConfig(arch=blackwell.arch, tile_n=64, staging_buffers=1, fusion=Fusion("f32"))
    blackwell.run(gemm_launch(Problem(a, b, out), Choice(config), blackwell))
    np.testing.assert_array_equal(out, np.tril(a[:, 64:].astype(np.float32) @ b[:, 64:].astype(np.float32).T))
