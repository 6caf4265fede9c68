"""Kernels unlike our GEMMs, each put together from the public parts, are exact under several schedules."""

from functools import partial

import numpy as np
import pytest
from cutlass import Float16, Float32, Int32, Uint8, Uint32, cute

from descriptors import InstructionDescriptor, TileLayout
from tcgen05 import mma
from tcgen05.pipeline import (
    Bytes,
    Columns,
    DynamicScheduler,
    InTurn,
    Mma,
    Pipeline,
    Ring,
    StaticScheduler,
    TileStore,
    Tma,
    Wgmma,
)
from tcgen05.ptx import (
    Global,
    GlobalMatrix,
    TensorMapParameter,
    cluster,
    cp_async,
    loop,
    memory,
    only_if,
    tma,
    wgmma,
)
from tcgen05.ptx.arithmetic import row_max
from tcgen05.runtime import Launch, Simulator
from tcgen05.sim import SimulationError

K = 64
A, B = TileLayout(128, K, "f16"), TileLayout(32, K, "f16")
PRODUCT = InstructionDescriptor("f16", m=128, n=32, a="f16", b="f16")


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float16)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32).T


def results(executor, pipeline, kernel, args, out, start=np.nan, **size):
    """`out` after a run under each of several schedules."""
    compiled = pipeline.compile(kernel, arch=executor.arch)
    others = [Simulator(executor.arch, 2 * pipeline.cluster, seed, strict=True) for seed in (1, 2)]
    for each in [executor, *others] if isinstance(executor, Simulator) else [executor]:
        out[...] = start
        each.run(pipeline.launch(each, compiled, args, **size))
        yield out


def multiply_tiles(operands, accumulators, tiles, steps, instruction=PRODUCT):
    for _ in tiles:
        with accumulators.produce() as accumulator:
            for step in loop(0, steps):
                with operands.consume() as stage:
                    mma.ss(instruction, accumulator.d, stage.a, stage.b, k=K, accumulate=step > 0)


@pytest.mark.parametrize("columns", [32, 27])
def test_ragged_experts_stop_at_their_last_rows(blackwell, columns):
    """The storing warps start at warp 2, and each has a single staging buffer."""
    pipeline = Pipeline("sm_100a")
    load, multiply, store = pipeline.role("load"), pipeline.role("multiply"), pipeline.role("store", 4)
    operands = Ring(pipeline, "operands", {"a": A, "b": B}, stages=3, producers=Tma(load), consumers=Mma(multiply))
    sums = Ring(pipeline, "sums", {"d": PRODUCT}, stages=2, producers=Mma(multiply), consumers=store)
    output = TileStore(store, "f16", 32, buffers=1)

    def tiles(bounds, count):
        for expert in StaticScheduler(pipeline).indices(count):
            for row in loop(bounds[expert], bounds[expert + 1], 128):
                yield expert, row, bounds[expert + 1]

    def load_tiles(a, b, tiles):
        for expert, row, _ in tiles:
            with operands.produce() as stage:
                stage.load("a", a, (row, 0))
                stage.load("b", b, (expert, 0, 0))

    def store_tiles(out, n, tiles):
        for _, row, end in tiles:
            with sums.consume() as stage:
                result = GlobalMatrix(out, (end, n))
                output.from_tensor_memory(PRODUCT, stage.d, result, (row, 0), lambda x, i, j: x + Float32(i - 2 * j))

    @cute.kernel
    def experts(a: TensorMapParameter, b: TensorMapParameter, out: Global[Float16], bounds: Global[Int32], n: Int32):
        pipeline.run(
            load=partial(load_tiles, a, b, tiles(bounds, 5)),
            multiply=partial(multiply_tiles, operands, sums, tiles(bounds, 5), 1),
            store=partial(store_tiles, out, n, tiles(bounds, 5)),
        )

    bounds = np.int32([0, 3, 3, 300, 428, 445])
    a, b, out = integers(445, K), integers(5, columns, K), np.empty((445, columns), np.float16)
    expected = np.concatenate([product(a[bounds[i] : bounds[i + 1]], b[i]) for i in range(5)])
    args = [operands.tensor_map("a", a), operands.tensor_map("b", b), out, bounds, columns]
    for result in results(blackwell, pipeline, experts, args, out, tiles=5):
        np.testing.assert_array_equal(result, expected + np.arange(445)[:, None] - 2 * np.arange(columns))


@pytest.mark.parametrize(("ctas", "group"), [(2, 1), (4, 2)])
def test_clusters_steal_ranges_of_k_and_add_them_up(blackwell, ctas, group):
    """A and B each have a producer of their own, and B is multicast."""
    instruction = InstructionDescriptor("f16", m=128 * group, n=32 * group, a="f16", b="f16", cta_group=group)
    pipeline = Pipeline("sm_100a", cluster=ctas, cta_group=group)
    store, left, right, multiply = pipeline.role("store", 8), *map(pipeline.role, ("left", "right", "multiply"))
    sides = {"producers": [Tma(left, "a"), Tma(right, "b")], "consumers": Mma(multiply)}
    operands = Ring(pipeline, "operands", {"a": A, "b": B}, stages=3, multicast=["b"], **sides)
    sums = Ring(pipeline, "sums", {"d": instruction}, stages=2, producers=Mma(multiply), consumers=store)
    output, scheduler = TileStore(store, "f32", instruction.n, reduce="add"), DynamicScheduler(pipeline, paced_by=left)

    def load(name, tensor_map, row, splits):
        for split in scheduler.indices(splits):
            for step in loop(2 * split, 2 * split + 2):
                with operands.produce() as stage:
                    stage.load(name, tensor_map, (row, step * K))

    def store_tiles(out, splits):
        for _ in scheduler.indices(splits):
            with sums.consume() as stage:
                output.from_tensor_memory(instruction, stage.d, out, (cluster.rank() * 128, 0))

    @cute.kernel
    def split_k(a: TensorMapParameter, b: TensorMapParameter, out: TensorMapParameter, splits: Uint32):
        pipeline.run(
            left=partial(load, "a", a, cluster.rank() * 128, splits),
            right=partial(load, "b", b, cluster.rank() % group * 32, splits),
            multiply=lambda: multiply_tiles(operands, sums, scheduler.indices(splits), 2, instruction),
            store=partial(store_tiles, out, splits),
        )

    a, b = integers(128 * ctas - 9, 9 * K), integers(instruction.n, 9 * K)
    out = np.empty((len(a), len(b)), np.float32)
    args = [operands.tensor_map("a", a), operands.tensor_map("b", b), output.tensor_map(out), 5]
    for result in results(blackwell, pipeline, split_k, args, out, start=0, tiles=5):
        np.testing.assert_array_equal(result, product(a, b))
    with pytest.raises(SimulationError, match=r"trap|even number"):
        Simulator().run(Launch(pipeline.compile(split_k), args, grid=5 * ctas))


def ping_pong():
    """Two warpgroups take alternate tiles, which differ in depth, from one ring."""
    pipeline = Pipeline("sm_90a")
    groups = [pipeline.role(name, 4, registers=232) for name in ("ping", "pong")]
    load, holds = pipeline.role("load", registers=40), {"a": TileLayout(64, K, "f16"), "b": B}
    operands = Ring(pipeline, "operands", holds, stages=3, producers=Tma(load), consumers=InTurn(*map(Wgmma, groups)))
    stores, scheduler = [TileStore(group, "f32", 32) for group in groups], StaticScheduler(pipeline)

    def load_tiles(a, b, count):
        for tile in scheduler.indices(count):
            for step in loop(0, tile % 7 + 1):
                with operands.produce() as stage:
                    stage.load("a", a, (tile * 64, step * K))
                    stage.load("b", b, (0, step * K))

    def compute(which, out, count):
        for tile in scheduler.indices(count, first=which, step=2):
            sums = wgmma.Accumulator(32)
            with operands.turn():
                for step in loop(0, tile % 7 + 1):
                    with operands.consume() as stage:
                        wgmma.fence()
                        wgmma.ss(sums, stage.a, stage.b, k=K, accumulate=step > 0)
                        wgmma.commit()
                        wgmma.wait(sums)
            stores[which].from_registers(sums.values, out, (tile * 64, 0))

    @cute.kernel
    def kernel(a: TensorMapParameter, b: TensorMapParameter, out: TensorMapParameter, count: Uint32):
        ping, pong = partial(compute, 0, out, count), partial(compute, 1, out, count)
        pipeline.run(load=partial(load_tiles, a, b, count), ping=ping, pong=pong)

    return pipeline, kernel


def test_warpgroups_take_turns_at_one_ring(hopper):
    pipeline, kernel = ping_pong()
    a, b, out = integers(11 * 64, 7 * K), integers(32, 7 * K), np.empty((11 * 64, 32), np.float32)
    maps = [pipeline.rings["operands"].tensor_map(*pair) for pair in (("a", a), ("b", b))]
    within_depth = np.arange(7 * K) < (np.arange(len(a))[:, None] // 64 % 7 + 1) * K
    for result in results(hopper, pipeline, kernel, [*maps, pipeline.stores[0].tensor_map(out), 11], out, grid=2):
        np.testing.assert_array_equal(result, product(a * within_depth, b))


def test_threads_transform_an_operand_and_two_epilogues_alternate(blackwell):
    """One ring has consumers of two kinds, and the last holds two accumulators that the epilogue combines."""
    pipeline = Pipeline("sm_100a")
    load, multiply = pipeline.role("load"), pipeline.role("multiply")
    scale, even, odd = pipeline.role("scale", 1), pipeline.role("even", 4), pipeline.role("odd", 4)
    holds = {"a": A, "b": B, "factors": Bytes(32 * 4)}
    loaded = Ring(pipeline, "loaded", holds, stages=2, producers=Tma(load), consumers=[scale, Mma(multiply)])
    scaled = Ring(pipeline, "scaled", {"b": B}, stages=2, producers=scale, consumers=Mma(multiply))
    holds = {"plain": PRODUCT, "scaled": PRODUCT}
    sums = Ring(pipeline, "sums", holds, stages=3, producers=Mma(multiply), consumers=InTurn(even, odd))
    stores, scheduler = [TileStore(role, "f32", 32) for role in (even, odd)], DynamicScheduler(pipeline, paced_by=load)

    def load_tiles(a, b, factors):
        for tile in scheduler.indices(7):
            with loaded.produce() as stage:
                stage.load("a", a, (tile * 128, 0))
                stage.load("b", b, (0, 0))
                stage.load_bytes("factors", factors)

    def scale_rows():
        row = scale.thread_index()
        for _ in scheduler.indices(7):
            with loaded.consume() as source, scaled.produce() as target:
                (factor,) = memory.load_shared(source.factors + 4 * row, Float32)
                memory.write_tile(target.b, row, 0, [x * factor for x in memory.read_tile(source.b, row, 0, K)])

    def multiply_both():
        for _ in scheduler.indices(7):
            with loaded.consume() as first, scaled.consume() as second, sums.produce() as stage:
                mma.ss(PRODUCT, stage.plain, first.a, first.b, k=K, accumulate=False)
                mma.ss(PRODUCT, stage.scaled, first.a, second.b, k=K, accumulate=False)

    def finish(which, out):
        for tile in scheduler.indices(7, first=which, step=2):
            with sums.consume() as stage:
                highest, values = row_max(stage.read("plain")), stage.read("scaled")
            row = Float32(stores[which].role.tmem_lane())
            stores[which].from_rows([value - highest + row for value in values], out, (tile * 128, 0))

    @cute.kernel
    def kernel(a: TensorMapParameter, b: TensorMapParameter, factors: Global[Float32], out: TensorMapParameter):
        epilogues = {"even": partial(finish, 0, out), "odd": partial(finish, 1, out)}
        pipeline.run(load=partial(load_tiles, a, b, factors), scale=scale_rows, multiply=multiply_both, **epilogues)

    a, b, factors = integers(7 * 128, K), integers(32, K), integers(32).astype(np.float32)
    out, rows = np.empty((len(a), 32), np.float32), np.arange(len(a))[:, None] % 128
    args = [loaded.tensor_map("a", a), loaded.tensor_map("b", b), factors, stores[0].tensor_map(out)]
    for result in results(blackwell, pipeline, kernel, args, out, tiles=7):
        np.testing.assert_array_equal(result, product(a, b) * factors - product(a, b).max(1, keepdims=True) + rows)


def test_a_pair_takes_a_from_a_ring_of_columns(blackwell):
    """The accumulator is placed by hand, under a ring with no items."""
    instruction = InstructionDescriptor("f16", m=256, n=64, a="f16", b="f16", cta_group=2)
    pipeline = Pipeline("sm_100a", cta_group=2)
    rows, load, multiply = pipeline.role("rows", 4), pipeline.role("load"), pipeline.role("multiply")
    left = Ring(pipeline, "left", {"a": Columns(K // 2)}, stages=2, producers=rows, consumers=Mma(multiply))
    right = Ring(pipeline, "right", {"b": B}, stages=2, producers=Tma(load), consumers=Mma(multiply))
    done = Ring(pipeline, "done", {}, stages=1, producers=Mma(multiply), consumers=rows)
    pipeline.columns.accumulator("d", instruction)
    output = TileStore(rows, "f32", 64, buffers=3)

    def feed_and_store(a, out):
        first = cluster.rank() * 128
        for step in loop(0, 5):
            with left.produce() as stage:
                mma.store_a(
                    instruction, stage.a, [a[((first + rows.tmem_lane()) * 5 + step) * K + i] for i in range(K)]
                )
        with done.consume():
            output.from_tensor_memory(instruction, pipeline.tensor_address("d"), out, (first, 0))

    def load_halves(b):
        for step in loop(0, 5):
            with right.produce() as stage:
                stage.load("b", b, (cluster.rank() * 32, step * K))

    def multiply_steps():
        with done.produce():
            for step in loop(0, 5):
                with left.consume() as a, right.consume() as b:
                    mma.ts(instruction, pipeline.tensor_address("d"), a.a, b.b, k=K, accumulate=step > 0)

    @cute.kernel
    def kernel(a: Global[Float16], b: TensorMapParameter, out: TensorMapParameter):
        pipeline.run(rows=partial(feed_and_store, a, out), load=partial(load_halves, b), multiply=multiply_steps)

    a, b, out = integers(256, 5 * K), integers(64, 5 * K), np.empty((256, 64), np.float32)
    args = [a, right.tensor_map("b", b), output.tensor_map(out)]
    for result in results(blackwell, pipeline, kernel, args, out, grid=2):
        np.testing.assert_array_equal(result, product(a, b))


def test_threads_gather_rows_that_tma_stores(executor):
    """The roles are `cute.jit` functions, with Python's own `if` and `for`."""
    pipeline = Pipeline("sm_90a")
    gather, send = pipeline.role("gather", 2), pipeline.role("send")
    ring = Ring(pipeline, "rows", {"tile": TileLayout(8, K, "f16")}, stages=2, producers=gather, consumers=Tma(send))

    @cute.jit
    def gather_rows(source, chosen, count):
        row, piece = gather.thread_index() // 8, gather.thread_index() % 8
        for tile in range(count):
            with ring.produce() as stage:
                place = stage.tile.address_of(row, piece * 8)
                if chosen[tile * 8 + row] >= 0:
                    cp_async.copy(place, source + (chosen[tile * 8 + row] * K * 2 + piece * 16))
                else:
                    memory.store_shared(place, [Uint32(0)] * 4)
                cp_async.commit()
                cp_async.wait()

    def send_tiles(out, count):
        for tile in loop(0, count):
            with ring.consume() as stage, only_if(tile != 1):
                tma.store(out, (tile * 8, 0), stage.tile)

    @cute.kernel
    def kernel(source: Global[Uint8], chosen: Global[Int32], out: TensorMapParameter, count: Int32):
        pipeline.run(gather=partial(gather_rows, source, chosen, count), send=partial(send_tiles, out, count))

    source, chosen, out = integers(50, K), np.arange(40, dtype=np.int32) * 7 % 23 - 1, np.empty((40, K), np.float16)
    expected = source[chosen] * (chosen >= 0)[:, None]
    expected[8:16] = np.nan
    for result in results(executor, pipeline, kernel, [source, chosen, ring.tensor_map("tile", out), 5], out, grid=1):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(("ctas", "group"), [(2, 1), (2, 2)])
def test_threads_and_tma_fill_one_stage_together(blackwell, ctas, group):
    """Threads gather the rows of A, while TMA loads B for the cluster."""
    instruction = InstructionDescriptor("f16", m=128 * group, n=32 * group, a="f16", b="f16", cta_group=group)
    pipeline = Pipeline("sm_100a", cluster=ctas, cta_group=group)
    rows, load, multiply = pipeline.role("rows", 4), pipeline.role("load"), pipeline.role("multiply")
    sides = {"producers": [rows, Tma(load, "b")], "consumers": Mma(multiply)}
    operands = Ring(pipeline, "operands", {"a": A, "b": B}, stages=2, multicast=["b"], **sides)
    sums = Ring(pipeline, "sums", {"d": instruction}, stages=1, producers=Mma(multiply), consumers=rows)
    output = TileStore(rows, "f32", instruction.n)

    def gather_and_store(a, out):
        chosen = (cluster.rank() * 128 + rows.thread_index()) * 7 % 100
        for step in loop(0, 3):
            with operands.produce() as stage:
                for k in range(0, K, 8):
                    cp_async.copy(stage.a.address_of(rows.thread_index(), k), a + ((chosen * 3 + step) * K + k))
                cp_async.commit()
                cp_async.wait()
        with sums.consume() as stage:
            output.from_tensor_memory(instruction, stage.d, out, (cluster.rank() * 128, 0))

    def load_steps(b):
        for step in loop(0, 3):
            with operands.produce() as stage:
                stage.load("b", b, (cluster.rank() % group * 32, step * K))

    @cute.kernel
    def kernel(a: Global[Float16], b: TensorMapParameter, out: TensorMapParameter):
        once = partial(multiply_tiles, operands, sums, [0], 3, instruction)
        pipeline.run(rows=partial(gather_and_store, a, out), load=partial(load_steps, b), multiply=once)

    a, b, out = integers(100, 3 * K), integers(instruction.n, 3 * K), np.empty((256, instruction.n), np.float32)
    args = [a, operands.tensor_map("b", b), output.tensor_map(out)]
    for result in results(blackwell, pipeline, kernel, args, out, grid=2):
        np.testing.assert_array_equal(result, product(a[np.arange(256) * 7 % 100], b))
