"""NVFP4: four-bit elements, with an fp8 scale for every 16 of them, which the tensor core applies by itself.

Scales reach it through tensor memory. They are stored in blocks of 128 rows by 4, which `tcgen05.cp` moves as they are.
"""

import ml_dtypes
import numpy as np
from cutlass import Float32, cute

import tcgen05
import tmem
from descriptors import InstructionDescriptor, ScaleLayout, SharedMemoryPlan, TensorMap, TileLayout
from tcgen05 import mma, runtime
from tcgen05.ptx import Global, Mbarrier, SharedMemory, TensorMapParameter, threads, tma

SIZE, K, BLOCK = 128, 256, 16
INSTRUCTION = InstructionDescriptor("mxf4nvf4", m=SIZE, n=SIZE, a="e2m1", b="e2m1", scale="ue4m3", scale_block=BLOCK)
TILE, SCALES = TileLayout(SIZE, K, "e2m1"), ScaleLayout(SIZE, K // BLOCK)
A_SCALES, B_SCALES = (tmem.ScaleColumns(INSTRUCTION, operand) for operand in "ab")
PLAN = SharedMemoryPlan("sm_100a")
PLAN.tile("operands", TILE, 2)
PLAN.raw("scales", SCALES.nbytes, alignment=128, count=2)
PLAN.barriers("loaded")
PLAN.barriers("done")
PLAN.tmem_slot()
COLUMNS = tmem.ColumnPlan()
D = COLUMNS.accumulator("d", INSTRUCTION).offset
A_AT, B_AT = (COLUMNS.add(scales.operand, scales.columns(K)).offset for scales in (A_SCALES, B_SCALES))


@cute.kernel
def block_scaled(elements: TensorMapParameter, scales: TensorMapParameter, d: Global[Float32]) -> None:
    shared, warp = SharedMemory(PLAN), threads.warp_index()
    loaded, done = shared.barrier("loaded"), shared.barrier("done")
    if warp == 0:
        loaded.init(1)
        done.init(1)
        Mbarrier.fence_init()

    with tmem.allocation(shared.address("tmem_slot"), COLUMNS) as base:
        if warp == 0:
            a, b = shared.tile("operands", 0), shared.tile("operands", 1)
            loaded.arrive_expecting(2 * (TILE.nbytes + SCALES.nbytes))
            tma.load_tile(a, elements, (0, 0, 0), loaded)
            tma.load_tile(b, elements, (1, 0, 0), loaded)
            tma.load(shared.address("scales"), scales, (0, 0), loaded)
            loaded.wait(0)
            tcgen05.fence_after_thread_sync()
            # These copies need no barrier: an MMA from the same warp runs after them.
            tmem.copy_scales(base + A_AT, shared.address("scales", 0), SCALES, A_SCALES)
            tmem.copy_scales(base + B_AT, shared.address("scales", 1), SCALES, B_SCALES)
            mma.ss(INSTRUCTION, base + D, a, b, k=K, scale_a=base + A_AT, scale_b=base + B_AT, accumulate=False)
            mma.commit(done)
        done.wait(0)
        tcgen05.fence_after_thread_sync()
        sums = tmem.load(tmem.for_warp(base + D, warp), count=SIZE)
        tmem.wait_load()
        for column, value in enumerate(sums):
            d[threads.thread_index() * SIZE + column] = value


random = np.random.default_rng(0)
codes = random.integers(0, 16, (2, SIZE, K), np.uint8)
scales = random.choice([0.5, 1, 1.5, 2], (2, SIZE, K // BLOCK)).astype(ml_dtypes.float8_e4m3fn)
a, b = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64) * scales.astype(np.float64).repeat(BLOCK, axis=-1)

packed = codes[..., ::2] | codes[..., 1::2] << 4
blocked = np.stack([SCALES.to_blocked(part) for part in scales]).view(np.uint8).reshape(-1, 256)
maps = [TILE.tensor_map(packed, dtype="b4x16"), TensorMap.for_array(blocked, box=blocked.shape)]
d = np.zeros((SIZE, SIZE), np.float32)
executor = runtime.executor_like("sm_100a")
kernel = runtime.compile(block_scaled, arch=executor.arch, block=128, shared_bytes=PLAN.nbytes)
executor.run(runtime.Launch(kernel, [*maps, d]))
assert (d == a @ b.T).all()
print(f"A {SIZE} x {SIZE} x {K} NVFP4 product is exact with {executor.name}")
