"""The machine code of the Blackwell MMA loop, as `benchmarks/mma_loop.py` measures it."""

import cutlass
import pytest
from cutlass import Uint32, cute

from benchmarks.mma_loop import OURS, SCALED, mma_loops, our_loop, triton_loops
from descriptors import InstructionDescriptor, TileLayout
from tcgen05 import SharedTile, mma, runtime
from tcgen05.ptx import Mbarrier, memory, threads


@pytest.fixture(scope="module")
def tritons_best():
    return min(loop.per_mma for loop in triton_loops().values())


@pytest.mark.parametrize("name", OURS)
def test_no_more_instructions_than_triton(name, tritons_best):
    assert our_loop(OURS[name]).per_mma <= tritons_best


@pytest.mark.parametrize("name", OURS | SCALED)
def test_no_local_memory_and_no_loop_over_lanes(name):
    config = (OURS | SCALED)[name]
    loop = our_loop(config)
    assert (loop.mmas, loop.local_accesses, loop.is_per_lane) == (config.tile_k // config.instruction.k, 0, False)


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
