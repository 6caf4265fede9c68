import importlib
import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import gemm
from gemm.bench.cases import Case
from gemm.bench.report import Ceilings, Measurement, Results
from gemm.cli import app
from tcgen05.runtime import Bundle, Gpu, only_from
from tests.gemm.operands import small_integers


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", small_integers((40, 24)))
    np.save("b.npy", small_integers((24, 56)))
    np.save("double.npy", np.asfortranarray(small_integers((24, 56)).astype(">f8")))
    np.save("huge.npy", np.full((24, 56), 1e6))
    np.save("words.npy", np.array(["x"]))
    np.savez("many.npz", a=np.ones(3))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:200])
    (tmp_path / "empty.npy").touch()


def command(line):
    return CliRunner().invoke(app, line.split())


def test_run_takes_a_shape_and_says_where_it_ran():
    result = command("run --shape 130x40x72")
    assert result.exit_code == 0
    assert ("on the GPU" if Gpu.find() else "in the sm_100a simulator") in result.output
    assert "Correct" in result.output


@pytest.mark.parametrize("b", ["b.npy", "double.npy --dtype bf16"])
def test_run_multiplies_files_and_saves_the_result(b):
    assert command(f"run a.npy {b} --backend sim --save c.npy").exit_code == 0
    expected = small_integers((40, 24)).astype(np.float32) @ small_integers((24, 56)).astype(np.float32)
    np.testing.assert_array_equal(np.load("c.npy"), expected)


@pytest.mark.parametrize("spelling", ["fp16", "f16", "float16"])
def test_a_type_is_spelled_as_in_ptx_or_numpy_too(spelling):
    assert " in float16 " in command(f"run --shape 0,8,8 --backend sim --dtype {spelling} --out-dtype f32").output


def test_run_fails_on_a_wrong_result(monkeypatch):
    monkeypatch.setattr(importlib.import_module("gemm.cli.run"), "matmul", lambda a, b, **_: np.ones((8, 8), a.dtype))
    result = command("run --shape 8,8,8")
    assert (result.exit_code, "WRONG" in result.output) == (1, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run a.npy a.npy", "a has shape (40, 24) and b has (40, 24)"),
        ("run a.npy double.npy", "double.npy holds float64, but operands must be float16 or bfloat16: pass --dtype"),
        ("run a.npy huge.npy --dtype fp16", "too large for fp16"),
        ("run a.npy words.npy", "needs real numbers"),
        ("run a.npy absent.npy", "absent.npy cannot be read"),
        ("run a.npy cut.npy", "cut.npy is not a whole .npy file"),
        ("run a.npy empty.npy", "empty.npy is not a whole .npy file"),
        ("run a.npy many.npz", "many.npz is not a whole .npy file"),
        ("run a.npy b.npy --save b.npy", "would overwrite it"),
        ("run a.npy b.npy --save nowhere/c.npy", "cannot be written"),
        ("run a.npy", "either two .npy files or --shape"),
        ("run --shape 8,-8,8", "three whole numbers"),
        ("run --shape 8,8,8 --arch sm_42", "unknown architecture 'sm_42'"),
        ("bench --suite huge", "there is no suite 'huge'"),
        ("build --arch sm_90a --out bundle --epilogue bias+tanh", "the epilogue 'bias+tanh' has 'tanh'"),
        ("build --arch sm_90a --out a.npy", "the folder a.npy cannot be made"),
        ("run a.npy b.npy --save a.npy/c.npy", "cannot be written"),
        ("tune --shape 8,0,8 --out tuning.json", "is empty"),
        ("build --arch sm_42 --out bundle", "unknown architecture 'sm_42'"),
    ],
)
def test_bad_input_is_one_clear_line(line, message):
    result = command(line)
    assert result.exit_code == 2
    (said,) = result.stderr.splitlines()
    assert message in said


@pytest.mark.parametrize("line", ["run --shape 8,8,8 --backend generated", "bench", "tune --shape 8,8,8 --out t.json"])
def test_a_missing_driver_is_one_clear_line(line):
    if Gpu.find():
        pytest.skip("this machine has a GPU")
    (said,) = command(line).stderr.splitlines()
    assert "install an NVIDIA driver" in said


def test_build_adds_the_fused_kernels_that_it_is_asked_for(small_bundle, fresh):
    shutil.copytree(small_bundle.folder, "bundle")
    line = "build --arch sm_90a --out bundle --dtype fp16 --no-stock --jobs 1 --shape 2,64,64 --epilogue bias+gelu"
    assert command(line).exit_code == 0
    a, b = small_integers((2, 64), "f16"), small_integers((64, 64), "f16").T
    with only_from(Bundle("bundle")):
        plans = [gemm.plan(a, b, bias=a[0], activation=f, backend="sim", arch="sm_90a") for f in ("gelu", "relu")]
    assert ["separate epilogue" in plan.explain() for plan in plans] == [False, True]


def test_a_report_gives_means_and_shares_of_the_binding_ceiling(tmp_path):
    rows = [
        Measurement(Case(1000, 1000, 1000), {"ours": 4, "cuBLAS": 8}, {"ours": 2, "cuBLAS": 1}),
        Measurement(Case(1, 1000, 999), {"ours": 4, "cuBLAS": 2}, {"ours": 0.5, "cuBLAS": 1}),
    ]
    results = Results(Ceilings("a GPU", 1000, 2), "bfloat16", {"mixed": rows})
    assert list(results.table("mixed").columns[3].cells) == ["2.000", "0.500", "1.000", "0.500"]
    results.write_json(tmp_path / "results.json")
    saved = json.loads((tmp_path / "results.json").read_text())["suites"]["mixed"]
    assert [(row["ceiling"], round(row["share"], 2)) for row in saved] == [("bandwidth", 0.75), ("bandwidth", 0.25)]
    results.write_plot(tmp_path / "results.svg")
    assert "speed against cuBLAS" in (tmp_path / "results.svg").read_text()


@pytest.mark.gpu
def test_bench_times_every_rival(tmp_path):
    pytest.importorskip("torch")
    assert command("bench --shape 16,512,512 --rounds 4 --no-triton --json out.json").exit_code == 0
    (row,) = json.loads((tmp_path / "out.json").read_text())["suites"]["custom"]
    assert set(row["microseconds"]) == {"ours", "cuBLAS"}
