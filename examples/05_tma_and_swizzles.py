"""TMA copies a box of a matrix into shared memory by itself, and can swizzle it on the way. Look at what lands.

A swizzle moves each row's 16-byte chunks about, so that a column of chunks spreads over all the memory banks.
`tcgen05 layout tile --rows 8 --k 64 --dtype f16 --swizzle 128` draws it.
"""

import numpy as np
from cutlass import Constexpr, Uint32, cute

from descriptors import SharedMemoryPlan, Swizzle, TileLayout
from tcgen05 import runtime
from tcgen05.ptx import Global, Mbarrier, SharedMemory, TensorMapParameter, loop, memory, threads, tma

ROWS, K = 8, 64


def plan_for(layout: TileLayout) -> SharedMemoryPlan:
    plan = SharedMemoryPlan("sm_90a")
    plan.tile("tile", layout)
    plan.barriers("landed")
    return plan


@cute.kernel
def load_and_dump(layout: Constexpr[TileLayout], source: TensorMapParameter, image: Global[Uint32]) -> None:
    shared = SharedMemory(plan_for(layout))
    tile, landed = shared.tile("tile"), shared.barrier("landed")
    landed.init(arrivals=1)
    Mbarrier.fence_init()
    threads.sync()
    landed.arrive_expecting(layout.nbytes)  # the phase stays open until this many bytes have come
    tma.load_tile(tile, source, (0, 0), landed)
    landed.wait(parity=0)
    for word in loop(threads.thread_index(), layout.nbytes // 4, 32):
        image[word] = memory.load_shared(tile.address + 4 * word)[0]


chunk_numbers = np.tile(np.arange(K) // 8, (ROWS, 1)).astype(np.float16)
executor = runtime.executor_like("sm_90")  # any GPU with TMA will do
for swizzle in (Swizzle.B64, Swizzle.B128):
    layout = TileLayout(ROWS, K, "f16", swizzle=swizzle)
    image = np.zeros(layout.nbytes, np.uint8)
    kernel = runtime.compile(load_and_dump, layout, arch=executor.arch, block=32, shared_bytes=plan_for(layout).nbytes)
    executor.run(runtime.Launch(kernel, [layout.tensor_map(chunk_numbers), image]))

    assert (image == layout.image(chunk_numbers)).all()
    print(f"{swizzle}: which chunk of its row lies at each 16 bytes, 128 bytes to a line")
    print(image.view(np.float16)[::8].reshape(-1, 8).astype(int))
print("Checked with", executor.name)
