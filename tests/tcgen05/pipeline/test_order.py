"""`in_bands` visits the tiles in the order that it promises, on both sides of its switch from floats to integers."""

import numpy as np
from cutlass import Uint32, cute

from tcgen05 import runtime
from tcgen05.pipeline import in_bands
from tcgen05.ptx import Global, threads

THREADS = 256


@cute.kernel
def places(cases: Global[Uint32], out: Global[Uint32]):
    case = threads.block_index() * THREADS + threads.thread_index()
    out[2 * case], out[2 * case + 1] = in_bands(*[cases[4 * case + field] for field in range(4)])


def found(executor, cases):
    cases = np.array(cases, np.uint32)
    cases = np.resize(cases, (-(-len(cases) // THREADS) * THREADS, 4))
    out, kernel = np.zeros((len(cases), 2), np.uint32), runtime.compile(places, arch=executor.arch, block=THREADS)
    executor.run(runtime.Launch(kernel, [cases, out], grid=len(cases) // THREADS))
    return [tuple(place) for place in out.tolist()]


def test_the_walk_turns_round_and_ends_in_a_short_band(executor):
    walk = [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0)]
    assert found(executor, [(index, 3, 3, 2) for index in range(9)])[:9] == walk


def test_every_size_is_exact_where_a_quotient_changes(executor):
    random, cases, expected = np.random.default_rng(0), [], []
    for _ in range(4 * THREADS):
        rows, columns, band = (int(2 ** random.uniform(0, bits)) for bits in (15, 15, 8))
        number = int(random.integers(-(-rows // band)))
        height = min(band, rows - number * band)
        for along, down in ((0, 0), (columns - 1, height - 1), (int(random.integers(columns)), 0)):
            cases.append((number * band * columns + along * height + down, rows, columns, band))
            expected.append((number * band + down, columns - 1 - along if number % 2 else along))
    assert sum(2**19 < case[0] < 2**20 for case in cases) > 50 < sum(case[0] > 2**24 for case in cases)
    assert found(executor, cases) == expected
