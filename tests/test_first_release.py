"""What release 0.1 stored, and the programs written against it, still work. Its source comes from git's history."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gemm
from gemm import reference
from tcgen05.runtime import Bundle, only_from
from tcgen05.virtual import settings
from tests.gemm.conftest import fresh, virtual_gpu  # noqa: F401
from tests.gemm.operands import small_integers

pytest.importorskip("cutlass")

RELEASE, ROOT = "2c9a6de", Path(__file__).parents[1]
A, B, BIAS = small_integers((70, 256), "f16"), small_integers((64, 256), "f16").T, small_integers((64,), "f16")

STORE = """
from pathlib import Path
from gemm.cli import app
from gemm.heuristics import Request, rank
from gemm.kernels.configs import Fusion
from gemm.launches import compile_config
from gemm.passes import compile_epilogue
from gemm.routes import describe_engine
from gemm.tuning import table
from tcgen05.runtime import Bundle
from activations import doubled

app("build --arch sm_90a --out bundle --dtype fp16 --no-stock --jobs 1".split(), standalone_mode=False)
Bundle("bundle").add(compile_epilogue("sm_90a", doubled))
winner = describe_engine(rank(Request(70, 64, 256, "f16", fusion=Fusion("f16")), "sm_90a", 4)[3])
key = "NVIDIA H100 80GB HBM3, 4 SMs", "n=64 k=256 batches=1 f16 a=k b=k out=f16,rows", 70
table.merge_into(Path("tuning.json"), {key: table.Verdict(70, winner, {winner: 1.0})})
Path("winner").write_text(winner)
"""


def python(arguments, folder, source):
    # The virtual GPU is served by the tcgen05 that a process imports, and the release has none.
    dropped = ("LD_PRELOAD", "LD_LIBRARY_PATH", "CUTE_DSL_LIBS") if settings.is_active() else ()
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    environment |= {"PYTHONPATH": f"{source}:{folder}", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def doubled(x):
    return x * 2


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"it needs commit {RELEASE}: run it in a clone with the whole history")
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def test_its_bundle_serves_matmul_and_its_tuning_file_is_followed(release, tmp_path, virtual_gpu):  # noqa: F811
    (tmp_path / "activations.py").write_text("def doubled(x):\n    return x * 2\n")
    python(["-c", STORE], tmp_path, release)
    with only_from(Bundle(tmp_path / "bundle")):
        for a in (A, A[:3], A[:, ::-1]):
            result = gemm.matmul(a, B, bias=BIAS, activation="relu", backend="sim", arch="sm_90a")
            assert reference.compare(result, a, B, BIAS, "relu").wrong == 0
        result = gemm.matmul(A, B, activation=doubled, out_dtype="float32", backend="sim", arch="sm_90a")
        np.testing.assert_array_equal(result, 2 * A.astype(np.float32) @ B)
    gemm.load_tuning(tmp_path / "tuning.json")
    assert (
        f"1. {(tmp_path / 'winner').read_text()} on"
        in gemm.plan(virtual_gpu.upload(A), virtual_gpu.upload(B)).explain()
    )


@pytest.mark.parametrize("number", range(1, 17))
def test_its_examples_run_unchanged(release, tmp_path, number):
    (example,) = (release / "examples").glob(f"{number:02}_*.py")
    python([example], tmp_path, ROOT)
