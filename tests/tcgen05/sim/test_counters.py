"""Counts of work: against an H100's own counters, and against what a product must come to."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tcgen05 import sim
from tcgen05.cli import app
from tcgen05.runtime import Simulator
from tests.tcgen05.sim.instructions import ncu_records
from tests.tcgen05.sim.programs import our_jobs, triton_jobs
from tests.tcgen05.sim.snippets import module

RECORDS = json.loads(ncu_records.RECORDS.read_text())


@pytest.mark.parametrize("form", ncu_records.FORMS)
def test_counts_are_those_of_nsight_compute(form):
    def counts(name, repeats):
        (report,) = Simulator("sm_90a", keep_going=True).run(ncu_records.launch(form, name, repeats))
        return np.array([getattr(report.counters.total, field) for field in RECORDS["fields"]])

    idle = counts("stride 1", 0)
    for name in ncu_records.patterns(form):
        assert (counts(name, 1) - idle).tolist() == RECORDS["counts"][f"{form}, {name}"], name


@pytest.mark.parametrize(
    ("make", "shape", "tile"),
    [(our_jobs.blackwell, (384, 128, 448), (128, 64)), (our_jobs.hopper, (256, 192, 448), (256, 64))],
)
def test_a_products_flops_and_bytes(make, shape, tile):
    """Hopper's two CTAs share B by multicast, so it counts as one tile of twice the height."""
    (m, n, k), counters = shape, make().check().counters
    assert counters.total.tensor_core_flops == 2 * m * n * k
    assert counters.total.tma_bytes == 2 * (m // tile[0] * (n // tile[1]) * sum(tile) * k + m * n)
    assert counters.total.bank_conflicts == 0 < counters.total.shared_wavefronts
    (line,) = (line for line, work in counters.items() if work.tensor_core_flops)
    assert "mma" in str(line) and f"{2 * m * n * k:,}" in str(counters)


def test_mma_sync_counts_once_although_its_operands_hold_poison():
    body = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {0}, {0}, {{%r4, %r5}}, {0};".format(
        "{%r0, %r1, %r2, %r3}"
    )
    counters = sim.run(module(body), [None], grid=3, block=64).counters
    assert counters.total == sim.Work(tensor_core_instructions=6, tensor_core_flops=6 * 4096)
    assert (counters + counters).by_ptx_line == {10: sim.Work(0, 0, 0, 0, 12, 12 * 4096)}


def test_another_compilers_lines():
    counters = triton_jobs.JOBS["sm_80 fp16"]().check().counters
    assert any("tl.dot" in str(line) for line, work in counters.items() if work.tensor_core_instructions)


def test_sectors_do_not_depend_on_where_numpy_put_the_array():
    room = np.zeros(64, np.int32)
    for out in (room[:32], room[4:36]):
        assert sim.run(module("st.global.b32 [%out], 1;"), [out], grid=1, block=32).counters.total.global_sectors == 4


def test_the_command_prints_them(tmp_path):
    (tmp_path / "k.ptx").write_text(module("mad.lo.u32 %r0, %t, 128, %smem; st.shared.b32 [%r0], 1;"))
    result = CliRunner().invoke(app, ["sim", str(tmp_path / "k.ptx"), "null", "--block", "32", "--profile"])
    assert result.output.splitlines()[1:] == [
        "wavefronts  conflicts  line",
        "        32         31  PTX line 10  st.shared.b32 [%r0], 1",
        "        32         31  total",
    ]
