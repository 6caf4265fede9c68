"""Whatever is wrong with the PTX or the launch, the run ends quickly with a `SimulationError`."""

import contextlib
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcgen05 import sim
from tcgen05.sim.decode.decoder import BUILDERS
from tests.tcgen05.sim.instructions import hopper_records
from tests.tcgen05.sim.programs.ring_gemm import ring_gemm
from tests.tcgen05.sim.snippets import fails, module

TOKEN = re.compile(r"\s+|[\w%$]+|.", re.S)
ODD_TOKENS = [
    "",
    ";",
    ",",
    "{",
    "}",
    "[",
    "]",
    "(",
    ")",
    ".",
    ":",
    "@",
    "!",
    "|",
    "-",
    '"',
    "/*",
    "0",
    "-1",
    "1e999",
    "9" * 30,
    "_",
    "\0",
    "é",
]


@contextlib.contextmanager
def refusal_allowed():
    try:
        yield
    except sim.SimulationError as error:
        assert error.kind != "internal", "the simulator stumbled, rather than saw what was wrong"


@st.composite
def damaged(draw, text):
    """The text with a few tokens replaced, by odd ones or by others of its own."""
    tokens = TOKEN.findall(text)
    words = [token for token in tokens if not token.isspace()]
    places = [index for index, token in enumerate(tokens) if not token.isspace()]
    for _ in range(draw(st.integers(1, 2))):
        tokens[draw(st.sampled_from(places))] = draw(st.sampled_from(ODD_TOKENS) | st.sampled_from(words))
    return "".join(tokens)


@settings(max_examples=300)
@given(
    st.text()
    | st.lists(st.sampled_from([*ODD_TOKENS, ".entry k", ".target sm_90a\n", ".reg", ".b32", "mov", "%r"])).map(
        " ".join
    )
)
def test_text_that_is_not_a_kernel(text):
    with pytest.raises(sim.SimulationError):
        sim.run(text, [np.zeros(1)], grid=1, block=32)


@settings(max_examples=400)
@given(st.data())
def test_a_damaged_gemm_runs_or_is_refused(data):
    job = ring_gemm(steps=1)
    with refusal_allowed():
        assert job.launch(data.draw(damaged(job.ptx)), max_steps=5000).ctas == 1


@settings(max_examples=600)
@given(st.sampled_from(list(hopper_records.CASES)), st.data())
def test_a_damaged_instruction_runs_or_is_refused(name, data):
    case = hopper_records.CASES[name](name)
    case.body, case.inputs = data.draw(damaged(case.body)), case.inputs[:, : case.block]
    with refusal_allowed():
        assert (
            sim.run(
                case.ptx("sm_90a"), case.arguments()[0], grid=1, block=case.block, shared_bytes=70_000, max_steps=20_000
            ).ctas
            == 1
        )


@pytest.mark.parametrize(
    ("kind", "words", "body"),
    [
        (
            "unsupported",
            "does not implement tex.1d.v4.f32.s32\n.*PTX line 10",
            "tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%q0, {%t}];",
        ),
        ("unsupported", r"does not know \.backwards", "add.backwards.s32 %r0, %t, 1;"),
        ("unsupported", "does not exist on the PTX's target, sm_100a", "wgmma.fence.sync.aligned;"),
        ("syntax", "%r40 is not declared", "mov.u32 %r40, 0;"),
        ("syntax", "%q0 has 64 bits", "add.s32 %r0, %q0, 1;"),
        ("syntax", "expected 3 operands, not 2", "add.s32 %r0, %t;"),
        ("syntax", "label inner is not defined", "bra inner; { inner: }"),
        ("syntax", "a destination must be a register", "mov.u32 %tid.x, 0;"),
        ("syntax", "closing brace", "{"),
    ],
)
def test_bad_ptx_is_named(kind, words, body):
    fails(kind, words, body)


def test_tcgen05_on_a_target_without_it():
    fails("unsupported", "sm_120a", "tcgen05.wait::ld.sync.aligned;", target="sm_120a")


SCALARS = ".target sm_90a\n.entry k(.param .u64 p, .param .s32 n, .param .f32 x, .param .b8 s[12]) .maxntid 256 {}"
GOOD = [np.zeros(1), 1, 1.0, bytes(12)]


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("takes 4 arguments .*, but got 3", {"args": GOOD[:3]}),
        ("not in a list", {"args": np.zeros(4)}),
        ("argument 0 .* got a list", {"args": [[1.0], *GOOD[1:]]}),
        ("argument 0 .* Python objects", {"args": [np.zeros(1, object), *GOOD[1:]]}),
        ("argument 0 .* masked", {"args": [np.ma.masked_equal([1, 2], 2), *GOOD[1:]]}),
        ("argument 0 .* big-endian", {"args": [np.zeros(1, ">f4"), *GOOD[1:]]}),
        ("argument 0 .* big-endian", {"args": [np.zeros(1, [("x", ">f4")]), *GOOD[1:]]}),
        (r"buffers\[0\] .* masked", {"buffers": [np.ma.masked_equal([1, 2], 2)]}),
        ("argument 1 .* is not a pointer", {"args": [None, np.zeros(1), *GOOD[2:]]}),
        ("argument 1 .* int64 of 8 bytes", {"args": [None, np.int64(1), *GOOD[2:]]}),
        ("argument 1 .* cannot hold 4294967296", {"args": [None, 1 << 32, *GOOD[2:]]}),
        ("argument 1 .* got a float32", {"args": [None, np.float32(1), *GOOD[2:]]}),
        ("argument 2 .* got a int32", {"args": [None, 1, np.int32(1), GOOD[3]]}),
        ("argument 3 .* of 8 bytes", {"args": [*GOOD[:3], bytes(8)]}),
        ("grid = 0 must", {"grid": 0}),
        (r"grid = \(1, 70000\) must", {"grid": (1, 70000)}),
        ("grid = 1.5 must", {"grid": 1.5}),
        ("288 threads; at most 256", {"block": (32, 9)}),
        ("multiple of cluster", {"grid": 3, "cluster": 2}),
        ("32 CTAs", {"grid": (8, 4), "cluster": (8, 4)}),
        ("needs 300000 bytes of shared memory", {"shared_bytes": 300_000}),
        ("shared_bytes must", {"shared_bytes": -1}),
        ("no kernel 'other'", {"entry": "other"}),
        ("'fast' or 'hardware'", {"numerics": "exact"}),
        ("seed must", {"seed": None}),
        ("timeline", {"timeline": "no/such/folder/trace.json"}),
    ],
)
def test_a_wrong_launch_is_named(words, change):
    launch = {"args": GOOD, "grid": 1, "block": 32}
    assert sim.run(SCALARS, **launch).ctas == 1
    with pytest.raises(sim.SimulationError, match=words) as caught:
        sim.run(SCALARS, **(launch | change))
    assert caught.value.kind == "launch"


def test_an_oversized_launch():
    fails("limit", "smaller problem", "", grid=(2**31 - 1, 65535))


def test_an_error_survives_pickling():
    with pytest.raises(sim.SimulationError) as caught:
        sim.run(module("trap;"), [None], grid=1, block=1)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("when", ["decoding", "running"])
def test_a_fault_of_the_simulators_own_says_so(when, monkeypatch):
    def build(_):
        return [][0] if when == "decoding" else lambda warp, mask: [][0]

    monkeypatch.setitem(BUILDERS, f"while_{when}", build)
    error = fails("internal", "bug in the simulator, not in the kernel", f"while_{when};")
    assert isinstance(error.__cause__, IndexError) and error.sites[0].ptx_line == 10
