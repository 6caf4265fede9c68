"""A report leads with the cause, whichever symptom the schedule meets first."""

import pytest

from descriptors import SharedMemoryPlan
from tcgen05 import sim
from tests.tcgen05.sim.programs import our_jobs
from tests.tcgen05.sim.programs.edits import edit
from tests.tcgen05.sim.races.test_tensor_cores import finished, in_the_pipe, mma
from tests.tcgen05.sim.snippets import LANES, SYNC, findings, module, wait

SEEDS = range(12)


def leads_with(kind, words, wrong, right, **options):
    for seed in SEEDS:
        assert findings(right, seed=seed, **options) == []
        error = findings(wrong, seed=seed, **options)[0]
        assert error.kind in kind.split() and words in error.message.partition(". So ")[0], f"seed {seed}: {error}"


@pytest.mark.parametrize(("block", "group"), [(128, 64), (256, 128), (192, 64)])
@pytest.mark.parametrize("fill", ["", "st.shared.b32 [%mine], 0; bar.sync 0;"])
def test_groups_that_share_a_barrier_number(block, group, fill):
    body = f"""{fill} st.shared.b32 [%mine], %t; div.u32 %r0, %t, {group}; mad.lo.u32 %r0, %r0, STEP, 1;
    bar.sync %r0, {group}; xor.b32 %r0, %mine, 128; ld.shared.b32 %r0, [%r0]; st.global.b32 [%out], %r0;"""
    leads_with("barrier", "barrier 1", body.replace("STEP", "0"), body.replace("STEP", "1"), block=block)


def test_a_barrier_that_counts_more_threads_than_there_are():
    leads_with("deadlock", "barrier 1 counts 96 threads", "bar.sync 1, 96;", "bar.sync 1, 64;", block=64)


def test_a_count_that_one_warp_fills_by_itself():
    body = f"""{LANES} @%first mbarrier.init.shared.b64 [%smem+512], STEP; bar.sync 0; st.shared.b32 [%mine], %t;
    mbarrier.arrive.shared.b64 _, [%smem+512]; {wait("%smem+512", 0)} xor.b32 %r0, %mine, 128;
    ld.shared.b32 %r0, [%r0]; st.global.b32 [%out], %r0;"""
    leads_with("race", "check the count", body.replace("STEP", "32"), body.replace("STEP", "64"), block=64)


def test_a_wait_for_the_warps_own_commit_is_not_taken_for_a_producers_first():
    body = in_the_pipe(f"{mma()} {finished()} st.shared.b32 [%smem], 1;")
    leads_with("race", "check the parity", body.replace("16384], 0;", "16384], 1;"), body, block=128)


def ring(full=2, empty=1, producer="%r3", consumer="%r2", laps=3):
    """Two warps fill one stage, and the third reads it. %r2 is the lap's parity, and %r3 the other."""
    return f"""{LANES} @%first mbarrier.init.shared.b64 [%smem+512], {full};
    @%first mbarrier.init.shared.b64 [%smem+520], {empty}; bar.sync 0; setp.lt.u32 %p0, %t, 64; mov.u32 %r0, 0;
    lap: and.b32 %r2, %r0, 1; xor.b32 %r3, %r2, 1; @!%p0 bra consume;
    {producer and wait("%smem+520", producer)} st.shared.b32 [%mine], %r0; {SYNC}
    @%lead mbarrier.arrive.shared.b64 _, [%smem+512]; bra next;
    consume: {consumer and wait("%smem+512", consumer)} ld.shared.b32 %r4, [%mine+-128];
    ld.shared.b32 %r5, [%mine+-256];
    add.u32 %r4, %r4, %r5; st.global.b32 [%out], %r4; {SYNC} @%lead mbarrier.arrive.shared.b64 _, [%smem+520];
    next: add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, {laps}; @%p1 bra lap;"""


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"consumer": "1", "laps": 1}, "check the parity"),
        ({"consumer": "%r3"}, "check the parity"),
        ({"consumer": "0"}, "check the parity"),
        ({"producer": "1"}, "check the parity"),
        ({"producer": "%r2"}, "check the parity"),
        ({"full": 1, "laps": 1}, "check the count"),
        ({"full": 1}, "check the count"),
        ({"full": 3}, "check the count"),
        ({"empty": 32}, "check the count"),
    ],
    ids=str,
)
def test_a_wrong_parity_or_count(mistake, words):
    leads_with("race deadlock", words, ring(**mistake), ring(), block=96)


@pytest.mark.parametrize("side", ["producer", "consumer"])
def test_a_missing_wait_is_blamed_on_neither(side):
    leads_with("race", "with nothing to order that", ring(**{side: ""}), ring(), block=96)


def test_keep_going_finds_the_cause_too():
    found = findings(ring(consumer="0"), block=96, keep_going=True)
    assert any("passes at once" in finding.message for finding in found)


def test_a_report_uses_the_names_of_the_plan_in_the_ptx():
    job = our_jobs.blackwell()
    with pytest.raises(sim.SimulationError, match=r"^deadlock: the mbarrier operands\.full\[\d\] .* expects 32768"):
        job.launch(edit(r"(expect_tx[^;]*\], )[^;]*", r"\g<1>32768")(job.ptx))


def test_or_of_the_plan_that_is_passed():
    plan = SharedMemoryPlan()
    plan.raw("sums", 64, count=4)
    body = "shr.u32 %r1, %t, 5; mov.u32 %r0, dynamic; st.shared.b32 [%r0+128], %r1;"
    ptx = module(body, before=".extern .shared .align 16 .b8 dynamic[];")
    with pytest.raises(sim.SimulationError, match=r"^race: sums\[2\] in shared memory"):
        sim.run(ptx, [None], grid=1, block=64, shared_bytes=plan.nbytes, plan=plan)
