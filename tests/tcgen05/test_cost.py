"""The intrinsics cost nothing: a K loop has no more machine instructions than with NVIDIA's own primitives."""

import re
from functools import partial

import cutlass
import pytest
from cutlass import Int32, Uint32, cute
from cutlass.experimental import primitives as nvidia

import tcgen05
from descriptors import InstructionDescriptor, TileLayout
from tcgen05 import SharedTile, mma, runtime
from tcgen05.ptx import Mbarrier, memory, threads

STAGES = 4
INSTRUCTION = InstructionDescriptor("f16", 128, 256)
A, B = TileLayout(128, 64, "bf16"), TileLayout(256, 64, "bf16")
STAGE_BYTES = A.nbytes + B.nbytes
BARRIERS = STAGES * STAGE_BYTES


def primitive_operations(d, a_address, b_address, empty, accumulate):
    """The stage's four MMAs and its commit, each as a function for one thread to call."""
    a, b = (
        nvidia.Tcgen05SmemDesc.build(Int32(address), 16, 1024, layout=nvidia.Tcgen05SmemSwizzle.SWIZZLE_128B)
        for address in (a_address, b_address)
    )

    def multiply(k):
        operands = (
            nvidia.make_tmem_ptr(Int32(d), Int32),
            a.advance_start_address(32 * k),
            b.advance_start_address(32 * k),
        )
        nvidia.tcgen05_mma(
            nvidia.Tcgen05MMAKind.F16, nvidia.CTAGroup.CTA_1, *operands, INSTRUCTION.pack(), True if k else accumulate
        )

    barrier = cute.make_ptr(cutlass.Int64, empty.address, cutlass.AddressSpace.smem, assumed_align=8)
    nvidia.tcgen05_fence(nvidia.Tcgen05Fence.AFTER_THREAD_SYNC)
    return [*(partial(multiply, k) for k in range(4)), partial(nvidia.tcgen05_commit, barrier)]


def primitives_electing_once(*stage):
    operations = primitive_operations(*stage)
    with cute.arch.elect_one():
        for operation in operations:
            operation()


def primitives_electing_each_time(*stage):
    for operation in primitive_operations(*stage):
        with cute.arch.elect_one():
            operation()


def step_with_whole_tiles(d, a_address, b_address, empty, accumulate):
    tcgen05.fence_after_thread_sync()
    mma.ss(INSTRUCTION, d, SharedTile(A, a_address), SharedTile(B, b_address), k=64, accumulate=accumulate)
    mma.commit(empty)


def step_with_slices(d, a_address, b_address, empty, accumulate, elect=True):
    a, b = SharedTile(A, a_address), SharedTile(B, b_address)
    tcgen05.fence_after_thread_sync()
    for k in range(0, 64, 16):
        mma.ss(INSTRUCTION, d, a.slice(k=k), b.slice(k=k), accumulate=True if k else accumulate, elect=elect)
    mma.commit(empty, elect=elect)


def step_with_slices_from_one_thread(*stage):
    with cute.arch.elect_one():
        step_with_slices(*stage, elect=False)


def step_with_tilelang_names(d, a_address, b_address, empty, accumulate):
    a, b = tcgen05.Tcgen05SmemDescriptor(), tcgen05.Tcgen05SmemDescriptor()
    tcgen05.initialize_tcgen05_descriptor(a, a_address, 1, 64, 0, False, 2)
    tcgen05.initialize_tcgen05_descriptor(b, b_address, 1, 64, 0, False, 2)
    tcgen05.tcgen05_after_thread_sync()
    for k in range(4):
        tcgen05.tcgen05mma_ss("bf16", a + 32 * k, b + 32 * k, d, INSTRUCTION.pack(), 1 if k else accumulate, 0, 0, 0, 0)
    tcgen05.tcgen05_mma_arrive(empty)


@cute.kernel
def k_loop(step: cutlass.Constexpr, d: Uint32, steps: Int32):
    shared = memory.dynamic_shared()
    barriers = Mbarrier(shared + BARRIERS)
    if threads.warp_index() == 1:
        for k in cutlass.range(steps, unroll=1):
            stage = Uint32(k) % STAGES
            barriers[stage].wait(Uint32(k) // STAGES % 2)
            a = shared + stage * STAGE_BYTES
            step(d, a, a + A.nbytes, barriers[STAGES + stage], k > 0)


def instructions(step):
    sass = runtime.compile(k_loop, step, arch="sm_100a", block=128, shared_bytes=BARRIERS + 64).sass()
    found = [text for text in re.findall(r"/\*[0-9a-f]{4}\*/\s+([^;]*);", sass) if not text.startswith("NOP")]
    assert sum("UTCHMMA" in text for text in found) == 4
    return found


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (step_with_whole_tiles, primitives_electing_once),
        (step_with_slices_from_one_thread, primitives_electing_once),
        (step_with_slices, primitives_electing_each_time),
        (step_with_tilelang_names, primitives_electing_each_time),
    ],
)
def test_k_loop_is_no_longer_than_with_nvidias_primitives(ours, theirs):
    assert len(instructions(ours)) <= len(instructions(theirs))
