"""Seeds, the timeline and the command."""

import json
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

from tcgen05 import sim
from tcgen05.cli import app
from tests.tcgen05.sim.programs.ring_gemm import SLOT, ring_gemm
from tests.tcgen05.sim.snippets import module, run, wait


def test_the_seed_alone_picks_the_schedule():
    body = "atom.global.add.u32 %r0, [%base+4000], 1; st.global.b32 [%out], %r0;"
    orders = [run(body, block=256, seed=seed).tobytes() for seed in (0, 1, 2, 3, 0)]
    assert orders[0] == orders[-1] and len(set(orders)) == 4


def test_the_timeline_has_a_track_for_each_warp(tmp_path):
    ring_gemm(ctas=2).check(timeline=tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sorted(e["args"]["name"] for e in events if e["name"] == "thread_name") == sorted(
        [f"warp {n}" for n in range(6)] * 2
    )
    begun, ended = ([e["id"] for e in events if e["ph"] == phase and "bulk" in e["name"]] for phase in "be")
    assert begun == ended and len(begun) == 32
    assert any(e["name"].startswith("mbarrier.try_wait") and e["dur"] > 0 for e in events)
    for track in {e["tid"] for e in events}:
        spans = sorted((e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X" and e["tid"] == track)
        assert all(end <= start for (_, end), (start, _) in pairwise(spans))


def test_the_timeline_of_a_deadlock_ends_with_the_wait(tmp_path):
    with pytest.raises(sim.SimulationError):
        run(f"mbarrier.init.shared.b64 [%smem], 1; {wait('%smem', 0)}", timeline=tmp_path / "trace.json")
    last = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][-1]
    assert "1 of 1 arrivals missing" in last["name"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, ["sim", *line.split()])


def test_the_command_runs_a_gemm_on_files(command, tmp_path):
    job = ring_gemm()
    a, b, c = job.launch.keywords["args"]
    (tmp_path / "ring.ptx").write_text(job.ptx)
    for name, array in (("a", a.array), ("b", b.array), ("c", c)):
        np.save(f"{name}.npy", array)
    assert a.array.dtype == ml_dtypes.bfloat16  # which a .npy file records only as two bytes
    maps = "a.npy,box=128x64,swizzle=128 b.npy,dtype=bf16,box=32x64,swizzle=128"
    result = command(f"ring.ptx {maps} c.npy --block 192 --shared-bytes {SLOT + 4} --out results")
    assert result.exit_code == 0, result.output
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["c.npy"]
    np.testing.assert_array_equal(np.load("results/c.npy"), job.expected)
    np.testing.assert_array_equal(np.load("c.npy"), c)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("x.npy --block 32", 0, "pass --out"),
        ("x.npy --block 33", 1, "out-of-bounds"),
        ("null --block 1", 1, "may be null"),
        ("x.npy 3 --block 1", 1, "takes 1 arguments"),
        ("missing.npy --block 1", 2, "missing.npy"),
        ("empty.npy --block 1", 2, "not a whole .npy file"),
        ("x.npy,box=32,swizzle=128B --block 1X1", 1, "launch: argument 0"),
        ("x.npy,swizzle=128 --block 1", 2, "goes with a box"),
        ("x.npy --block 1 --out x.npy/results", 2, "cannot be made"),
        ("x.npy --block 1 --timeline absent/t.json", 2, "cannot be written"),
        ("three --block 1", 2, "not a number"),
        ("x.npy,box=5 --block 1", 2, "multiple of 16 bytes"),
        ("x.npy,colour=red --block 1", 2, "not an option"),
        ("x.npy --block 1 --timeline k.ptx", 2, "would overwrite it"),
        ("x.npy --block 1 --timeline ./x.npy", 2, "would overwrite it"),
        ("x.npy --block 1 --out .", 2, "would overwrite it"),
        ("x.npy --block 1 --out new --timeline new/x.npy", 2, "both be written"),
        ("x.npy --block many", 2, "whole numbers"),
    ],
)
def test_the_command_says_what_is_wrong(command, tmp_path, arguments, status, words):
    (tmp_path / "k.ptx").write_text(module("st.global.b32 [%out], 1;"))
    (tmp_path / "empty.npy").touch()
    np.save("x.npy", np.zeros(32, np.int32))
    result = command(f"k.ptx {arguments}")
    assert ".entry" in (tmp_path / "k.ptx").read_text() and not np.load("x.npy").any()
    assert (result.exit_code, words in result.output) == (status, True), result.output


DOUBLE = module("ld.global.b32 %r0, [%out]; // doubled\nadd.u32 %r0, %r0, %r0; st.global.b32 [%out], %r0;")


def test_the_command_reads_files_as_other_machines_save_them(command, tmp_path):
    (tmp_path / "k.ptx").write_text(DOUBLE, encoding="utf-8-sig", newline="\r\n")
    np.save("x.npy", np.arange(200, 232, dtype=">i4"))
    assert command("k.ptx x.npy --block 32 --out results").exit_code == 0
    np.testing.assert_array_equal(np.load("results/x.npy"), 2 * np.arange(200, 232))
    (tmp_path / "k.ptx").write_text(DOUBLE, encoding="utf-16")
    assert "UTF-16" in command("k.ptx x.npy --block 32").output


def test_text_with_a_byte_order_mark_and_carriage_returns():
    out = np.ones(32, np.int32)
    sim.run("\ufeff" + DOUBLE.replace("\n", "\r\n"), [out], grid=1, block=32)
    assert (out == 2).all()
