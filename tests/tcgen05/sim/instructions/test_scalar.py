"""Scalar instructions that the Hopper records do not cover, against the ISA's own definitions."""

import pytest

from tests.tcgen05.sim.snippets import run


@pytest.mark.parametrize(
    ("opcode", "amount", "result"),
    [("vshl.{}.clamp", 3, 96), ("vshl.{}.clamp", 33, 0), ("vshl.{}.wrap", 33, 24), ("vshr.{}.wrap", 34, 3)],
)
def test_video_shifts(opcode, amount, result):
    assert run(f"{opcode.format('u32.u32.u32')} %r0, 12, {amount}; st.global.b32 [%out], %r0;")[0] == result
