"""The time model's costs: their files, and fitting them."""

import importlib
import json
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import gemm
from gemm.bench.suites import draw
from gemm.cli import app
from gemm.dispatch.heuristics import Request, costs, rank
from gemm.dispatch.heuristics.request import request_for
from gemm.dispatch.tuning.fitting import Fit
from gemm.dispatch.tuning.survey import Timings, candidates

SHIPPED = costs.costs_for("sm_90a")


@pytest.mark.parametrize(("arch", "sm_count"), [("sm_90a", 132), ("sm_100a", 148)])
def test_fitting_finds_the_costs_of_a_gpu_that_obeys_the_model(arch, sm_count):
    pytest.importorskip("scipy")
    start = costs.costs_for(arch)
    truth = replace(start, line=3 * start.line, dram_bytes_per_cycle=5000, cluster=900)
    surveyed = []
    for case in draw("batch", 0, 12) + draw("long-k", 0, 4):
        request = Request(case.m, case.n, case.k)
        ways = candidates(request, arch, sm_count)
        times = Fit([Timings(request, dict.fromkeys(ways, 1.0))], sm_count).microseconds(truth)
        surveyed.append(Timings(request, dict(zip(ways, times, strict=True))))
    fit = Fit(surveyed, sm_count)
    fitted = fit.improved(start)
    assert fit.losses(start).max() > 1.03 > fit.losses(fitted).max()
    assert np.median(abs(fit.microseconds(fitted) / fit.microseconds(truth) - 1)) < 0.02


@pytest.mark.parametrize(("arch", "fits_fp8"), [("sm_90a", True), ("sm_100a", False)])
def test_the_command_fits_fp8s_own_costs_where_the_model_chooses_its_kernels(tmp_path, monkeypatch, arch, fits_fp8):
    pytest.importorskip("scipy")
    gpu, start = SimpleNamespace(name="Mine", arch=arch, sm_count=132), costs.costs_for(arch)

    def obeying_the_model(problem, gpu):
        request = request_for(problem)
        ways = candidates(request, arch, 132)
        times = Fit([Timings(request, dict.fromkeys(ways, 1.0))], 132).microseconds(replace(start, scale=30))
        return Timings(request, dict(zip(ways, times, strict=True)))

    command = importlib.import_module("gemm.cli.fit")
    monkeypatch.setattr(command.Gpu, "get", lambda: gpu)
    monkeypatch.setattr(command, "survey", obeying_the_model)
    assert CliRunner().invoke(app, ["fit", "--out", str(tmp_path / "costs.json"), "--count", "40"]).exit_code == 0
    fitted = costs.read(tmp_path / "costs.json")["Mine"]
    assert fitted.scale == pytest.approx(30 if fits_fp8 else start.scale, rel=0.1)
    assert fitted.line == start.line


def test_a_file_of_costs_steers_the_choice_for_its_gpu_alone(tmp_path, monkeypatch):
    def best(gpu):
        return rank(Request(64, 2048, 16384, gpu=gpu), "sm_90a", 132)[0]

    path = tmp_path / "costs.json"
    costs.merge_into(path, "Other", SHIPPED)
    costs.merge_into(path, "Mine", replace(SHIPPED, cluster=1e6))
    assert list(costs.read(path)) == ["Other", "Mine"]
    monkeypatch.setenv("TCGEN05_COSTS", str(path))
    assert best("Mine").splits == 1 < best("Unknown").splits


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        ("{", "not a whole file of costs"),
        ({"version": 2}, "has format 2"),
        ({"version": 1, "gpus": {"Mine": {"line": 1}}}, "KeyError"),
        ({"version": 1, "gpus": {"Mine": asdict(SHIPPED) | {"launch": -1}}}, "launch is -1"),
    ],
)
def test_a_bad_file_is_named(tmp_path, monkeypatch, content, message):
    path = tmp_path / "costs.json"
    if content:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    monkeypatch.setenv("TCGEN05_COSTS", str(path))
    with pytest.raises(gemm.GemmError, match=message):
        costs.costs_for("sm_90a")


@pytest.mark.gpu
def test_the_command_writes_this_gpus_costs(tmp_path):
    pytest.importorskip("scipy")
    result = CliRunner().invoke(app, ["fit", "--out", str(tmp_path / "costs.json"), "--count", "20"])
    assert "held-out shapes" in result.stdout
    assert len(costs.read(tmp_path / "costs.json")) == 1
