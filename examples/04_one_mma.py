"""One instruction: D = A @ B.T, with A and B in shared memory and D in tensor memory."""

import numpy as np
from cutlass import Float16, Float32, cute, range_constexpr

import tcgen05
import tmem
from descriptors import InstructionDescriptor, SharedMemoryPlan, Swizzle, TileLayout
from tcgen05 import mma, runtime
from tcgen05.ptx import Global, SharedMemory, memory, threads, tma

M, N, K = 128, 128, 16
INSTRUCTION = InstructionDescriptor("f16", m=M, n=N, a="f16", b="f16", d="f32")
PLAN = SharedMemoryPlan("sm_100a")
PLAN.tile("a", TileLayout(M, K, "f16", swizzle=Swizzle.NONE))
PLAN.tile("b", TileLayout(N, K, "f16", swizzle=Swizzle.NONE))
PLAN.barriers("done")
PLAN.tmem_slot()


@cute.kernel
def one_mma(a: Global[Float16], b: Global[Float16], d: Global[Float32]) -> None:
    shared, row, warp = SharedMemory(PLAN), threads.thread_index(), threads.warp_index()
    a_tile, b_tile, done = shared.tile("a"), shared.tile("b"), shared.barrier("done")
    for k in range_constexpr(K):  # each thread brings one row of each operand
        memory.store_shared(a_tile.address_of(row, k), [a[row * K + k]])
        memory.store_shared(b_tile.address_of(row, k), [b[row * K + k]])
    tma.fence_shared_writes()  # the tensor core reads by another path than threads write
    if warp == 0:
        done.init(arrivals=1)

    with tmem.allocation(shared.address("tmem_slot"), columns=N) as accumulator:  # entering is also a barrier
        if warp == 0:
            mma.ss(INSTRUCTION, accumulator, a_tile, b_tile, accumulate=False)  # this only starts it
            mma.commit(done)
        done.wait(parity=0)
        tcgen05.fence_after_thread_sync()  # orders the load after the MMA that the wait saw finish
        sums = tmem.load(tmem.for_warp(accumulator, warp), "32x32b", count=N)  # row r is in lane r
        tmem.wait_load()
        for column, value in enumerate(sums):
            d[row * N + column] = value


a, b = np.random.default_rng(0).integers(-4, 5, (2, M, K)).astype(np.float16)
d = np.zeros((M, N), np.float32)
executor = runtime.executor_like("sm_100a")
kernel = runtime.compile(one_mma, arch=executor.arch, block=128, shared_bytes=PLAN.nbytes)
executor.run(runtime.Launch(kernel, [a, b, d]))
assert (d == a @ b.T).all()
print(f"A {M} x {N} x {K} MMA is exact with {executor.name}")
