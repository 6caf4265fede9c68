"""Each probe assembles, does something, and breaks just the rule that it says."""

import re
import subprocess
from dataclasses import replace

import pytest

from gemm.verify.assumptions import probes
from tcgen05.runtime import Simulator

CASES = [
    pytest.param(arch, probe, id=f"{arch}: {probe.name}")
    for arch in ("sm_90a", "sm_100a")
    for group in probes(arch).values()
    for probe in group
]


@pytest.mark.parametrize(("arch", "probe"), CASES)
def test_it_draws_its_own_warning(arch, probe):
    launch, out = probe.launch(arch)
    (report,) = Simulator(arch, numerics="hardware").run(launch)
    said = [warning.message for warning in report.warnings if "multiple of 16 bytes" not in warning.message]
    assert out.any()
    assert probe.warning in "".join(warning.message for warning in report.warnings)
    assert probe.warning or said == []


def test_no_two_legal_forms_give_the_same_result():
    """A probe whose instruction left the cells as they were could not tell a wrong model from a right one."""
    layouts, results = probes("sm_100a")["Layouts and arithmetic"], set()
    idle = replace(layouts[-1], body=re.sub(r"@%p tcgen05.shift.*", "", layouts[-1].body))
    for probe in (idle, *layouts):
        launch, out = probe.launch("sm_100a")
        Simulator("sm_100a").run(launch)
        results.add(out.tobytes())
    assert len(results) == len(layouts) + 1


@pytest.mark.parametrize(("arch", "probe"), CASES)
def test_it_assembles(arch, probe, tmp_path):
    ptxas = pytest.importorskip("triton").knobs.nvidia.ptxas_blackwell.path
    (tmp_path / "probe.ptx").write_text(probe.kernel(arch).ptx)
    done = subprocess.run([ptxas, f"-arch={arch}", "probe.ptx"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_tma_store_overwrites_the_end_of_the_last_row_too():
    """As an H100 does: the tensor is 8 x 7 words, and the word after its last has the tile's value."""
    (probe,) = (probe for probe in probes("sm_90a")["Habits"] if "whole 16 bytes" in probe.name)
    launch, out = probe.launch("sm_90a")
    Simulator("sm_90a").run(launch)
    assert out[7, 7] == 1048887222
