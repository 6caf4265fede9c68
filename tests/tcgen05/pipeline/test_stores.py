"""Every way out of a `TileStore` puts each element in its place, and nothing beyond the edges."""

import numpy as np
import pytest
from cutlass import Float32, Uint8, cute

from descriptors import InstructionDescriptor, TileLayout, element_type
from tcgen05 import mma
from tcgen05.pipeline import Mma, Pipeline, Ring, TileStore, Tma
from tcgen05.ptx import Global, GlobalMatrix, TensorMapParameter, cluster
from tmem import AccumulatorLayout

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


LAYOUTS = {
    "half of the lanes": ({"m": 64}, 4),
    "f16 sums in three chunks": ({"m": 128, "d": "f16"}, 8),
    "a pair's folded tile": ({"m": 128, "cta_group": 2}, 4),
    "weight-stationary": ({"m": 32, "n": 128, "ws": True}, 4),
}


@pytest.mark.parametrize(("options", "warps"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_of_an_accumulator(blackwell, options, warps):
    instruction = InstructionDescriptor("f16", a="f16", b="f16", **{"n": 96} | options)
    group, pipeline = instruction.cta_group, Pipeline(cta_group=instruction.cta_group)
    load, multiply, epilogue = pipeline.role("load"), pipeline.role("multiply"), pipeline.role("store", warps)
    tiles = {"a": TileLayout(instruction.m // group, 64, "f16"), "b": TileLayout(instruction.n // group, 64, "f16")}
    operands = Ring(pipeline, "operands", tiles, stages=1, producers=Tma(load), consumers=Mma(multiply))
    sums = Ring(pipeline, "sums", {"d": instruction}, stages=1, producers=Mma(multiply), consumers=epilogue)
    store = TileStore(epilogue, "f32", AccumulatorLayout(instruction).columns)

    @cute.kernel
    def kernel(a: TensorMapParameter, b: TensorMapParameter, out: TensorMapParameter):
        def load_both():
            with operands.produce() as stage:
                stage.load("a", a, (cluster.rank() * tiles["a"].rows, 0))
                stage.load("b", b, (cluster.rank() * tiles["b"].rows, 0))

        def multiply_once():
            with operands.consume() as stage, sums.produce() as result:
                (mma.ws if instruction.ws else mma.ss)(instruction, result.d, stage.a, stage.b, k=64, accumulate=False)

        def store_once():
            with sums.consume() as result:
                corner = cluster.rank() * tiles["a"].rows, 0
                store.from_tensor_memory(instruction, result.d, out, corner, lambda x, i, j: x + Float32(i - 2 * j))

        pipeline.run(load=load_both, multiply=multiply_once, store=store_once)

    a, b = (
        np.random.default_rng(n).integers(-3, 4, (n, 64)).astype(np.float16) for n in (instruction.m, instruction.n)
    )
    out = np.zeros((len(a), len(b)), np.float32)
    maps = [operands.tensor_map("a", a), operands.tensor_map("b", b), store.tensor_map(out)]
    blackwell.run(pipeline.launch(blackwell, kernel, maps, grid=group))
    rows, columns = np.indices(out.shape)
    np.testing.assert_array_equal(out, a @ b.T + rows - 2 * columns)
