"""Break a kernel in three ways, and read what the simulator says.

On a GPU the first would hang, and the others would be wrong now and then. So this one never goes near a GPU.
"""

import numpy as np
from cutlass import Constexpr, Float32, const_expr, cute

from descriptors import SharedMemoryPlan, Swizzle, TileLayout
from tcgen05 import runtime, sim
from tcgen05.ptx import Mbarrier, SharedMemory, TensorMapParameter, memory, threads, tma

TILE = TileLayout(8, 4, "f32", swizzle=Swizzle.NONE)  # an element for each lane of a warp
PLAN = SharedMemoryPlan("sm_100a")
PLAN.tile("tile", TILE)
PLAN.barriers("landed")


@cute.kernel
def double_in_place(bug: Constexpr[str], matrix: TensorMapParameter) -> None:
    shared = SharedMemory(PLAN)
    tile, landed = shared.tile("tile"), shared.barrier("landed")
    landed.init(1)
    Mbarrier.fence_init()
    threads.sync()
    landed.arrive_expecting(TILE.nbytes * (2 if bug == "too many bytes" else 1))
    tma.load_tile(tile, matrix, (0, 0), landed)
    landed.wait(parity=1 if bug == "wrong parity" else 0)

    mine = tile.address + 4 * threads.lane_index()
    memory.store_shared(mine, [2 * memory.load_shared(mine, Float32)[0]])
    if const_expr(bug != "no proxy fence"):
        tma.fence_shared_writes()
    threads.sync()
    tma.store(matrix, (0, 0), tile)
    tma.commit_stores()
    tma.wait_stores()


def run(bug: str) -> np.ndarray:
    matrix = np.ones((8, 4), np.float32)
    kernel = runtime.compile(double_in_place, bug, arch="sm_100a", block=32, shared_bytes=PLAN.nbytes)
    runtime.Simulator("sm_100a").run(runtime.Launch(kernel, [TILE.tensor_map(matrix)]))
    return matrix


assert (run("none") == 2).all()
for bug, kind in {"too many bytes": "deadlock", "wrong parity": "race", "no proxy fence": "proxy-fence"}.items():
    try:
        run(bug)
    except sim.SimulationError as error:
        print(f"With {bug}:\n{error}\n")
        assert error.kind == kind
    else:
        raise AssertionError(f"the simulator missed {bug}")
