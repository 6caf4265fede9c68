"""The manual's fragments, each within the least program that runs it. `test_docs.py` holds the two texts together."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest

cutlass = pytest.importorskip("cutlass")

from cutlass import Float32, Int32, Uint32, cute  # noqa: E402

import gemm  # noqa: E402
import tcgen05  # noqa: E402
import tmem  # noqa: E402
from descriptors import InstructionDescriptor, SharedMemoryPlan, TileLayout  # noqa: E402
from tcgen05 import mma, runtime  # noqa: E402
from tcgen05.pipeline import InTurn, Mma, Pipeline, Ring, StaticScheduler, TileStore, Tma, Wgmma  # noqa: E402
from tcgen05.ptx import (  # noqa: E402
    At,
    Global,
    Mbarrier,
    Out,
    SharedMemory,
    TensorMapParameter,
    Variable,
    dependent_launch,
    emit,
    loop,
    memory,
    only_if,
    threads,
    tma,
    wgmma,
)
from tcgen05.ptx.arithmetic import exp2, row_max  # noqa: E402
from tcgen05.testing import for_shapes  # noqa: E402
from tests.gemm.operands import small_integers  # noqa: E402

halves = partial(small_integers, dtype="f16")


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32).mT


def test_roles(hopper):
    PIPELINE = Pipeline("sm_90a")
    COMPUTE = PIPELINE.role("compute", warps=8, registers=240)
    LOAD = PIPELINE.role("load", registers=24)
    holds = {"a": TileLayout(128, 64, "f16")}
    ring = Ring(PIPELINE, "rows", holds, stages=1, producers=Tma(LOAD), consumers=Wgmma(COMPUTE))
    store = TileStore(COMPUTE, "f32", 128)

    def load(a):
        with ring.produce() as stage:
            stage.load("a", a, (threads.block_index(1), 0, 0))

    def compute(out):
        sums = wgmma.Accumulator(128)
        with ring.consume() as stage:
            wgmma.fence()
            wgmma.ss(sums, stage.a.band(COMPUTE.warp_index() // 4, 64), stage.a, k=64, accumulate=False)
            wgmma.commit()
            wgmma.wait(sums)
        store.from_registers(sums.values, out, (threads.block_index(1), 0, 0))

    @cute.kernel
    def kernel(a: TensorMapParameter, out: TensorMapParameter):
        PIPELINE.run(load=partial(load, a), compute=partial(compute, out))

    executor, tiles, heads = hopper, 1, 2
    a, out = halves((heads, 128, 64)), np.empty((heads, 128, 128), np.float32)
    a_map, out_map = ring.tensor_map("a", a), store.tensor_map(out)
    executor.run(PIPELINE.launch(executor, kernel, [a_map, out_map], grid=(tiles, heads)))
    np.testing.assert_array_equal(out, product(a, a))


def test_consumers_that_take_turns_and_run_a_step_ahead(hopper):
    PIPELINE, steps, count = Pipeline("sm_90a"), 3, 5
    groups, loader = [PIPELINE.role(name, warps=4) for name in ("ping", "pong")], PIPELINE.role("load")
    holds = {"a": TileLayout(64, 64, "f16"), "b": TileLayout(32, 64, "f16")}
    RING = Ring(PIPELINE, "operands", holds, stages=2, producers=Tma(loader), consumers=InTurn(*map(Wgmma, groups)))
    STORES, SCHEDULER = [TileStore(group, "f32", 32) for group in groups], StaticScheduler(PIPELINE)

    def corner_of(tile):
        return tile * 64, 0

    def load(a, b):
        for tile in SCHEDULER.indices(count):
            for step in loop(0, steps):
                with RING.produce() as stage:
                    stage.load("a", a, (tile * 64, step * 64))
                    stage.load("b", b, (0, step * 64))

    def multiply(tile):
        sums = wgmma.Accumulator(32)
        for step in loop(0, steps):
            stage = RING.consume()
            wgmma.fence()
            wgmma.ss(sums, stage.a, stage.b, k=64, accumulate=step > 0)
            wgmma.commit()
            wgmma.wait(pending=1)
            RING.consumed(ago=1).release(when=step > 0)
        wgmma.wait(sums)
        RING.consumed().release()
        return sums

    def compute(which, out):
        for tile in SCHEDULER.indices(count, first=which, step=2):
            with RING.turn():
                sums = multiply(tile)
            STORES[which].from_registers(sums.values, out, corner_of(tile))

    @cute.kernel
    def kernel(a_map: TensorMapParameter, b_map: TensorMapParameter, out: TensorMapParameter):
        jobs = {"load": partial(load, a_map, b_map), "ping": partial(compute, 0, out), "pong": partial(compute, 1, out)}
        with PIPELINE.start(prefetch=[a_map, b_map]):
            dependent_launch.wait_for_previous()
            PIPELINE.run(**jobs)

    a, b, out = halves((count * 64, steps * 64)), halves((32, steps * 64)), np.empty((count * 64, 32), np.float32)
    maps = [RING.tensor_map("a", a), RING.tensor_map("b", b), STORES[0].tensor_map(out)]
    hopper.run(PIPELINE.launch(hopper, kernel, maps, grid=2, pdl=True))
    np.testing.assert_array_equal(out, product(a, b))


def test_a_ring_with_two_consumers_and_a_store_with_a_function(blackwell):
    PIPELINE, INSTRUCTION = Pipeline("sm_100a"), InstructionDescriptor("f16", m=128, n=256, a="f16", b="f16")
    EPILOGUE, (LOAD, MULTIPLY, SCALE) = PIPELINE.role("store", 4), map(PIPELINE.role, ("load", "multiply", "scale"))
    A, B = TileLayout(128, 64, "f16"), TileLayout(256, 64, "f16")
    RING = Ring(PIPELINE, "operands", {"a": A, "b": B}, stages=4, producers=Tma(LOAD), consumers=[Mma(MULTIPLY), SCALE])
    sums = Ring(PIPELINE, "sums", {"d": INSTRUCTION}, stages=1, producers=Mma(MULTIPLY), consumers=EPILOGUE)
    STORE = TileStore(EPILOGUE, "bf16", n=256)

    def load(a, b):
        with RING.produce() as stage:
            stage.load("a", a, (0, 0))
            stage.load("b", b, (0, 0))

    def multiply():
        with sums.produce() as result, RING.consume() as stage:
            mma.ss(INSTRUCTION, result.d, stage.a, stage.b, k=64, accumulate=False)

    def store(out_map, scales, row=0, column=0):
        with sums.consume() as stage:
            STORE.from_tensor_memory(
                INSTRUCTION, stage.d, out_map, (row, column), lambda x, row, column: x * scales[column]
            )

    @cute.kernel
    def kernel(a: TensorMapParameter, b: TensorMapParameter, out: TensorMapParameter, scales: Global[Float32]):
        jobs = {"load": partial(load, a, b), "store": partial(store, out, scales)}
        PIPELINE.run(multiply=multiply, scale=lambda: RING.consume().release(), **jobs)

    a, b, scales = halves((128, 64)), halves((256, 64)), np.arange(256, dtype=np.float32)
    out = np.empty((128, 256), ml_dtypes.bfloat16)
    maps = [RING.tensor_map("a", a), RING.tensor_map("b", b), STORE.tensor_map(out)]
    blackwell.run(PIPELINE.launch(blackwell, kernel, [*maps, scales], grid=1))
    np.testing.assert_array_equal(out, (product(a, b) * scales).astype(out.dtype))


def test_a_from_registers(blackwell):
    MIX, v_layout = InstructionDescriptor("f16", m=128, n=32, a="f16", b="f16"), TileLayout(32, 64, "f16")
    plan = SharedMemoryPlan("sm_100a")
    plan.tile("v", v_layout)
    plan.barriers("done", 2)
    plan.tmem_slot()

    @cute.kernel
    def kernel(a: Global[Float32], v: TensorMapParameter, out: Global[Float32]):
        shared, warp, thread = SharedMemory(plan), threads.warp_index(), threads.thread_index()
        v_tile, loaded, mixed = shared.tile("v"), shared.barrier("done", 0), shared.barrier("done", 1)
        if warp == 0:
            loaded.init(1)
            mixed.init(1)
            Mbarrier.fence_init()
            loaded.arrive_expecting(v_layout.nbytes)
            tma.load_tile(v_tile, v, (0, 0), loaded)
        with tmem.allocation(shared.address("tmem_slot"), 64) as output:
            address, weights = output + 32, [a[thread * 64 + k] for k in range(64)]
            loaded.wait(0)
            mma.store_a(MIX, address, weights)
            tmem.wait_store()
            tcgen05.fence_before_thread_sync()
            threads.sync()
            tcgen05.fence_after_thread_sync()
            if warp == 0:
                mma.ts(MIX, output, address, v_tile, k=len(weights), accumulate=False)
                mma.commit(mixed)
            mixed.wait(0)
            tcgen05.fence_after_thread_sync()
            row = tmem.load(tmem.for_warp(output, warp), count=32)
            tmem.wait_load()
            for column, value in enumerate(row):
                out[thread * 32 + column] = value

    a, v, out = halves((128, 64)).astype(np.float32), halves((32, 64)), np.empty((128, 32), np.float32)
    compiled = runtime.compile(kernel, arch=blackwell.arch, block=128, shared_bytes=plan.nbytes)
    blackwell.run(runtime.Launch(compiled, [a, v_layout.tensor_map(v), out]))
    np.testing.assert_array_equal(out, product(a, v))


def test_the_coordinates_of_an_mn_major_tile(executor):
    V = TileLayout(128, 64, "bf16", major="mn")
    plan = SharedMemoryPlan(executor.arch)
    plan.tile("v", V)
    plan.barriers("loaded")
    v = small_integers((2, 128, 256), "bf16")
    v_map = V.tensor_map(v)

    @cute.kernel
    def kernel(v_map: TensorMapParameter, head: Int32, first_key: Int32, first_feature: Int32):
        tile, barrier = SharedMemory(plan).tile("v"), SharedMemory(plan).barrier("loaded")
        barrier.init(1)
        Mbarrier.fence_init()
        threads.sync()
        barrier.arrive_expecting(V.nbytes)
        tma.load_tile(tile, v_map, (head, first_feature, first_key), barrier)
        barrier.wait(0)
        head = head + 1
        tma.store(v_map, (head, first_key, first_feature), tile)
        tma.commit_stores()
        tma.wait_stores()

    expected = v.copy()
    expected[1, 64:, 128:] = v[0, 64:, 128:]
    compiled = runtime.compile(kernel, arch=executor.arch, block=32, shared_bytes=plan.nbytes)
    executor.run(runtime.Launch(compiled, [v_map, 0, 64, 128]))
    np.testing.assert_array_equal(v, expected)


def run(executor, kernel, *args):
    executor.run(runtime.Launch(runtime.compile(kernel, arch=executor.arch, block=32), args))


def test_rows_in_registers(hopper):
    @cute.kernel
    def kernel(x: Global[Float32]):
        scores, own = wgmma.Accumulator(8), x + 4 * threads.thread_index()
        scores.values = memory.load_global(own, Float32, 4)
        upper, lower = scores.rows
        top = row_max(upper, lanes=4)
        weights = [exp2(score - top) for score in upper]
        memory.store_global(own, [*weights, *lower])

    x = small_integers((8, 4, 4)).astype(np.float32)  # (row, lane, register)
    expected = x.copy()
    expected[..., :2] = np.exp2(x[..., :2] - x[..., :2].max(axis=(1, 2), keepdims=True))
    run(hopper, kernel, x)
    np.testing.assert_allclose(x, expected, rtol=1e-6)


def test_a_run_time_loop_and_branch(executor):
    def sum_of_positives(values, count):
        total = Variable(0.0)
        for index in loop(0, count):
            with only_if(values[index] > 0):
                total.value += values[index]
        return total.value

    @cute.kernel
    def kernel(values: Global[Float32], count: Uint32, out: Global[Float32]):
        out[threads.thread_index()] = sum_of_positives(values, count)

    run(executor, kernel, np.float32([1, -2, 4, 8]), 3, out := np.zeros(32, np.float32))
    assert out.tolist() == [5] * 32


def test_emit(executor):
    @cute.kernel
    def kernel(out: Global[Uint32], high: Float32, low: Float32):
        address, is_last = out.toint(), threads.block_index() == 0
        packed = emit("cvt.rn.relu.bf16x2.f32", Out(Uint32), high, low, pure=True)
        emit("red.global.add.u32", At(address, 16), Uint32(1), elect=True, when=is_last)
        if threads.thread_index() == 0:
            out[0] = packed

    run(executor, kernel, out := np.zeros(5, np.uint32), 1.0, -1.0)
    assert out.tolist() == [0x3F80_0000, 0, 0, 0, 1]


def test_for_shapes():
    seen = []

    @for_shapes("sm_100a", examples=12, schedules=3, m=range(1, 500), k=range(8, 400, 8), causal=[False, True])
    def test_my_kernel(executor, m, k, causal):
        seen.append((m, k, causal))

    test_my_kernel()
    assert len(seen) >= 13 * 3 and seen[-1] == (499, 392, True)


def test_an_activation_of_the_place():
    def causal(x, row, column):
        return cutlass.select_(column <= row, x, cutlass.Float32(-math.inf))

    a = halves((40, 64))
    result = gemm.matmul(a, a.T, activation=causal, out_dtype="float32", backend="sim")
    np.testing.assert_array_equal(result, np.where(np.tri(40), product(a, a), -np.inf))


@pytest.mark.filterwarnings("ignore::gemm.SimulatedWarning")
def test_tensors_that_are_quantised_already():
    a, b = (small_integers(shape).astype(ml_dtypes.float8_e4m3fn) for shape in ((8, 128), (128, 128)))
    state = {"weight": b.T, "weight_scale_inv": np.float32([[2]])}
    weights = gemm.ScaledTensor(state["weight"], state["weight_scale_inv"], "fp8_128x128")
    np.testing.assert_array_equal(weights.dequantize(), 2 * b.T.astype(np.float32))

    scale_a, scale_b = np.arange(8, dtype=np.float32)[:, None], np.arange(128, dtype=np.float32)[None]
    y = gemm.scaled_matmul(gemm.ScaledTensor(a, scale_a, "fp8_row"), gemm.ScaledTensor(b.T, scale_b.T, "fp8_row"))
    np.testing.assert_array_equal(y, (product(a, b.T) * scale_a * scale_b).astype(y.dtype))


@pytest.mark.gpu(or_virtual=True)
def test_a_prepared_launch_on_other_arrays():
    torch = pytest.importorskip("torch")

    @cute.kernel
    def kernel(x: Global[Float32], y: Global[Float32]):
        y[threads.thread_index()] = 2 * x[threads.thread_index()]

    gpu, stream = runtime.Gpu.get(), torch.cuda.current_stream().cuda_stream
    x, y, other_x, other_y = (torch.full((32,), value, device="cuda") for value in (1.0, 0.0, 3.0, 0.0))
    launch = runtime.Launch(runtime.compile(kernel, arch=gpu.arch, block=32), [x, y])
    step = gpu.prepare(launch, movable=[runtime.DeviceArray.of(x), runtime.DeviceArray.of(y)])
    step(stream, (other_x.data_ptr(), other_y.data_ptr()))
    assert (y.tolist(), other_y.tolist()) == ([0] * 32, [6] * 32)
