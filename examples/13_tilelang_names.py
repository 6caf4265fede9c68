"""The lower level: TileLang's names, which take raw words and leave every offset and barrier to you.

Code written for `tilelang.contrib.cutedsl.gemm_tcgen05` runs after this one change of import.
"""

import numpy as np
from cutlass import Float32, Int64, Uint32, cute
from cutlass.memory import SmemAllocator

from descriptors import InstructionDescriptor, TileLayout
from tcgen05 import (
    Tcgen05SmemDescriptor,
    initialize_tcgen05_descriptor,
    runtime,
    tcgen05_after_thread_sync,
    tcgen05_before_thread_sync,
    tcgen05_ld_32dp32bNx,
    tcgen05_mma_arrive,
    tcgen05mma_ss,
    tmem_allocate,
    tmem_deallocate,
)
from tcgen05.ptx import Global

SIZE, K = 128, 64
TILE = TileLayout(SIZE, K, "f16")
WORDS = TILE.nbytes // 4
INSTRUCTION_WORD = InstructionDescriptor("f16", m=SIZE, n=SIZE, a="f16", b="f16").pack()
LEADING, STRIDE, SWIZZLE_128B = 1, 64, 2  # here the offsets are in 16-byte units, and the swizzle is its raw code


def sync() -> None:
    tcgen05_before_thread_sync()
    cute.arch.sync_threads()
    tcgen05_after_thread_sync()


@cute.kernel
def raw_gemm(images: Global[Uint32], d: Global[Float32]) -> None:
    allocator = SmemAllocator()
    tiles = allocator.allocate_tensor(Uint32, cute.make_layout(2 * WORDS), byte_alignment=1024)
    done, slot = allocator.allocate_array(Int64, 1), allocator.allocate_tensor(Uint32, cute.make_layout(1))
    thread, warp = cute.arch.thread_idx()[0], cute.arch.warp_idx()
    for word in range(thread, 2 * WORDS, 128):
        tiles[word] = images[word]
    cute.arch.fence_proxy("async.shared", space="cta")
    if thread == 0:
        cute.arch.mbarrier_init(done, 1)
    if warp == 0:
        tmem_allocate(slot.iterator, SIZE)
    sync()

    a, b = Tcgen05SmemDescriptor(), Tcgen05SmemDescriptor()
    initialize_tcgen05_descriptor(a, tiles.iterator, LEADING, STRIDE, 0, False, SWIZZLE_128B)
    initialize_tcgen05_descriptor(b, tiles.iterator + WORDS, LEADING, STRIDE, 0, False, SWIZZLE_128B)
    if warp == 0:
        for step in range(K // 16):  # 16 elements are 32 bytes
            tcgen05mma_ss("float16", a + 32 * step, b + 32 * step, slot[0], INSTRUCTION_WORD, step, 0, 0, 0, 0)
        tcgen05_mma_arrive(done)
    cute.arch.mbarrier_wait(done, 0)
    tcgen05_after_thread_sync()

    row = cute.make_rmem_tensor(SIZE, Float32)
    tcgen05_ld_32dp32bNx(SIZE, False, slot[0], (32 * warp) << 16, row.iterator)
    for column in range(SIZE):
        d[thread * SIZE + column] = row[column]
    sync()
    if warp == 0:
        tmem_deallocate(slot.iterator, SIZE)


a, b = np.random.default_rng(0).integers(-4, 5, (2, SIZE, K)).astype(np.float16)
d = np.zeros((SIZE, SIZE), np.float32)
executor = runtime.executor_like("sm_100a")
kernel = runtime.compile(raw_gemm, arch=executor.arch, block=128, shared_bytes=2 * TILE.nbytes + 1024)
executor.run(runtime.Launch(kernel, [np.concatenate([TILE.image(a), TILE.image(b)]), d]))
assert (d == a @ b.T).all()
print("The same product in TileLang's names is exact with", executor.name)
