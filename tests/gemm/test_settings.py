"""Settings as people type and save them."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import gemm
from descriptors import architecture
from gemm.cli import app
from gemm.dispatch.heuristics import Request, rank
from gemm.dispatch.tuning import tuner
from tcgen05 import cli
from tcgen05.runtime import Simulator

TUNING = {"version": 1, "entries": [{"gpu": "G", "problem": "p", "m": 4, "winner": "w", "microseconds": {"w": 2.0}}]}


@pytest.fixture
def home(tmp_path, monkeypatch, fresh):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("sm_100a", ["sm100", "SM_100a", "10.0", "100", 100, "sm100a", "10.0a", " sm_100a\r\n", "compute_100a"]),
        ("sm_120f", ["SM120F", "12.0f"]),
        ("sm_90a", ["9.0", "SM90"]),
        ("sm_90", ["SM_90", "compute_90"]),
        ("sm_80", ["8.0", "sm80"]),
    ],
)
def test_every_spelling_of_an_architecture_becomes_its_name(name, spellings):
    expected = rank(Request(256, 256, 256), name, 4)
    for spelling in spellings:
        assert architecture(spelling).name == Simulator(spelling).arch == name
        assert rank(Request(256, 256, 256), spelling, 4) == expected


def test_a_tuning_file_saved_on_windows_and_named_from_home(home):
    (home / "t.json").write_text(json.dumps(TUNING, indent=1), "utf-8-sig", newline="\r\n")
    gemm.load_tuning("~/t.json")
    assert tuner.verdicts()["G", "p", 4].winner == "w"
    with gemm.autotune("~/new.json"):
        pass
    assert json.loads((home / "new.json").read_text()) == TUNING


def test_the_commands_and_the_runner_expand_a_tilde(home, small_bundle, bundled):
    np.save(home / "a.npy", np.ones((8, 8), np.float16))
    result = CliRunner().invoke(app, ["run", "~/a.npy", "~/a.npy", "--save=~/c.npy", "--backend=sim", "--arch=9.0"])
    assert result.exit_code == 0, result.output
    assert (np.load(home / "c.npy") == 8).all()
    assert CliRunner().invoke(cli.app, ["layout", "tile", "--svg=~/t.svg"]).exit_code == 0
    assert (home / "t.svg").read_text().startswith("<svg")
    (home / "kernels").symlink_to(small_bundle.folder)
    assert gemm.GemmRunner("~/kernels").can_implement(90)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --shape 8,8,8 --save=~/t.json", "one of the inputs"),
        ("bench --json t.json", "one of the inputs"),
        ("bench --json x.svg --plot ./x.svg", "two outputs"),
    ],
)
def test_no_output_replaces_an_input_or_another_output(home, monkeypatch, command, message):
    (home / "t.json").write_text("kept")
    monkeypatch.setenv("TCGEN05_TUNING", "~/t.json")
    result = CliRunner().invoke(app, command.split())
    assert (result.exit_code, (home / "t.json").read_text()) == (2, "kept")
    assert message in result.output


@pytest.mark.parametrize(
    "command",
    [
        "tile --rows 1000000000",
        "tile --k 64000000000000000000000",
        "fragment --count 1073741824",
        "fragment --shape 16x32bx2 --half-offset 1000000000",
        "accumulator --n 1000000000",
    ],
)
def test_a_picture_of_absurd_size_is_refused(command):
    result = CliRunner().invoke(cli.app, ["layout", *command.split()])
    assert result.exit_code == 2
    assert result.output.startswith("error:")
