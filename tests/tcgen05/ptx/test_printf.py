"""`printf` gives the same text on every executor, and refuses what would print a wrong value."""

import ctypes

import numpy as np
import pytest
from cutlass import BFloat16, Constexpr, Float32, Int8, Int64, Uint32, cute

from descriptors import DescriptorError
from tcgen05 import runtime
from tcgen05.ptx import Global, memory, printf, threads


@cute.kernel
def chatter(x: Global[Float32]) -> None:
    lane = threads.lane_index()
    (value,) = memory.load_global(x + lane, Float32)
    printf("lane %2d has %.2f\n", lane, value, when=lane < 2)
    wide, narrow = Int64(lane) - 2**40, Int8(lane) - Int8(3)
    printf("%d %d %d %#x %d %g\n", wide, narrow, Uint32(lane) - 1, 255, lane == 0, BFloat16(value), when=lane == 0)
    printf("{%s} {} 100%% é\n", "50%d {x}", when=lane == 0)


TEXT = "lane  0 has 1.50\nlane  1 has 2.50\n-1099511627776 -3 4294967295 0xff 1 1.5\n{50%d {x}} {} 100% é\n"


def test_it_prints(executor, capfd):
    kernel = runtime.compile(chatter, arch=executor.arch, block=32)
    executor.run(runtime.Launch(kernel, [np.arange(32, dtype=np.float32) + 1.5]))
    ctypes.CDLL(None).fflush(None)  # the driver prints through C's buffer
    assert capfd.readouterr().out == TEXT


@cute.kernel
def misprint(text: Constexpr[str], count: Constexpr[int]) -> None:
    printf(text, *[Float32(threads.lane_index())] * count)


@pytest.mark.parametrize(
    ("text", "count", "words"),
    [("%d", 1, "%d is given a Float32"), ("%f %f", 1, "2 conversions, but 1"), ("%f" * 33, 33, "CUDA takes 32")],
)
def test_it_refuses_what_would_misprint(text, count, words):
    with pytest.raises(DescriptorError, match=words):
        runtime.compile(misprint, text, count, arch="sm_90a", block=32)
