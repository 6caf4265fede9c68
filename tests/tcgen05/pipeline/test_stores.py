"""Every way out of a `TileStore` puts each element in its place, and nothing beyond the edges."""

import numpy as np
import pytest
from cutlass import Float32, Uint8, cute

from descriptors import element_type
from tcgen05.pipeline import Pipeline, TileStore
from tcgen05.ptx import Global, GlobalMatrix, TensorMapParameter

ROWS, COLUMNS, N = 56, 48, 64  # the result ends inside the tile both ways


@pytest.mark.parametrize(
    ("dtype", "transposed", "by_tma"),
    [("e4m3", False, True), ("e5m2", False, False), ("bf16", True, True), ("f32", True, False), ("f32", False, False)],
)
def test_a_tile_from_registers(executor, dtype, transposed, by_tma):
    pipeline = Pipeline("sm_90a")
    store = TileStore(pipeline.role("store", 4), dtype, N, transposed=transposed)
    shape = (COLUMNS, ROWS) if transposed else (ROWS, COLUMNS)
    padded = np.zeros((80, 80), element_type(dtype).numpy)
    out = padded[: shape[0], : shape[1]]

    def value(one, row, column):
        return one * Float32((3 * row - column) % 15 - 7)

    @cute.kernel
    def kernel(tensor_map: TensorMapParameter, data: Global[Uint8]):
        result = tensor_map if by_tma else GlobalMatrix(data, shape, out.strides)
        pipeline.run(store=lambda: store.from_registers([Float32(1)] * (N // 2), result, (0, 0), value))

    executor.run(pipeline.launch(executor, kernel, [store.tensor_map(out), padded], grid=1))
    rows, columns = np.ogrid[:ROWS, :COLUMNS]
    expected = ((3 * rows - columns) % 15 - 7).astype(out.dtype)
    np.testing.assert_array_equal(out, expected.T if transposed else expected)
    assert np.count_nonzero(padded) == np.count_nonzero(expected)
