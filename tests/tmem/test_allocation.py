"""The scoped allocation does its own synchronising, for one CTA and for pairs."""

import cutlass
import numpy as np
import pytest
from cutlass import Uint32, cute

import tcgen05
import tmem
from tcgen05 import runtime
from tcgen05.ptx import Global, Mbarrier, memory, threads

WARPS = 8


@cute.kernel
def two_allocations(cta_group: cutlass.Constexpr, out: Global[Uint32]):
    """Two warpgroups each keep a value in an allocation of their own, at the same column of it."""
    shared, warp = memory.dynamic_shared(), threads.warp_index()
    thread = threads.block_index() * 32 * WARPS + threads.thread_index()
    committed = Mbarrier(shared + 8)
    if warp == 0:
        committed.init(1)
        committed.fence_init()
    with (
        tmem.allocation(shared, 128, cta_group=cta_group, warp=5, last=False) as first,
        tmem.allocation(shared + 4, 32, cta_group=cta_group, warp=5) as second,
    ):
        place = tmem.for_warp(first + warp // 4 * (second - first), warp) + 31
        tmem.store(place, [thread * 3])
        tmem.wait_store()
        if (warp == 0) & (threads.block_index() % cta_group == 0):
            tcgen05.tcgen05_mma_arrive(committed, use_2cta=cta_group == 2)
        committed.wait(0)
        (value,) = tmem.load(place, dtype=Uint32)
        tmem.wait_load()
        out[thread] = value


@pytest.mark.parametrize(("cta_group", "cluster"), [(1, 1), (2, 2), (2, 4)])
def test_nested_allocations(blackwell, cta_group, cluster):
    kernel = runtime.compile(two_allocations, cta_group, arch=blackwell.arch, block=32 * WARPS, shared_bytes=16)
    out = np.zeros(4 * 32 * WARPS, np.uint32)
    blackwell.run(runtime.Launch(kernel, [out], grid=4, cluster=cluster))
    np.testing.assert_array_equal(out, 3 * np.arange(len(out)))
