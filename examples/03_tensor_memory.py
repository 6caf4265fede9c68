"""Tensor memory is 128 lanes by 512 columns, and each warp reaches its own 32 lanes. Store cells; load them four ways.

A load's shape decides which thread gets which cell. `tcgen05 layout fragment --shape 16x256b` draws one.
"""

import numpy as np
from cutlass import Constexpr, Int32, cute

import tmem
from tcgen05 import runtime
from tcgen05.ptx import Global, memory, threads

COLUMNS = 8


@cute.kernel
def round_trip(fragment: Constexpr[tmem.Fragment], out: Global[Int32]) -> None:
    lane = Int32(threads.thread_index())
    with tmem.allocation(memory.dynamic_shared(), columns=32) as address:
        # In the 32x32b shape a thread owns a lane, so cell (lane, column) gets 100 * lane + column.
        tmem.store(address, [100 * lane + column for column in range(COLUMNS)], "32x32b")
        tmem.wait_store()
        values = tmem.load(address, fragment.shape, fragment.count, dtype=Int32)
        tmem.wait_load()
        for register, value in enumerate(values):
            out[lane * len(values) + register] = value


executor = runtime.executor_like("sm_100a")
for shape, count in (("32x32b", 8), ("16x64b", 4), ("16x128b", 2), ("16x256b", 1)):
    fragment = tmem.Fragment(shape, count)
    out = np.zeros((32, fragment.registers), np.int32)
    kernel = runtime.compile(round_trip, fragment, arch=executor.arch, block=32, shared_bytes=4)
    executor.run(runtime.Launch(kernel, [out]))

    lanes, columns = fragment.cell(*np.indices(out.shape))
    assert (out == 100 * lanes + columns).all()
    print(f"{shape:>8}: thread 5 holds the cells", [divmod(int(value), 100) for value in out[5]])
print("Checked with", executor.name)
