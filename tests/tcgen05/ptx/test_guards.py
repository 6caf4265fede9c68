"""What the intrinsics refuse while tracing."""

import pytest

cutlass = pytest.importorskip("cutlass")

from descriptors import SharedMemoryPlan, TileLayout  # noqa: E402
from tcgen05 import SharedTile  # noqa: E402
from tcgen05.ptx import Mbarrier, SharedMemory, cluster, emit, memory, mma_sync, threads, tma, wgmma  # noqa: E402
from tests.tmem.tracing import while_tracing  # noqa: E402


def tile(rows=64, dtype="bf16"):
    return SharedTile(TileLayout(rows, 64, dtype), 1024)


def plan_with_a_barrier():
    plan = SharedMemoryPlan()
    plan.barriers("full")
    return plan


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
    ],
)
def test_illegal_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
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
