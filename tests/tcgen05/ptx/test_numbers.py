"""Packing, special functions and row reductions, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from cutlass import Constexpr, Float32, Uint32, cute

from tcgen05 import runtime
from tcgen05.ptx import Global, arithmetic, convert, memory, threads

ROWS = np.random.default_rng(0).uniform(-6, 6, (32, 4)).astype(np.float32)
TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


@cute.kernel
def on_rows(function: Constexpr, rows: Global[Float32], out: Global[Uint32]):
    first = 4 * threads.thread_index()
    memory.store_global(out + first, function(memory.load_global(rows + first, Float32, 4)))


def applied(function, executor, rows=ROWS):
    out = np.zeros((32, 4), np.float32)
    executor.run(runtime.Launch(runtime.compile(on_rows, function, arch=executor.arch, block=32), [rows, out]))
    return out


@pytest.mark.parametrize("dtype", TYPES)
def test_packing_rounds_to_nearest_and_unpacking_is_exact(dtype, executor):
    rounded = ROWS.astype(TYPES[dtype])
    packed = applied(lambda row: convert.pack(dtype, row), executor)
    np.testing.assert_array_equal(packed.view(TYPES[dtype])[:, :4], rounded)
    both_ways = applied(lambda row: convert.unpack(dtype, convert.pack(dtype, row)), executor)
    np.testing.assert_array_equal(both_ways, rounded.astype(np.float32))


def test_fp8_saturates(executor):
    out = applied(lambda row: convert.unpack("e4m3", convert.pack("e4m3", row)), executor, np.sign(ROWS) * 1e9)
    np.testing.assert_array_equal(out, np.sign(ROWS) * 448)


def test_special_functions(executor):
    def functions(row):
        x, y, z, _ = row
        return [arithmetic.exp2(x), arithmetic.log2(y * y + 2), arithmetic.reciprocal(z), arithmetic.fma(x, y, z)]

    x, y, z, _ = ROWS.astype(np.float64).T
    np.testing.assert_allclose(applied(functions, executor).T, [2**x, np.log2(y * y + 2), 1 / z, x * y + z], rtol=1e-6)


@pytest.mark.parametrize("lanes", [1, 4, 32])
def test_row_reductions(lanes, executor):
    out = applied(lambda row: [arithmetic.row_max(row[:3], lanes), arithmetic.row_sum(row[:3], lanes)], executor)
    rows = ROWS[:, :3].reshape(32 // lanes, -1).repeat(lanes, 0)
    np.testing.assert_allclose(out[:, :2].T, [rows.max(1), rows.sum(1)], atol=1e-4)
