"""Strictness, going on after errors, grouped findings, modules and allocations."""

import numpy as np
import pytest

from tcgen05 import sim
from tcgen05.runtime import Kernel, Launch, Simulator
from tests.tcgen05.sim.snippets import fails, module, run, wait

TWICE = "bar.arrive {0}, 64; bar.sync {0}, 64;"
RACES = """st.shared.b32 [%smem], %t;
ld.shared.b32 %r0, [%mine+512]; st.global.b32 [%out+512], %r0;
st.global.b32 [%out], 7;"""


def test_strict_makes_a_warning_an_error():
    fails("barrier", "counts twice", TWICE.format(1), strict=True)
    report = sim.run(module(TWICE.format(1)), [None], grid=1, block=32, strict=True, keep_going=True)
    assert (report.warnings, [error.kind for error in report.errors]) == ([], ["barrier"])


def test_keep_going_collects_errors_and_finishes_the_run():
    out = np.zeros(1024, np.int32)
    report = sim.run(module(RACES), [out], grid=1, block=32, keep_going=True)
    assert [error.kind for error in report.errors] == ["race", "uninitialized"]
    assert (out[:32] == 7).all() and "2 errors" in str(report)


def test_an_error_that_ends_the_run_carries_those_before_it():
    error = fails("out-of-bounds", "writes", f"{RACES} st.global.b32 [%out+4096], 0;", keep_going=True)
    assert len(error.errors) == 2


def test_warnings_are_grouped_by_source_line_with_a_count():
    body = "".join(f".loc 1 {line} 0\n{TWICE.format(name)}\n" for name, line in enumerate([5, 5, 5, 9]))
    report = sim.run(module(body, before='.file 1 "k.py"'), [None], grid=10, block=32)
    assert [(warning.sites[0].source[0].line, warning.count) for warning in report.warnings] == [(5, 30), (9, 10)]
    assert "(30 times)" in str(report)


VARIABLES = """.global .u32 calls = 10; .const .u32 step[2] = {1, 2}; .global .u32 table[2] = {5, 6};
.global .u64 pointer = generic(table)+4;"""
COUNT = """ld.const.u32 %r0, [step+4]; atom.global.add.u32 %r0, [calls], %r0; st.global.b32 [%base], %r0;
ld.global.u64 %q0, [pointer]; ld.u32 %r0, [%q0]; st.global.b32 [%base+4], %r0;"""


def test_a_module_keeps_its_variables_and_names_them():
    loaded, out = sim.Module(module(COUNT, before=VARIABLES)), np.zeros(2, np.int32)
    sim.run(loaded, [out], grid=1, block=1)
    loaded.variables["step"].view(np.uint32)[1] = 100
    sim.run(loaded, [out], grid=1, block=1)
    assert out.tolist() == [12, 6] and loaded.variables["calls"].view(np.uint32)[0] == 112
    assert run(COUNT, before=VARIABLES, block=1)[0] == 10
    assert [parameter.size for parameter in loaded.kernels["snippet"].parameters] == [8]
    assert loaded.kernels["snippet"].static_shared_bytes == 32768


def test_the_runtimes_simulator_keeps_variables_and_takes_the_options(tmp_path):
    out = np.zeros(1024, np.int32)
    launch = Launch(Kernel.from_ptx(module(COUNT, before=VARIABLES), block=1), [out])
    Simulator(timeline=tmp_path / "trace.json").run(launch, launch)
    assert out[0] == 12 and sorted(path.name for path in tmp_path.iterdir()) == ["trace.1.json", "trace.json"]
    (report,) = Simulator(keep_going=True).run(Launch(Kernel.from_ptx(module(RACES), block=32), [out]))
    assert len(report.errors) == 2


BULK = """setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%smem+512], 1; bar.sync 0;
@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+512], 128;
@%p0 cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%smem], [%base], 128, [%smem+512];"""


@pytest.mark.parametrize(
    "read",
    [
        "ld.global.b32 %r0, [%out];",
        "atom.global.add.u32 %r0, [%out], 1;",
        "cp.async.ca.shared.global [%mine], [%out], 4; cp.async.wait_all; ld.shared.b32 %r0, [%mine];",
        "cp.async.ca.shared.global [%mine], [%out], 4, 3; cp.async.wait_all; ld.shared.b32 %r0, [%mine];",
        f"{BULK} {wait('%smem+512', 0)} ld.shared.b32 %r0, [%mine];",
    ],
)
def test_fresh_device_memory_is_poison_until_it_is_written(read):
    data, written = np.zeros(256, np.uint8), np.arange(256) < 126
    options = {"out": data, "buffers": [sim.Allocation("cudaMalloc 1", data, written)]}
    fails("uninitialized", "nothing has written", f"{read} st.global.b32 [%out+128], %r0;", **options)
    run("st.global.b32 [%out], 3;", **options)
    assert written.sum() == 128
    assert run(f"{read} st.global.b32 [%out+128], %r0;", **options)[128] == 3


def test_a_report_says_which_arrays_were_read_and_written():
    out, other = np.zeros(32, np.int32), np.zeros(8)
    report = sim.run(module("st.global.b32 [%out], 1;"), [out], grid=1, block=32, buffers=[other])
    extent = (out.ctypes.data, out.ctypes.data + 128)
    assert report.written == [extent] and extent not in report.read


def test_a_cooperative_launch_has_a_workspace_and_must_fit():
    body = """mov.u32 %r0, %envreg2; mov.u32 %r1, %envreg1; mov.b64 %q0, {%r0, %r1}; red.add.u32 [%q0+4], 1;
    spin: ld.volatile.u32 %r0, [%q0+4]; setp.lt.u32 %p0, %r0, 3; @%p0 bra spin;
    mov.u32 %r0, %nsmid; st.global.b32 [%base], %r0;"""
    options = {"block": 1, "cooperative": True, "multiprocessors": 3, "shared_bytes": 150_000}
    assert run(body, grid=3, **options)[0] == 3
    fails("launch", "over 3 CTAs", body, grid=4, **options)
