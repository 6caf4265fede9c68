"""Feed one product to the next without going through shared memory, as attention does: O = relu(Q @ K.T) @ V.

The second MMA takes its A from tensor memory. Its B is V as it is stored, with N contiguous: an MN-major tile.
"""

import numpy as np
from cutlass import Float32, Uint32, cute

import tcgen05
import tmem
from descriptors import InstructionDescriptor, SharedMemoryPlan, TileLayout
from tcgen05 import mma, runtime
from tcgen05.ptx import Global, Mbarrier, Out, SharedMemory, TensorMapParameter, emit, threads, tma

QUERIES, KEYS, DEPTH = 128, 64, 64
SCORE = InstructionDescriptor("f16", m=QUERIES, n=KEYS, a="f16", b="f16")
MIX = InstructionDescriptor("f16", m=QUERIES, n=DEPTH, a="f16", b="f16", transpose_b=True)
TILES = {
    "q": TileLayout(QUERIES, DEPTH, "f16"),
    "k": TileLayout(KEYS, DEPTH, "f16"),
    "v": TileLayout(DEPTH, KEYS, "f16", major="mn"),
}
PLAN = SharedMemoryPlan("sm_100a")
for name, layout in TILES.items():
    PLAN.tile(name, layout)
PLAN.barriers("loaded")
PLAN.barriers("scored")
PLAN.barriers("mixed")
PLAN.tmem_slot()
COLUMNS = tmem.ColumnPlan()
SCORES, OUTPUT = COLUMNS.accumulator("scores", SCORE).offset, COLUMNS.accumulator("output", MIX).offset
WEIGHTS = COLUMNS.add("weights", KEYS // 2).offset  # two fp16 to a cell


@cute.kernel
def chained(q: TensorMapParameter, k: TensorMapParameter, v: TensorMapParameter, out: Global[Float32]) -> None:
    shared, warp = SharedMemory(PLAN), threads.warp_index()
    loaded, scored, mixed = shared.barrier("loaded"), shared.barrier("scored"), shared.barrier("mixed")
    if warp == 0:
        for barrier in (loaded, scored, mixed):
            barrier.init(1)
        Mbarrier.fence_init()

    with tmem.allocation(shared.address("tmem_slot"), COLUMNS) as base:
        if warp == 0:
            loaded.arrive_expecting(sum(layout.nbytes for layout in TILES.values()))
            for name, source in zip(TILES, (q, k, v), strict=True):
                tma.load_tile(shared.tile(name), source, (0, 0), loaded)
            loaded.wait(0)
            tcgen05.fence_after_thread_sync()
            mma.ss(SCORE, base + SCORES, shared.tile("q"), shared.tile("k"), k=DEPTH, accumulate=False)
            mma.commit(scored)

        scored.wait(0)
        tcgen05.fence_after_thread_sync()
        scores = tmem.load(tmem.for_warp(base + SCORES, warp), count=KEYS)
        tmem.wait_load()
        pairs = zip(scores[::2], scores[1::2], strict=True)
        weights = [emit("cvt.rn.relu.f16x2.f32", Out(Uint32), high, low, pure=True) for low, high in pairs]
        tmem.store(tmem.for_warp(base + WEIGHTS, warp), weights)
        tmem.wait_store()
        tcgen05.fence_before_thread_sync()  # with the next two lines, hands every warp's rows to the MMA
        threads.sync()
        tcgen05.fence_after_thread_sync()

        if warp == 0:
            mma.ts(MIX, base + OUTPUT, base + WEIGHTS, shared.tile("v"), k=KEYS, accumulate=False)
            mma.commit(mixed)
        mixed.wait(0)
        tcgen05.fence_after_thread_sync()
        row = tmem.load(tmem.for_warp(base + OUTPUT, warp), count=DEPTH)
        tmem.wait_load()
        for column, value in enumerate(row):
            out[threads.thread_index() * DEPTH + column] = value


random = np.random.default_rng(0)
q, k, v = (random.integers(-2, 3, (rows, DEPTH)).astype(np.float16) for rows in (QUERIES, KEYS, KEYS))
out = np.zeros((QUERIES, DEPTH), np.float32)
maps = [layout.tensor_map(array) for layout, array in zip(TILES.values(), (q, k, v), strict=True)]
executor = runtime.executor_like("sm_100a")
kernel = runtime.compile(chained, arch=executor.arch, block=128, shared_bytes=PLAN.nbytes)
executor.run(runtime.Launch(kernel, [*maps, out]))
assert (out == np.maximum(q @ k.T, 0).astype(np.float32) @ v).all()
print("relu(Q @ K.T) @ V is exact with", executor.name)
