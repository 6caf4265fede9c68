"""The autotuner's decisions and its file, on the virtual GPU, where kernels take the time that a test gives them."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import gemm
from gemm.dispatch.tuning import table, trial, tuner
from gemm.dispatch.tuning.table import Verdict
from tcgen05.runtime.arrays import numpy_view
from tests.gemm.operands import small_integers

pytestmark = pytest.mark.filterwarnings("ignore:only our own kernels")

A, B = small_integers((3, 256), "f16"), small_integers((64, 256), "f16").T


@pytest.fixture
def virtual_gpu(virtual_gpu):
    from tcgen05.virtual.device.graphs import ExecutableGraph

    def replay(graph, stream):
        launches = ExecutableGraph.named(int(graph)).work.values()
        virtual_gpu.device.milliseconds += sum(virtual_gpu.cost(launch.kernel) for launch in launches)
        return virtual_gpu.cuCtxSynchronize()

    virtual_gpu.cost, virtual_gpu.cuGraphLaunch = lambda kernel: 1, replay
    return virtual_gpu


@pytest.fixture
def operands(virtual_gpu, bundled):
    return virtual_gpu.upload(A), virtual_gpu.upload(B)


def test_buckets_are_few_and_cover_every_smaller_m():
    assert table.sizes_up_to(300) == [300, 256, 224, 192, 160, 128, 96, 64, 32, 16, 8, 4, 2, 1]
    for top in (1, 2, 3, 64, 65, 96, 97, 1000):
        assert sorted(map(table.bucket_of, table.sizes_up_to(top))) == sorted(
            {*map(table.bucket_of, range(1, top + 1))}
        )


def test_a_warm_up_finds_the_fastest_for_each_bucket_and_a_file_restores_it(
    operands, virtual_gpu, tmp_path, monkeypatch
):
    a, b = operands
    assert "hopper_gemm" not in gemm.plan(a, b).explain()
    virtual_gpu.cost = lambda kernel: 1 if "hopper_gemm" in kernel.name else 2
    with gemm.autotune(tmp_path / "tuning.json"):
        result = gemm.matmul(a, b)
    np.testing.assert_array_equal(numpy_view(result), A @ B)
    assert sorted(verdict.m for verdict in tuner.verdicts().values()) == [1, 2, 3]

    monkeypatch.setattr(tuner, "_verdicts", {})
    monkeypatch.setenv("TCGEN05_TUNING", str(tmp_path / "tuning.json"))
    virtual_gpu.log.clear()
    explanation = gemm.plan(virtual_gpu.upload(A[:2]), b).explain()
    assert "1. hopper_gemm" in explanation
    assert "at M = 2, tuning found hopper_gemm" in explanation
    assert "at M = 3, tuning found" in gemm.plan(virtual_gpu.upload(small_integers((4, 256), "f16")), b).explain()
    assert "tuning" not in gemm.plan(virtual_gpu.upload(small_integers((5, 256), "f16")), b).explain()
    assert virtual_gpu.log == []


def test_the_manuals_fragment(operands, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    largest_batch, model = operands[0], partial(gemm.matmul, b=operands[1])
    with gemm.autotune("tuning.json"):
        model(largest_batch)
    assert len(table.read(tmp_path / "tuning.json")) == 3


def test_grouped_and_gated_products_are_tuned_too(virtual_gpu, tmp_path):
    virtual_gpu.become("sm_120a")
    a, b, offsets = map(virtual_gpu.upload, (A[:1], np.stack([B, -B]), np.int32([0, 1])))
    with gemm.autotune(tmp_path / "tuning.json"):
        result = gemm.grouped_matmul(a, b, offsets, gate=b, out_dtype="float32")
    np.testing.assert_array_equal(numpy_view(result), (A[:1].astype(np.float32) @ B) ** 2)
    assert "at M = 1, tuning found" in gemm.plan(a, b, offsets=offsets, gate=b, out_dtype="float32").explain()
    assert "tuning found" not in gemm.plan(a, b, offsets=offsets, out_dtype="float32").explain()


def test_block_scaled_products_are_tuned_too(virtual_gpu, tmp_path):
    virtual_gpu.become("sm_120a")
    stored = [gemm.quantize(x.astype(np.float32), "mxfp8") for x in (A[:1], B.T)]
    a, b = (replace(x, data=virtual_gpu.upload(x.data), scales=virtual_gpu.upload(x.scales)) for x in stored)
    with gemm.autotune(tmp_path / "tuning.json"):
        result = gemm.scaled_matmul(a, b, out_dtype="float32")
    np.testing.assert_array_equal(numpy_view(result), A[:1].astype(np.float32) @ B)
    assert "at M = 1, tuning found sm120_gemm" in gemm.plan(a, b, out_dtype="float32").explain()
    assert [problem for _, problem, _ in table.read(tmp_path / "tuning.json")] == [
        "n=64 k=256 batches=1 mxfp8 a=k b=k out=f32,rows alpha"
    ]


def test_a_fast_candidate_with_a_wrong_result_is_left_out(operands, virtual_gpu, monkeypatch):
    made = []

    def program(*args):
        made.append(real(*args))
        if len(made) == 1:
            made[0].steps.clear()
        return made[-1]

    real = trial.PreparedLaunches
    monkeypatch.setattr(trial, "PreparedLaunches", program)
    with pytest.warns(gemm.TuningWarning, match="was wrong at M, N, K = 1, 64, 256"), gemm.autotune():
        gemm.plan(virtual_gpu.upload(A[:1]), operands[1])
    (verdict,) = tuner.verdicts().values()
    assert len(verdict.microseconds) == len(made) - 1


def test_nothing_is_tuned_during_a_capture_or_outside_autotune(operands, virtual_gpu):
    gemm.plan(*operands)
    virtual_gpu.begin_capture(stream := virtual_gpu.new_stream())
    with gemm.autotune():
        gemm.matmul(*operands, out=virtual_gpu.upload(np.zeros((3, 64), A.dtype)), stream=stream)
    assert not virtual_gpu.cuStreamEndCapture(stream)[0]
    assert tuner.verdicts() == {}
    assert {logged for *_, logged in virtual_gpu.log} == {stream}  # a trial has a stream of its own


def test_a_verdict_that_cannot_be_followed_here_says_so(operands, tmp_path):
    problem = "n=64 k=256 batches=1 f16 a=k b=k out=f16,rows"
    for winner, said in (("cuBLASLt algorithm 0", None), ("retired_gemm()", "first choice at hand for this M")):
        entry = {
            "gpu": "NVIDIA H100 80GB HBM3, 4 SMs",
            "problem": problem,
            "m": 3,
            "winner": winner,
            "microseconds": {winner: 1},
        }
        (tmp_path / "file").write_text(json.dumps({"version": 1, "entries": [entry]}))
        gemm.load_tuning(tmp_path / "file")
        if said:
            assert said in gemm.plan(*operands).explain()
        else:
            with pytest.warns(gemm.TuningWarning, match="tuning chose cuBLASLt"):
                assert gemm.plan(*operands).backend == "generated"


def test_saving_keeps_what_other_processes_saved(tmp_path):
    first, second = ({(gpu, "problem", 7): Verdict(7, "x", {"x": 1.5})} for gpu in ("one", "two"))
    for verdicts in (first, second):
        table.merge_into(tmp_path / "file", verdicts)
    assert table.read(tmp_path / "file") == first | second


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"version": 2}', "has format 2.*upgrade"),
        ('{"version": 1, "entries": [{"gpu"', "not a whole tuning file"),
        ('{"version": 1, "entries": [{"gpu": "a"}]}', "not a whole tuning file"),
        ("[]", "not a whole tuning file"),
    ],
)
def test_a_bad_file_is_refused_before_any_tuning_and_left_alone(fresh, tmp_path, content, message):
    (tmp_path / "file").write_text(content)
    with pytest.raises(gemm.GemmError, match=message), gemm.autotune(tmp_path / "file"):
        pytest.fail("the warm-up ran")
    assert (tmp_path / "file").read_text() == content
    assert not tuner.is_active()
