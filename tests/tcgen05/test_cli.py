"""The `tcgen05 decode` and `tcgen05 layout` commands, and what importing the packages loads."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

from descriptors import InstructionDescriptor, Swizzle, TensorMap
from tcgen05.cli import app


def run(*arguments):
    """The exit status, and the output with its line breaks and padding taken out."""
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exception is None or isinstance(result.exception, SystemExit)
    return result.exit_code, " ".join(result.output.split())


@pytest.mark.parametrize(
    "word",
    [
        "0xC000401000010040",
        "0xc000401000010040ULL",
        "c000401000010040",
        "0xc000_4010_0001_0040",
        "0xc0004010`00010040",
        str(0xC000401000010040),
        str(0xC000401000010040 - 2**64),
        f"{0xC000401000010040 - 2**64};",
        "-0x3fffbfeffffeffc0",
    ],
)
def test_decode_takes_a_word_as_people_paste_it(word):
    status, output = run("decode", word)
    assert status == 0
    assert "shared-memory descriptor 0xc000401000010040" in output
    assert "start_address 64 1024 (0x400)" in output
    assert "stride_byte_offset 16 256" in output
    assert "swizzle 6 Swizzle.B32" in output


@pytest.mark.parametrize("word", ["0x08400490", "138413200", "08400490", "138413200U"])
def test_decode_draws_an_instruction_and_names_other_readings(word):
    status, output = run("decode", word)
    assert status == 0
    assert "00 0 01000 0 100000 0 0 0 0 001 001 0 01 0 0 00" in output
    assert "legal: bf16 x bf16 -> f32, M x N x K = 128 x 256 x 16" in output
    assert "kind f8f6f4: e5m2 x e5m2" in output


K96 = InstructionDescriptor("mxf4", 256, 64, "e2m1", "e2m1", cta_group=2, k96=True).pack()


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ([K96 - (1 << 32), "--arch", "sm_103a"], 0, "256 x 64 x 96"),
        ([K96, "--arch", "sm_100a"], 1, "illegal: sm_100a does not have tcgen05.mma with K = 96"),
        (["0x08400410", "--kind", "f8f6f4"], 0, "e4m3 x e5m2"),
        (["0x08400480"], 0, "that is a guess"),
        (["0x08400480", "--kind", "kind::f16"], 1, "illegal: d = 'f16'"),
        (["0x06400490"], 1, "illegal: m = 96"),
        (["0x08420490"], 1, "illegal: n = 264"),
        (["0x084004d0"], 1, "these are set: 6"),
        (["0x08020490", "--cta-group", "2"], 1, "illegal: n = 8"),
        (["0x6000404000010040"], 1, "holds code 3"),
        (["0x4000004000010040"], 0, "wgmma descriptor"),
        (["0x4000004000010040", "--as", "smem"], 0, "warning: version (bits 46-48) is 0"),
        (["0x0003028100000000", "--as", "zero-columns"], 0, "skip_span 2 3"),
        (["4000404000010040"], 1, "write it as 0x4000404000010040"),
        (["banana"], 2, "error: 'banana' is not a number"),
        (["0x1" + "0" * 16], 2, "does not fit in the 64 bits"),
        (["0x4000404000010040", "--kind", "f16"], 2, "does not fit in the 32 bits"),
        (["1", "--kind", "bf16"], 2, "kind must be f16"),
        (["1", "--arch", "b200"], 2, "unknown architecture"),
        (["00", "--as", "tensor-map"], 2, "128 bytes"),
    ],
)
def test_decode_verdicts(arguments, status, text):
    result = run("decode", *arguments)
    assert result[0] == status
    assert text in result[1]


def test_decode_reads_a_tensor_map():
    data = TensorMap.for_array(np.zeros((300, 64), np.float16), (8, 64), Swizzle.B128).pack()
    status, output = run("decode", data.hex(" "))
    assert status == 0
    assert "size1 299 300" in output


@pytest.mark.parametrize(
    ("arguments", "texts"),
    [
        ("tile --k 128", ["0x0080 1,8 1,0 1,24 1,16", "0, 32, 64, 96, 16384", "2 x box (128, 64)"]),
        ("tile --rows 24 --k 16 --major mn --swizzle none", ["0x0100 8,0 8,1 8,2", "LBO 128, SBO 256"]),
        ("tile --dtype f32 --major mn", ["No descriptor"]),
        ("fragment --shape 16x64b --count 2", ["0 t0:r0 t2:r0 t0:r1 t2:r1", "8 t1:r0 t3:r0"]),
        ("fragment --shape 32x32b --packed", ["31 t31:r0lo t31:r0hi"]),
        ("accumulator --m 64", ["layout F", "16- 31 unused", "32- 47 D[16:32, 0:256]"]),
        ("accumulator --cta-group 2", ["layout B", "64- 79 D[0:16, 128:256] D[64:80, 128:256]"]),
    ],
)
def test_layout_draws_the_same_in_the_terminal_and_as_svg(arguments, texts, tmp_path):
    status, output = run("layout", *arguments.split(), "--svg", tmp_path / "picture.svg")
    assert status == 0
    assert [text for text in texts if text not in output] == []
    assert " ".join("".join(ElementTree.parse(tmp_path / "picture.svg").getroot().itertext()).split()) == output


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("tile --k 40", "k = 40 must be a multiple of 64"),
        ("tile --swizzle 48", "swizzle must be none, 32"),
        ("fragment --shape 8x8b", "shape must be"),
        ("accumulator --m 96", "64 or 128"),
        ("accumulator --svg no/such/folder.svg", "cannot be written"),
    ],
)
def test_layout_errors(arguments, text):
    status, output = run("layout", *arguments.split())
    assert status == 2
    assert output.startswith("error: ")
    assert text in output


@pytest.mark.parametrize("spelling", ["fp16", "f16", "float16"])
def test_a_type_is_spelled_as_in_the_other_command_too(spelling):
    assert "128 x 64 f16" in CliRunner().invoke(app, ["layout", "tile", "--dtype", spelling]).output


def test_the_dsl_loads_only_when_a_name_needs_it():
    script = """
import sys, descriptors, tmem, tcgen05, tcgen05.cli
assert not {"cutlass", "cuda", "hypothesis"} & sys.modules.keys()
assert not hasattr(tcgen05, "missing") and "cutlass" not in sys.modules
assert set(tcgen05.__all__) <= set(dir(tcgen05))
from tcgen05 import *
from tmem import *
assert callable(load) and callable(tcgen05mma_ss) and callable(mma.ss)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_sim_expands_a_tilde_in_its_inputs(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    head = ".version 8.0\n.target sm_90a\n.address_size 64\n"
    (tmp_path / "k.ptx").write_text(head + ".visible .entry idle(.param .u64 x, .param .u32 y)\n{\nret;\n}\n")
    (tmp_path / "y.bin").write_bytes(bytes(4))
    np.save(tmp_path / "x.npy", np.zeros(4))
    result = CliRunner().invoke(app, ["sim", "~/k.ptx", "~/x.npy", "~/y.bin", "--block", "32"])
    assert result.exit_code == 0, result.output
    missing = CliRunner().invoke(app, ["sim", "~/none.ptx", "--block", "32"])
    assert missing.exit_code == 2 and "none.ptx cannot be read (No such file" in missing.output
