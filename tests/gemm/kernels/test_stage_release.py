"""A buffer that threads read goes back to an asynchronous writer only after a proxy fence, in the machine code."""

import re

import pytest

from gemm.kernels.configs import Sm100Config, Sm120Config
from gemm.launches import compile_config

LOAD, FENCE, RELEASE = r"\bLDSM?\b", r"FENCE\.VIEW\.ASYNC", r"SYNCS\.ARRIVE\.TRANS64\S*\.A1T0"


@pytest.mark.parametrize(
    "config",
    [
        Sm120Config(warp_m=32),
        Sm120Config(warp_m=32, arch="sm_90a"),
        Sm120Config(warp_m=32, dtype="nvfp4", tile_k=128),
    ],
    ids=["bf16", "bf16 on Hopper", "nvfp4"],
)
def test_a_fence_lies_between_the_last_load_of_a_stage_and_its_release(config):
    events = re.findall(f"({LOAD})|({FENCE})|({RELEASE})", compile_config(config).sass())
    order = "".join("L" if load else "F" if fence else "R" for load, fence, _ in events)
    assert order.count("R") == order.count("LFR") == 1


def test_each_answer_of_launch_control_is_fenced_before_its_slot_is_released():
    ptx = compile_config(Sm100Config()).ptx
    after_each_read = [text[: text.index("mbarrier.arrive")] for text in ptx.split("query_cancel.is_canceled")[1:]]
    assert after_each_read and all("fence.proxy.async" in text for text in after_each_read)
