"""Kernels that multiply with wgmma through derived descriptors. They are compiled by name, and so can be bundled."""

import cutlass
from cutlass import Float32, Int32, Uint32, Uint64, cute

from descriptors import SharedMemoryPlan
from tcgen05 import SharedTile
from tcgen05.ptx import Global, InOut, Mbarrier, TensorMapParameter, emit, memory, threads, tma, wgmma


def store_result(accumulator, d):
    lane = threads.lane_index()
    row = threads.warp_index() * 16 + lane // 4
    for index, value in enumerate(accumulator.values):
        d[(row + index // 2 % 2 * 8) * accumulator.n + index // 4 * 8 + lane % 4 * 2 + index % 2] = value


@cute.jit
def multiply(a_layout: cutlass.Constexpr, b_layout: cutlass.Constexpr, a_map, b_map, d):
    plan, shared = SharedMemoryPlan("sm_90a"), memory.dynamic_shared()
    loaded = Mbarrier(shared + plan.barriers("loaded").offset)
    a = SharedTile(a_layout, shared + plan.tile("a", a_layout).offset)
    b = SharedTile(b_layout, shared + plan.tile("b", b_layout).offset)
    if threads.warp_index() == 0:
        loaded.init(1)
        loaded.fence_init()
        loaded.arrive_expecting(a_layout.nbytes + b_layout.nbytes)
        tma.load_tile(a, a_map, (0, 0), loaded)
        tma.load_tile(b, b_map, (0, 0), loaded)
    threads.sync()
    loaded.wait(0)
    accumulator = wgmma.Accumulator(b_layout.rows)
    wgmma.fence()
    for k in cutlass.range_constexpr(0, a_layout.k, 16):
        wgmma.ss(accumulator, a.slice(a_layout.rows - 64, k), b.slice(0, k), accumulate=k > 0)
    wgmma.commit()
    wgmma.wait(accumulator)
    store_result(accumulator, d)


@cute.kernel
def from_tiles(
    pairs: cutlass.Constexpr, which: Int32, a_map: TensorMapParameter, b_map: TensorMapParameter, d: Global[Float32]
):
    """The last 64 rows of A times B, for pair number `which` of layouts."""
    for index in cutlass.range_constexpr(len(pairs)):
        if which == index:
            multiply(*pairs[index], a_map, b_map, d)


@cute.kernel
def from_words(image: Global[Uint32], a_word: Uint64, b_word: Uint64, d: Global[Float32]):
    """One K-major 64 x 64 x 16 MMA on 32 KiB of shared memory, through descriptors that count from its start."""
    shared, thread = memory.dynamic_shared(), threads.thread_index()
    for first in cutlass.range_constexpr(0, 8192, 512):
        memory.store_shared(
            shared + (first + thread * 4) * 4, memory.load_global(image + first + thread * 4, Uint32, 4)
        )
    tma.fence_shared_writes()
    threads.sync()
    accumulator, start = wgmma.Accumulator(64), Uint64(shared // 16)
    wgmma.fence()
    accumulator.values = emit(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16",
        [InOut(Float32(0)) for _ in range(32)],
        a_word + start,
        b_word + start,
        cutlass.Boolean(False),
        1,
        1,
        0,
        0,
    )
    wgmma.commit()
    wgmma.wait(accumulator)
    store_result(accumulator, d)
