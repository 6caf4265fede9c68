"""Give loading, multiplying and storing their own warps, and let barriers alone keep them in step.

With two accumulators, the storing warps drain one tile while the tensor core fills the next. To stay short, K here is
a single stage. `tcgen05.pipeline` works out these barriers for you: see docs/guide.md.
"""

import numpy as np
from cutlass import Float32, Uint32, cute

import tcgen05
import tmem
from descriptors import InstructionDescriptor, SharedMemoryPlan, TileLayout
from tcgen05 import mma, runtime
from tcgen05.ptx import Global, Mbarrier, SharedMemory, TensorMapParameter, loop, threads, tma

M, N, K = 128, 32, 64
STORING_WARPS, LOADING_WARP, MULTIPLYING_WARP = 4, 4, 5
INSTRUCTION = InstructionDescriptor("f16", m=M, n=N, a="f16", b="f16")
A, B = TileLayout(M, K, "f16"), TileLayout(N, K, "f16")
ARRIVALS = {"loaded": 1, "read": 1, "summed": 1, "stored": STORING_WARPS}
PLAN = SharedMemoryPlan("sm_100a")
PLAN.tile("a", A, 2)
PLAN.tile("b", B, 2)
for name in ARRIVALS:
    PLAN.barriers(name, 2)
PLAN.tmem_slot()


def load(shared: SharedMemory, a_map: TensorMapParameter, b_map: TensorMapParameter, tiles: Uint32) -> None:
    for tile in loop(0, tiles):
        side, parity = tile % 2, tile // 2 % 2
        shared.barrier("read", side).wait(parity ^ 1)
        loaded = shared.barrier("loaded", side)
        loaded.arrive_expecting(A.nbytes + B.nbytes)
        tma.load_tile(shared.tile("a", side), a_map, (tile * M, 0), loaded)
        tma.load_tile(shared.tile("b", side), b_map, (0, 0), loaded)


def multiply(shared: SharedMemory, columns: Uint32, tiles: Uint32) -> None:
    for tile in loop(0, tiles):
        side, parity = tile % 2, tile // 2 % 2
        shared.barrier("stored", side).wait(parity ^ 1)
        shared.barrier("loaded", side).wait(parity)
        tcgen05.fence_after_thread_sync()
        mma.ss(INSTRUCTION, columns + side * N, shared.tile("a", side), shared.tile("b", side), k=K, accumulate=False)
        mma.commit(shared.barrier("read", side))
        mma.commit(shared.barrier("summed", side))


def store(shared: SharedMemory, columns: Uint32, d: Global[Float32], tiles: Uint32) -> None:
    for tile in loop(0, tiles):
        side, parity = tile % 2, tile // 2 % 2
        shared.barrier("summed", side).wait(parity)
        tcgen05.fence_after_thread_sync()
        sums = tmem.load(tmem.for_warp(columns + side * N, threads.warp_index()), count=N)
        tmem.wait_load()
        tcgen05.fence_before_thread_sync()  # orders the load before the MMA that this arrival lets in
        shared.barrier("stored", side).arrive()
        for column, value in enumerate(sums):
            d[(tile * M + threads.thread_index()) * N + column] = value


@cute.kernel
def specialised(a_map: TensorMapParameter, b_map: TensorMapParameter, d: Global[Float32], tiles: Uint32) -> None:
    shared, warp = SharedMemory(PLAN), threads.warp_index()
    if warp == LOADING_WARP:
        for side in loop(0, 2):
            for name, arrivals in ARRIVALS.items():
                shared.barrier(name, side).init(arrivals)
        Mbarrier.fence_init()
    with tmem.allocation(shared.address("tmem_slot"), columns=2 * N) as columns:
        if warp == LOADING_WARP:
            load(shared, a_map, b_map, tiles)
        elif warp == MULTIPLYING_WARP:
            multiply(shared, columns, tiles)
        else:
            store(shared, columns, d, tiles)


TILES = 5
a, b = (np.random.default_rng(rows).integers(-4, 5, (rows, K)).astype(np.float16) for rows in (TILES * M, N))
d = np.zeros((TILES * M, N), np.float32)
executor = runtime.executor_like("sm_100a")
kernel = runtime.compile(specialised, arch=executor.arch, block=6 * 32, shared_bytes=PLAN.nbytes)
executor.run(runtime.Launch(kernel, [A.tensor_map(a), B.tensor_map(b), d, TILES]))
assert (d == a @ b.T).all()
print(f"{TILES} tiles through three roles are exact with {executor.name}")
