"""Two CTAs make one 256-row MMA. Each holds its own rows of A and D, but only half of B, so each loads less.

The even CTA leads: both CTAs' bytes are counted on its barrier, it alone issues the MMA, and its commit wakes both.
"""

import numpy as np
from cutlass import Float32, cute

import tcgen05
import tmem
from descriptors import InstructionDescriptor, SharedMemoryPlan, TileLayout
from tcgen05 import mma, runtime
from tcgen05.ptx import Global, Mbarrier, SharedMemory, TensorMapParameter, cluster, threads, tma

M, N, K = 256, 64, 64
INSTRUCTION = InstructionDescriptor("f16", m=M, n=N, a="f16", b="f16", cta_group=2)
A, B = TileLayout(M // 2, K, "f16"), TileLayout(N // 2, K, "f16")  # one CTA's halves
PLAN = SharedMemoryPlan("sm_100a")
PLAN.tile("a", A)
PLAN.tile("b", B)
PLAN.barriers("loaded")
PLAN.barriers("done")
PLAN.tmem_slot()


@cute.kernel
def paired(a_map: TensorMapParameter, b_map: TensorMapParameter, d: Global[Float32]) -> None:
    shared, warp, rank = SharedMemory(PLAN), threads.warp_index(), cluster.rank()
    a, b, loaded, done = shared.tile("a"), shared.tile("b"), shared.barrier("loaded"), shared.barrier("done")
    if warp == 0:
        loaded.init(1)
        done.init(1)
        Mbarrier.fence_init()

    # For a pair, entering and leaving are cluster barriers: neither CTA touches the other too soon, or exits too soon.
    with tmem.allocation(shared.address("tmem_slot"), columns=N, cta_group=2) as accumulator:
        if warp == 0:
            tma.load_tile(a, a_map, (rank * A.rows, 0), loaded, cta_group=2)
            tma.load_tile(b, b_map, (rank * B.rows, 0), loaded, cta_group=2)
            if rank == 0:
                loaded.arrive_expecting(2 * (A.nbytes + B.nbytes))
                loaded.wait(0)
                tcgen05.fence_after_thread_sync()
                mma.ss(INSTRUCTION, accumulator, a, b, k=K, accumulate=False)
                mma.commit(done, cta_group=2, multicast=0b11)
        done.wait(0)
        tcgen05.fence_after_thread_sync()
        sums = tmem.load(tmem.for_warp(accumulator, warp), count=N)
        tmem.wait_load()
        for column, value in enumerate(sums):
            d[(rank * A.rows + threads.thread_index()) * N + column] = value


a, b = (np.random.default_rng(rows).integers(-4, 5, (rows, K)).astype(np.float16) for rows in (M, N))
d = np.zeros((M, N), np.float32)
executor = runtime.executor_like("sm_100a")
kernel = runtime.compile(paired, arch=executor.arch, block=128, shared_bytes=PLAN.nbytes)
executor.run(runtime.Launch(kernel, [A.tensor_map(a), B.tensor_map(b), d], grid=2, cluster=2))
assert (d == a @ b.T).all()
print(f"A {M} x {N} x {K} product across a CTA pair is exact with {executor.name}")
