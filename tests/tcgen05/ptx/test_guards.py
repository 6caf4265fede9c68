"""What the intrinsics refuse while tracing."""

import numpy as np
import pytest

cutlass = pytest.importorskip("cutlass")

from descriptors import DescriptorError, SharedMemoryPlan, TileLayout  # noqa: E402
from tcgen05 import SharedTile  # noqa: E402
from tcgen05.ptx import (  # noqa: E402
    At,
    GlobalMatrix,
    Mbarrier,
    SharedMemory,
    Variable,
    assembly,
    cluster,
    emit,
    memory,
    mma_sync,
    threads,
    tma,
    wgmma,
)
from tests.tmem.tracing import while_tracing  # noqa: E402


def tile(rows=64, dtype="bf16"):
    return SharedTile(TileLayout(rows, 64, dtype), 1024)


def plan_with_a_barrier():
    plan = SharedMemoryPlan()
    plan.barriers("full")
    plan.tile("tile", TileLayout(8, 64, "f16"))
    return plan


def pointer(space, kind=cutlass.Uint32):
    return cutlass.cute.make_ptr(kind, 1024, getattr(cutlass.AddressSpace, space))


def matrix_of(kind):
    return GlobalMatrix(pointer("gmem", kind), (64, 64))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Mbarrier(0).init(0), "arrivals is 0"),
        (lambda: Mbarrier(0).arrive_expecting(2**20), "nbytes is 1048576"),
        (lambda: threads.sync(16), "barrier is 16"),
        (lambda: threads.sync(1, 48), "threads is 48"),
        (lambda: threads.grow_registers(100), "count is 100"),
        (lambda: tma.load(0, 0, [0] * 6, 0), "got 6 coordinates"),
        (lambda: cluster.send(0, [1, 2, 3], 0, 0), "got 3 values"),
        (lambda: memory.load_shared(0, cutlass.Uint64, 4), "got 4 Uint64 values"),
        (lambda: mma_sync.m16n8k16("e4m3", [], [], []), "dtype is 'e4m3'"),
        (lambda: wgmma.Accumulator(12), "n is 12"),
        (lambda: wgmma.ss(wgmma.Accumulator(64), tile(), tile(dtype="f16")), "a is bf16 and b is f16"),
        (lambda: wgmma.ss(wgmma.Accumulator(128), tile(), tile()), "b has 64"),
        (lambda: wgmma.ss(wgmma.Accumulator(64), tile(), tile().slice(row=8)), "b has 56"),
        (lambda: wgmma.ss(wgmma.Accumulator(64), tile().slice(k=56), tile()), "k = 56"),
        (lambda: tile().slice(row=4), "cannot start at row = 4"),
        (lambda: SharedTile(TileLayout(64, 64, "bf16"), 128), "address is 0x80"),
        (lambda: SharedMemory(plan_with_a_barrier()).tile("full"), "'full' has no layout"),
        (lambda: SharedMemory(plan_with_a_barrier()).barrier("full", np.int64(1)), "index = 1 is outside 'full'"),
        (lambda: SharedMemory(plan_with_a_barrier()).barrier("tile"), "not a region of barriers"),
        (lambda: tile().band(1, 64), "index is 1"),
        (lambda: tile().slice(row=32, shape=(64, 64)), r"ends at \(96, 64\)"),
        (lambda: SharedTile(tile().layout, tile().slice(k=8)), "not at a multiple of 1024"),
        (lambda: tma.store(0, (0, 0), tile().slice(k=32)), "whole lines of a panel"),
        (lambda: tma.load(tile().slice(k=32), 0, (0, 0), 0), "whole lines of a panel"),
        (lambda: tma.load(0, 0, [0.5], 0), "a coordinate is 0.5"),
        (lambda: tma.load(0, 0, [2**31], 0), "a coordinate is 2147483648"),
        (lambda: tma.load(0, 0, [0], 0, multicast=True), "mask of CTA ranks"),
        (lambda: tma.load(0, 0, [0], 0, multicast=1 << 16), "mask of CTA ranks"),
        (lambda: tma.load(0, 0, [0], 0, eviction=True), "use one of tma.Eviction"),
        (lambda: tma.wait_stores(-1), "pending is -1"),
        (lambda: Mbarrier(0).arrive_at(-1), "rank is -1"),
        (lambda: Mbarrier(0).arrive(when=None), "when is None"),
        (lambda: Mbarrier(0).wait(threads.thread_index() / 2), "parity is a Float32"),
        (lambda: memory.load_shared(pointer("gmem")), "needs shared memory"),
        (lambda: memory.load_global(pointer("smem")), "needs global memory"),
        (lambda: memory.load_global(tile().address), "a global address has 64 bits"),
        (lambda: memory.store_shared(0, [cutlass.Float32(0), cutlass.Float16(0)]), "holds a Float16"),
        (lambda: memory.store_shared(0, [cutlass.Uint32(0), 0.5]), "holds 0.5"),
        (lambda: threads.shuffle(cutlass.Int64(0), 0), "holds a Int64"),
        (lambda: threads.block_index(3), "axis is 3"),
        (lambda: mma_sync.m16n8k16("f16", [0] * 4, [0] * 2, [cutlass.Int32(1)] * 4), "sums are Float32"),
        (lambda: setattr(wgmma.Accumulator(8), "values", [0.0]), "got 1 values"),
        (lambda: setattr(wgmma.Accumulator(8), "rows", [[0.0] * 2, [0.0] * 4]), r"rows of \[2, 4\] values"),
        (lambda: memory.read_tile(tile(), 0, 0, -8), "got -8 elements"),
        (lambda: memory.load_shared(0, "f32"), "'f32' is not a DSL type"),
        (lambda: assembly("add.u32 $0, $1, $2;", 1, 2), r"has \$2, but 2 operands"),
        (lambda: matrix_of(cutlass.Float8E4M3FN).store_tile(tile(), 0, 0), "holds Float8E4M3FN, but the tile"),
        (lambda: matrix_of(cutlass.Float64).store_tile(tile(dtype="f32"), 0, 0), "holds Float64, but the tile"),
        (lambda: wgmma.wait(1), "pending="),
        (lambda: wgmma.ss(wgmma.Accumulator(64), tile(), tile(), accumulate=Variable(0)), "accumulate is a Variable"),
        (lambda: emit("membar.cta", pure=True), "would be dropped"),
        (lambda: emit("prefetch", At(0, 16, [0])), "0 with coordinates"),
        (lambda: emit("prefetch", At(0, threads.thread_index())), "offset must be a constant"),
    ],
)
def test_illegal_arguments_are_named(call, message):
    with pytest.raises(DescriptorError, match=message):
        while_tracing(call, "sm_90a")


@pytest.mark.parametrize(
    ("call", "arch", "message"),
    [
        (wgmma.fence, "sm_100a", "sm_100a does not have wgmma; compile for sm_90a"),
        (lambda: tma.prefetch_map(0), "sm_80", "sm_80 does not have TMA"),
        (cluster.sync, "sm_80", "sm_80 does not have thread-block clusters"),
    ],
)
def test_an_instruction_is_refused_where_the_target_lacks_it(call, arch, message):
    with pytest.raises(ValueError, match=message):
        while_tracing(call, arch)


def test_an_operand_needs_a_width():
    with pytest.raises(TypeError, match=r"1\.5 cannot be a PTX operand"):
        while_tracing(lambda: emit("mov.f32", 1.5))
