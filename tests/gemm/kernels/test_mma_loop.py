"""The machine code of the Blackwell MMA loop, as `benchmarks/mma_loop.py` measures it."""

import cutlass
import pytest
from cutlass import Uint32, cute

from benchmarks.mma_loop import OURS, mma_loops, our_loop, triton_loops
from descriptors import InstructionDescriptor, TileLayout
from tcgen05 import SharedTile, mma, runtime
from tcgen05.ptx import Mbarrier, memory, threads


@pytest.fixture(scope="module")
def tritons_best():
    return min(loop.per_mma for loop in triton_loops().values())


@pytest.mark.parametrize("name", [name for name, config in OURS.items() if config.dtype == "bf16"])
def test_no_more_instructions_than_triton(name, tritons_best):
    assert our_loop(OURS[name]).per_mma <= tritons_best


@pytest.mark.parametrize("name", OURS)
def test_no_local_memory_and_no_loop_over_lanes(name):
    config = OURS[name]
    loop = our_loop(config)
    assert (loop.mmas, loop.local_accesses, loop.is_per_lane) == (config.tile_k // config.instruction.k, 0, False)


@pytest.mark.parametrize("dtype", ["mxfp8", "nvfp4"])
def test_tritons_scaled_loop_does_the_same_work(dtype):
    ours = our_loop(next(config for config in OURS.values() if config.dtype == dtype))
    for theirs in triton_loops(dtype).values():
        copies = [sum("UTCCP" in text for text in loop.instructions) for loop in (ours, theirs)]
        assert (ours.mmas, copies[0]) == (theirs.mmas, copies[1])


@cute.kernel
def unelected(d: Uint32, steps: cutlass.Int32):
    tile = SharedTile(TileLayout(128, 64, "bf16"), memory.dynamic_shared())
    for step in cutlass.range(steps, unroll=1):
        Mbarrier(tile.address + tile.layout.nbytes).wait(step % 2)
        if threads.lane_index() < d:
            mma.ss(InstructionDescriptor(n=128), d + threads.lane_index(), tile, tile, elect=False)


def test_a_loop_over_lanes_would_be_seen():
    (loop,) = mma_loops(runtime.compile(unelected, arch="sm_100a", block=32, shared_bytes=32768).sass())
    assert loop.is_per_lane
