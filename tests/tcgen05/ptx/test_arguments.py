"""Intrinsics use all that they are given: slices, bands, panels, truth values and literals."""

import numpy as np
import pytest
from cutlass import Constexpr, Float32, Uint32, cute

from descriptors import SharedMemoryPlan, Swizzle, TileLayout
from tcgen05 import runtime
from tcgen05.ptx import Global, Mbarrier, SharedMemory, TensorMapParameter, cp_async, memory, threads, tma

WIDE, TALL = TileLayout(128, 128, "f16"), TileLayout(512, 32, "f16", swizzle=Swizzle.B64)
TRANSPOSED = TileLayout(128, 64, "f16", "mn")
# The layout, how the part is taken, and the rows and k that it covers.
PARTS = {
    "two panels": (WIDE, lambda tile: tile, np.s_[:, :]),
    "lower rows": (WIDE, lambda tile: tile.slice(row=64), np.s_[64:, :]),
    "second panel": (WIDE, lambda tile: tile.slice(k=64), np.s_[:, 64:]),
    "inner block": (WIDE, lambda tile: tile.slice(8, 0, shape=(24, 64)), np.s_[8:32, :64]),
    "run-time band": (WIDE, lambda tile: tile.band(threads.block_index() + 1, 32), np.s_[32:64, :]),
    "two boxes down": (TALL, lambda tile: tile, np.s_[:, :]),
    "MN-major": (TRANSPOSED, lambda tile: tile.slice(k=16), np.s_[:, 16:]),
}


def plan_for(layout):
    plan = SharedMemoryPlan("sm_90a")
    plan.tile("tile", layout)
    plan.barriers("landed", 2)
    return plan


@cute.kernel
def swap_part(
    name: Constexpr,
    whole: TensorMapParameter,
    old: TensorMapParameter,
    new: TensorMapParameter,
    out: TensorMapParameter,
):
    """Load a tile, store its part to `old`, refill that from `new`, and store the tile."""
    shared = SharedMemory(plan_for(PARTS[name][0]))
    tile, landed = shared.tile("tile"), shared.barrier("landed")
    part = PARTS[name][1](tile)
    landed[0].init(1)
    landed[1].init(1)
    Mbarrier.fence_init()
    threads.sync()
    for index, (filled, source, stored, target) in enumerate(((tile, whole, part, old), (part, new, tile, out))):
        landed[index].arrive_expecting(filled.part.nbytes)
        tma.load_tile(filled, source, (0, 0), landed[index])
        landed[index].wait(0)
        tma.store(target, (0, 0), stored)
        tma.commit_stores()
        tma.wait_stores()


@pytest.mark.parametrize("name", PARTS)
def test_tma_moves_the_part_that_it_is_given(name, executor):
    layout, _, where = PARTS[name]
    order = "C" if layout.major == "k" else "F"
    whole = np.random.default_rng(0).integers(1, 2000, (layout.rows, layout.k)).astype(np.float16, order=order)
    new = -whole[where].copy(order)
    old, out = np.zeros_like(new), np.zeros_like(whole)
    layouts = (TileLayout(*x.shape, "f16", layout.major, layout.swizzle) for x in (whole, old, new, out))
    maps = [
        tile.tensor_map(x if order == "C" else x.T) for tile, x in zip(layouts, (whole, old, new, out), strict=True)
    ]
    kernel = runtime.compile(swap_part, name, arch=executor.arch, block=32, shared_bytes=plan_for(layout).nbytes)
    executor.run(runtime.Launch(kernel, maps))
    np.testing.assert_array_equal(old, whole[where])
    whole[where] = new
    np.testing.assert_array_equal(out, whole)


@cute.kernel
def odds_and_ends(source: Global[Float32], out: Global[Float32], two: Uint32):
    tile = SharedMemory(plan_for(WIDE)).tile("tile")
    cp_async.copy(tile.slice(row=8), source, valid=two > 0)
    cp_async.commit()
    cp_async.wait()
    memory.store_global(out, memory.load_shared(tile.address_of(8, 0), Float32, 4), when=two)
    memory.store_global(out + 4, [Float32(two), 3])


def test_slices_as_places_truth_values_as_sizes_and_literals_as_values(executor):
    out = np.zeros(6, np.float32)
    kernel = runtime.compile(odds_and_ends, arch=executor.arch, block=1, shared_bytes=plan_for(WIDE).nbytes)
    executor.run(runtime.Launch(kernel, [np.float32([5, 6, 7, 8]), out, 2]))
    assert out.tolist() == [5, 6, 7, 8, 2, 3]


@cute.kernel
def lanes(out: Global[Uint32]):
    out[threads.thread_index(1) * threads.thread_count() + threads.thread_index()] = threads.lane_index()


def test_lanes_of_a_cta_with_two_axes(executor):
    out = np.zeros(64, np.uint32)
    executor.run(runtime.Launch(runtime.compile(lanes, arch=executor.arch, block=(8, 8)), [out]))
    assert out.tolist() == [*range(32)] * 2
