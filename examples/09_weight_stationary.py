"""With `.ws` the tensor core can keep B, the weights, while several small A tiles pass by.

It allows M = 32, and then spreads N over all 128 lanes. `tcgen05 layout accumulator --m 32 --n 128 --ws` draws that.
"""

import numpy as np
from cutlass import Float32, cute, range_constexpr

import tcgen05
import tmem
from descriptors import InstructionDescriptor, SharedMemoryPlan, Swizzle, TileLayout
from tcgen05 import mma, runtime
from tcgen05.ptx import Global, Mbarrier, SharedMemory, TensorMapParameter, threads, tma

M, N, K = 32, 128, 16
COLLECTOR = ("fill", "use", "use", "lastuse")  # what each MMA in turn does with the kept B
INSTRUCTION = InstructionDescriptor("f16", m=M, n=N, a="f16", b="f16", ws=True)
D = tmem.AccumulatorLayout(INSTRUCTION)
A, B = (TileLayout(rows, K, "f16", swizzle=Swizzle.B32) for rows in (M * len(COLLECTOR), N))
PLAN = SharedMemoryPlan("sm_100a")
PLAN.tile("a", A)
PLAN.tile("b", B)
PLAN.barriers("loaded")
PLAN.barriers("done")
PLAN.tmem_slot()


@cute.kernel
def stationary(a_map: TensorMapParameter, b_map: TensorMapParameter, d: Global[Float32]) -> None:
    shared, warp = SharedMemory(PLAN), threads.warp_index()
    a, b, loaded, done = shared.tile("a"), shared.tile("b"), shared.barrier("loaded"), shared.barrier("done")
    if warp == 0:
        loaded.init(1)
        done.init(1)
        Mbarrier.fence_init()

    with tmem.allocation(shared.address("tmem_slot"), columns=D.columns * len(COLLECTOR)) as base:
        if warp == 0:
            loaded.arrive_expecting(A.nbytes + B.nbytes)
            tma.load_tile(a, a_map, (0, 0), loaded)
            tma.load_tile(b, b_map, (0, 0), loaded)
            loaded.wait(0)
            tcgen05.fence_after_thread_sync()
            for i, collector in enumerate(COLLECTOR):
                mma.ws(INSTRUCTION, base + i * D.columns, a.slice(row=i * M), b, accumulate=False, collector=collector)
            mma.commit(done)
        done.wait(0)
        tcgen05.fence_after_thread_sync()
        for i in range_constexpr(len(COLLECTOR)):
            cells = tmem.load(tmem.for_warp(base + i * D.columns, warp), count=D.columns)
            tmem.wait_load()
            for cell, value in enumerate(cells):
                row, column = D.element(threads.thread_index(), cell)
                d[(i * M + row) * N + column] = value


a, b = (np.random.default_rng(seed).integers(-4, 5, (128, K)).astype(np.float16) for seed in (0, 1))
d = np.zeros((len(a), N), np.float32)
executor = runtime.executor_like("sm_100a")
kernel = runtime.compile(stationary, arch=executor.arch, block=128, shared_bytes=PLAN.nbytes)
executor.run(runtime.Launch(kernel, [A.tensor_map(a), B.tensor_map(b), d]))
assert (d == a @ b.T).all()
print(f"{len(COLLECTOR)} MMAs on one kept B are exact with {executor.name}")
