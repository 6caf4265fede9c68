"""Count the work of each line, find a bank conflict, and remove it.

A warp transposes a 32 x 32 matrix through shared memory. Its 32 banks are 4 bytes wide, so with rows of 128 bytes a
whole column lies in one bank, and reading it takes 32 wavefronts. One word of padding after each row spreads it out.
"""

import numpy as np
from cutlass import Constexpr, Float32, cute

from tcgen05 import runtime, sim
from tcgen05.ptx import Global, loop, memory, threads


@cute.kernel
def transpose(pitch: Constexpr[int], matrix: Global[Float32], out: Global[Float32]) -> None:
    tile, lane = memory.dynamic_shared(), threads.lane_index()
    for row in loop(0, 32):
        values = memory.load_global(matrix + (32 * row + lane), Float32)
        memory.store_shared(tile + row * pitch + 4 * lane, values)
    threads.sync_warp()
    for column in loop(0, 32):
        values = memory.load_shared(tile + lane * pitch + 4 * column, Float32)
        memory.store_global(out + (32 * column + lane), values)


def profile(pitch: int) -> sim.Counters:
    matrix, out = np.arange(32 * 32, dtype=np.float32).reshape(32, 32), np.zeros((32, 32), np.float32)
    kernel = runtime.compile(transpose, pitch, arch="sm_100a", block=32, shared_bytes=32 * pitch)
    (report,) = runtime.Simulator("sm_100a").run(runtime.Launch(kernel, [matrix, out]))
    assert (out == matrix.T).all()
    print(f"With rows {pitch} bytes apart:\n{report.counters}\n")
    return report.counters


counters = profile(128)
worst = max(counters, key=lambda line: counters[line].bank_conflicts)
assert "load_shared" in str(worst) and counters[worst].bank_conflicts == 32 * 31
assert profile(132).total.bank_conflicts == 0
