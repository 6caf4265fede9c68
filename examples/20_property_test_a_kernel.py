"""Test a kernel over many shapes and schedules, and let a failure shrink to the smallest shape that shows it.

This kernel copies rows through a ring, and has a bug that most hand-picked shapes would miss: it counts its tiles by
rounding down. In your own project, pytest would collect the decorated function like any other test.
"""

import math
import sys

import numpy as np
from cutlass import Uint32, cute

from descriptors import TileLayout
from tcgen05.pipeline import Pipeline, Ring, StaticScheduler, Tma
from tcgen05.ptx import TensorMapParameter, tma

try:
    from tcgen05.testing import for_shapes
except ImportError:
    sys.exit("This example needs Hypothesis: pip install hypothesis")

TILE = TileLayout(32, 64, "f16")
PIPELINE = Pipeline("sm_90a")
LOAD, STORE = PIPELINE.role("load"), PIPELINE.role("store")
RING = Ring(PIPELINE, "rows", {"tile": TILE}, stages=2, producers=Tma(LOAD), consumers=Tma(STORE))
SCHEDULER = StaticScheduler(PIPELINE)


@cute.kernel
def copy(source: TensorMapParameter, target: TensorMapParameter, rows: Uint32) -> None:
    tiles = max(rows // TILE.rows, 1)  # the bug
    PIPELINE.run(load=lambda: load(source, tiles), store=lambda: store(target, tiles))


def load(source, tiles: Uint32) -> None:
    for index in SCHEDULER.indices(tiles):
        with RING.produce() as stage:
            stage.load("tile", source, (index * TILE.rows, 0))


def store(target, tiles: Uint32) -> None:
    for index in SCHEDULER.indices(tiles):
        with RING.consume() as stage:
            tma.store(target, (index * TILE.rows, 0), stage.tile)


@for_shapes("sm_90a", rows=range(1, 500), columns=range(8, 65, 8))
def test_copy(executor, rows: int, columns: int) -> None:
    source, target = np.ones((rows, columns), np.float16), np.zeros((rows, columns), np.float16)
    maps = [TILE.tensor_map(source), TILE.tensor_map(target)]
    executor.run(PIPELINE.launch(executor, copy, [*maps, rows], tiles=math.ceil(rows / TILE.rows)))
    assert (target == source).all()


try:
    test_copy()
except AssertionError as error:
    print("The test fails, as it should.", error.__notes__[0])
    assert "rows=33, columns=8" in error.__notes__[0]
else:
    sys.exit("The test missed the bug")
