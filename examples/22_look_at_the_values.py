"""A kernel that breaks no rule and is wrong all the same: stop it at a line, and look.

TMA fills a tile with a 128-byte swizzle, and the threads read it as if it had a 64-byte one. Every access is in bounds
and in order, so the simulator has nothing to report.
"""

import inspect

import numpy as np
from cutlass import Constexpr, Float32, cute

from descriptors import SharedMemoryPlan, Swizzle, TileLayout
from tcgen05 import runtime
from tcgen05.ptx import Global, Mbarrier, SharedMemory, TensorMapParameter, memory, printf, threads, tma

TILE = TileLayout(32, 32, "f32", swizzle=Swizzle.B128)
PLAN = SharedMemoryPlan("sm_100a")
PLAN.tile("tile", TILE)
PLAN.barriers("landed")


@cute.kernel
def first_column(assumed: Constexpr[Swizzle], matrix: TensorMapParameter, out: Global[Float32]) -> None:
    shared, row = SharedMemory(PLAN), threads.lane_index()
    tile, landed = shared.tile("tile"), shared.barrier("landed")
    landed.init(1)
    Mbarrier.fence_init()
    threads.sync()
    landed.arrive_expecting(TILE.nbytes)
    tma.load_tile(tile, matrix, (0, 0), landed)
    landed.wait(parity=0)
    (value,) = memory.load_shared(tile.address + assumed.apply(row * 128), Float32)
    printf("row %d starts with %g\n", row, value, when=(row == 3) | (row == 4))
    memory.store_global(out + row, [value])


MATRIX = np.arange(32 * 32, dtype=np.float32).reshape(32, 32)  # each element says where it came from


def run(assumed: Swizzle, **options):
    out = np.zeros(32, np.float32)
    kernel = runtime.compile(first_column, assumed, arch="sm_100a", block=32, shared_bytes=PLAN.nbytes)
    (report,) = runtime.Simulator("sm_100a", **options).run(runtime.Launch(kernel, [TILE.tensor_map(MATRIX), out]))
    return out, report


# printf shows the symptom: row 4 should start with 128.
out, report = run(Swizzle.B64)
assert not report.warnings and out[4] == 144

# Stop at the load. The barrier has completed and the tile is right, so TMA is not to blame.
lines, first = inspect.getsourcelines(first_column)
line = first + next(number for number, text in enumerate(lines) if "load_shared" in text)
state = run(Swizzle.B64, stop_at=f"{__file__}:{line}")[1].state
assert state.barriers("landed").phase == 1 and (state.tile("tile") == MATRIX).all()

# Find where each row's first element lies in the raw bytes, and which swizzle puts it there.
raw = state.shared("tile", dtype=np.float32)
places = np.array([4 * np.flatnonzero(raw == value)[0] for value in MATRIX[:, 0]])
print("Rows 0 to 7 start in the 16-byte chunks", places[:8] % 128 // 16)
(swizzle,) = (each for each in Swizzle if (each.apply(np.arange(32) * 128) == places).all())
print(f"That is {swizzle}, and the kernel assumed {Swizzle.B64}.")
assert (run(swizzle)[0] == MATRIX[:, 0]).all()
