"""The autotuner on a GPU."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import gemm
from gemm.cli import app
from gemm.dispatch.prepared import PreparedLaunches
from gemm.dispatch.tuning import table, trial, tuner
from tests.gemm.on_gpu import captured, exact, integers, torch

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("fresh")]


def test_one_warm_up_tunes_the_smaller_buckets_and_the_file_restores_them(tmp_path, monkeypatch):
    a, b = integers(100, 512), integers(384, 512).T
    with gemm.autotune(tmp_path / "tuning.json"):
        assert torch.equal(gemm.matmul(a, b), exact(a, b))
    entries = json.loads((tmp_path / "tuning.json").read_text())["entries"]
    assert [entry["m"] for entry in entries] == [1, 2, 4, 8, 16, 32, 64, 96, 100]
    monkeypatch.setattr(tuner, "_verdicts", {})
    gemm.load_tuning(tmp_path / "tuning.json")
    for m in (1, 7, 64, 90):
        assert f"at M = {table.bucket_of(m)}, tuning found" in gemm.plan(a[:m], b).explain()
        assert torch.equal(gemm.matmul(a[:m], b), exact(a[:m], b))


def test_stacks_odd_layouts_and_epilogues_are_tuned_too(recwarn):
    a, b, bias = integers(3, 70, 9).mT, integers(3, 70, 131), integers(131)
    with gemm.autotune():
        result = gemm.matmul(a, b, bias=bias, activation="relu", out_dtype=torch.float32)
    assert torch.equal(result, exact(a, b, bias, torch.float32).relu())
    assert len(tuner.verdicts()) == 5
    assert not [warning for warning in recwarn if "was wrong" in str(warning.message)]


def test_nothing_is_tuned_during_a_capture():
    a, b = integers(4, 512), integers(384, 512).T
    with gemm.autotune():
        graph, result = captured(lambda: gemm.matmul(a, b))
        assert not tuner.verdicts()
        gemm.matmul(a, b)
        assert tuner.verdicts()
    graph.replay()
    assert torch.equal(result, exact(a, b))


def test_a_candidate_that_wins_by_doing_less_is_left_out(monkeypatch):
    cheats = []

    def program(problem, route, gpu):
        if not cheats:
            cheats.append(route)
            problem = replace(problem, b=replace(problem.b, shape=(64, 8192)), out=replace(problem.out, shape=(1, 64)))
        return PreparedLaunches(problem, route, gpu)

    monkeypatch.setattr(trial, "PreparedLaunches", program)
    a, b = integers(1, 8192), integers(8192, 8192).T
    with pytest.warns(gemm.TuningWarning, match="was wrong at M, N, K = 1, 8192, 8192"), gemm.autotune():
        gemm.matmul(a, b)
    (verdict,) = tuner.verdicts().values()
    assert cheats[0].name not in verdict.microseconds


def test_the_command_writes_a_file_that_matmul_follows(tmp_path):
    path = tmp_path / "tuning.json"
    result = CliRunner().invoke(app, ["tune", "--shape", "4,256,512", "--epilogue", "bias+silu", "--out", str(path)])
    assert result.exit_code == 0, result.output
    assert len(table.read(path)) == 3
    plan = gemm.plan(integers(3, 512), integers(256, 512).T, bias=integers(256), activation="silu")
    assert "tuning found" in plan.explain()
