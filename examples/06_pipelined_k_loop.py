"""Keep several slices of K on their way while the tensor core works on one: a ring of stages.

Each stage has two barriers. TMA completes `full`, and the MMAs that read the stage complete `empty`. A barrier goes
through one phase on each lap of the ring, and a wait names the lap by its parity.
"""

import numpy as np
from cutlass import Float32, Uint32, cute

import tcgen05
import tmem
from descriptors import InstructionDescriptor, SharedMemoryPlan, TileLayout
from tcgen05 import mma, runtime
from tcgen05.ptx import Global, Mbarrier, SharedMemory, TensorMapParameter, loop, threads, tma

M, N, TILE_K, STAGES = 128, 64, 64, 3
INSTRUCTION = InstructionDescriptor("f16", m=M, n=N, a="f16", b="f16")
A, B = TileLayout(M, TILE_K, "f16"), TileLayout(N, TILE_K, "f16")
PLAN = SharedMemoryPlan("sm_100a")
PLAN.tile("a", A, STAGES)
PLAN.tile("b", B, STAGES)
PLAN.barriers("full", STAGES)
PLAN.barriers("empty", STAGES)
PLAN.barriers("done")
PLAN.tmem_slot()


def load(shared: SharedMemory, a_map: TensorMapParameter, b_map: TensorMapParameter, step: Uint32) -> None:
    stage, lap = step % STAGES, step // STAGES
    shared.barrier("empty", stage).wait((lap + 1) % 2)  # for the lap before; on the first, this passes at once
    full = shared.barrier("full", stage)
    full.arrive_expecting(A.nbytes + B.nbytes)
    tma.load_tile(shared.tile("a", stage), a_map, (0, step * TILE_K), full)
    tma.load_tile(shared.tile("b", stage), b_map, (0, step * TILE_K), full)


def multiply(shared: SharedMemory, accumulator: Uint32, step: Uint32) -> None:
    stage, lap = step % STAGES, step // STAGES
    shared.barrier("full", stage).wait(lap % 2)
    tcgen05.fence_after_thread_sync()
    mma.ss(INSTRUCTION, accumulator, shared.tile("a", stage), shared.tile("b", stage), k=TILE_K, accumulate=step > 0)
    mma.commit(shared.barrier("empty", stage))


@cute.kernel
def pipelined(a_map: TensorMapParameter, b_map: TensorMapParameter, d: Global[Float32], steps: Uint32) -> None:
    shared, warp = SharedMemory(PLAN), threads.warp_index()
    if warp == 0:
        for stage in loop(0, STAGES):
            shared.barrier("full", stage).init(1)
            shared.barrier("empty", stage).init(1)
        shared.barrier("done").init(1)
        Mbarrier.fence_init()

    with tmem.allocation(shared.address("tmem_slot"), columns=N) as accumulator:
        if warp == 0:
            for step in loop(0, steps + STAGES - 1):  # loads run STAGES - 1 steps ahead
                if step < steps:
                    load(shared, a_map, b_map, step)
                if step >= STAGES - 1:
                    multiply(shared, accumulator, step - (STAGES - 1))
            mma.commit(shared.barrier("done"))
        shared.barrier("done").wait(0)
        tcgen05.fence_after_thread_sync()
        sums = tmem.load(tmem.for_warp(accumulator, warp), count=N)
        tmem.wait_load()
        for column, value in enumerate(sums):
            d[threads.thread_index() * N + column] = value


K = 8 * TILE_K
a, b = (np.random.default_rng(rows).integers(-2, 3, (rows, K)).astype(np.float16) for rows in (M, N))
d = np.zeros((M, N), np.float32)
executor = runtime.executor_like("sm_100a")
kernel = runtime.compile(pipelined, arch=executor.arch, block=128, shared_bytes=PLAN.nbytes)
executor.run(runtime.Launch(kernel, [A.tensor_map(a), B.tensor_map(b), d, K // TILE_K]))
assert (d == a.astype(np.float32) @ b.T).all()
print(f"{K // TILE_K} steps through {STAGES} stages are exact with {executor.name}")
