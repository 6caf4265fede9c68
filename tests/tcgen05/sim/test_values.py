"""Stopping at a line or at an error, and reading the values there."""

import inspect
from dataclasses import fields

import ml_dtypes
import numpy as np
import pytest

from descriptors import Swizzle, TileLayout
from gemm.kernels import blackwell
from tcgen05 import sim
from tcgen05.runtime import Kernel, Launch, Simulator
from tests.tcgen05.sim.programs import our_jobs
from tests.tcgen05.sim.programs.jobs import integers, product
from tests.tcgen05.sim.snippets import module

A, B = integers((384, 448), ml_dtypes.bfloat16), integers((128, 448), ml_dtypes.bfloat16, seed=1)


def line_with(words):
    lines = inspect.getsource(blackwell).splitlines()
    return f"kernels/blackwell.py:{next(number for number, line in enumerate(lines, 1) if words in line)}"


def test_a_stage_and_the_sums_before_the_third_step():
    job = our_jobs.blackwell()
    state = job.launch(job.ptx, stop_at=sim.Stop(line_with("mma.ss("), cta=(0, 0, 0), hit=3)).state
    assert "tcgen05.mma" in state.site.instruction and state.cta == (0, 0, 0)
    np.testing.assert_array_equal(state.tile("operands.a", 2), A[:128, 128:192])
    np.testing.assert_array_equal(state.tile("operands.b", 2), B[:64, 128:192])
    (name,) = (name for name in state.names if name.startswith("accumulators.") and name[13:] not in ("full", "empty"))
    np.testing.assert_array_equal(state.tensor_memory(name), product(A[:128, :128], B[:64, :128].T))
    assert np.isnan(state.tensor_memory(name, 1)).all()
    # The two stages that have been released may have been filled again.
    assert state.barriers("operands.full").phase[:3].tolist() in ([1, 1, 1], [2, 1, 1], [1, 2, 1], [2, 2, 1])
    assert state.barriers("accumulators.empty")["count"].tolist() == [4, 4]


def test_registers_that_a_wgmma_has_yet_to_deliver():
    job = our_jobs.hopper()
    lines = job.ptx.splitlines()
    first, second = [number for number, line in enumerate(lines, 1) if "wgmma.mma_async" in line][:2]
    state = job.launch(job.ptx, stop_at=sim.Stop(second, cta=(0, 0, 0))).state
    a, b = integers((256, 448), np.float32), integers((192, 448), np.float32, seed=1)
    name = lines[first - 1].partition("{")[2].partition(",")[0]
    rows = a[state.warp % 4 * 16 :]
    sums = state.register(name, np.float32).reshape(8, 4)
    assert any(np.array_equal(sums, rows[down:][:8, :16] @ b[:8:2, :16].T) for down in (0, 64))


BODY = """.reg .f32 %half; .reg .s32 %less; cvt.rn.f32.u32 %half, %t; mul.f32 %half, %half, 0.5; sub.s32 %less, %t, 40;
st.shared.b32 [%mine], %t; bar.sync 0;
add.u32 %r0, %t, 1;
add.u32 %r0, %r0, 1;
st.global.b32 [%out], %r0;"""


def test_a_line_of_ptx_within_a_run_of_arithmetic():
    out = np.zeros(64, np.int32)
    state = sim.run(module(BODY), [out], grid=1, block=64, stop_at=sim.Stop(13, warp=1)).state
    assert state.register("%r0").tolist() == list(range(33, 65)) and not out[32:].any()
    assert state.register("%half")[1] == 16.5 and state.register("%less")[0] == -8
    assert state.register("%t", np.uint16).shape == (32, 2)
    assert state.shared("shared", dtype=np.int32, count=65).tolist() == [*range(64), -1]
    with pytest.raises(KeyError, match=r"'%r99' is no register: there is .*%half"):
        state.register("%r99")
    with pytest.raises(KeyError, match="no region of shared memory: there is 'shared'"):
        state.shared("tile")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "mistake", ["st.shared.b32 [%smem], %r1;", "st.global.b32 [%out+4096], 1;", "st.global.b32 [%out], %r9;"]
)
def test_an_error_has_the_values_of_its_moment(mistake, seed):
    body = f"shr.u32 %r1, %t, 5; mov.u32 %r0, 1; {mistake} mov.u32 %r0, 2; add.u32 %r0, %r0, 1; bar.sync 0;"
    with pytest.raises(sim.SimulationError) as caught:
        sim.run(module(body), [np.zeros(64, np.int32)], grid=1, block=64, seed=seed)
    state = caught.value.state
    assert state.site == caught.value.sites[0] and (state.register("%r0") == 1).all()
    assert state.at(warp=1 - state.warp).register("%mine").shape == (32,)


@pytest.mark.parametrize(
    "layout",
    [
        TileLayout(16, 128, "bf16"),
        TileLayout(64, 16, "f32", major="mn", swizzle=Swizzle.B64),
        TileLayout(8, 32, "e4m3", swizzle=Swizzle.NONE),
        TileLayout(8, 128, "e2m1", swizzle=Swizzle.B32),
    ],
    ids=str,
)
def test_a_tile_is_unswizzled(layout):
    data = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
    body = "ld.global.b32 %r0, [%out]; st.shared.b32 [%mine], %r0; bar.sync 0;\nret;"
    tile = sim.run(module(body), [data], grid=1, block=1024, stop_at=11).state.tile("shared", layout=layout)
    rows, ks = np.indices((layout.rows, layout.k))
    first_bytes = tile.copy().view(np.uint8)[:, :: tile.itemsize]
    expected = data[layout.byte_of(rows, ks)]
    np.testing.assert_array_equal(first_bytes, expected >> ks % 2 * 4 & 15 if layout.dtype == "e2m1" else expected)


@pytest.mark.parametrize(
    ("stop", "words"),
    [
        (3, "nearest line that has is 8"),
        ("kernel.py:3", "no line information"),
        ("kernel.py", "pass 'FILE:LINE'"),
        (sim.Stop(12, hit=3), "after coming there 2 times"),
        (sim.Stop(13, cta=0), r"`cta` is \(x, y, z\)"),
    ],
)
def test_a_stop_that_cannot_come(stop, words):
    with pytest.raises(sim.SimulationError, match=words):
        sim.run(module(BODY), [np.zeros(64, np.int32)], grid=1, block=64, stop_at=stop)


def test_the_executor_takes_every_option_that_a_launch_does_not_settle():
    settled = {"ptx", "args", "grid", "block", "shared_bytes", "cluster", "entry"}
    assert set(inspect.signature(sim.run).parameters) - settled <= {field.name for field in fields(Simulator)}
    short, long = (Launch(Kernel.from_ptx(module(body), block=64), [np.zeros(64, np.int32)]) for body in ("", BODY))
    reports = Simulator(stop_at=14).run(short, long, short)
    assert [report.state is not None for report in reports] == [False, True]
