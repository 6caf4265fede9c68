"""What one multiprocessor can hold. Each test has a wrong kernel and its right twin."""

import pytest

from tests.tcgen05.sim.snippets import EVERYONE, LANES, findings, run, twins

TRADE = """setp.lt.u32 %p0, %t, 128; @%p0 bra give; setmaxnreg.inc.sync.aligned.u32 {}; bra join;
give: setmaxnreg.dec.sync.aligned.u32 {}; join: bar.sync 0;"""


@pytest.mark.parametrize(
    ("threads", "counts", "right", "wrong", "kind"),
    [
        (384, (240, 24), ".maxntid 384 .minnctapersm 1", ".maxntid 384 .minnctapersm 2", "deadlock"),
        (256, (216, 40), ".reqntid 256 .minnctapersm 2", ".reqntid 256 .minnctapersm 3", "deadlock"),
        (256, (216, 40), ".maxntid 256 .minnctapersm 2", ".maxntid 512 .minnctapersm 2", "deadlock"),
        (384, (232, 40), ".maxnreg 168", ".maxnreg 160", "deadlock"),
        (384, (232, 40), ".maxnreg 168", ".maxnreg 200", "launch"),
        (256, (104, 96), ".maxnreg 104", ".maxnreg 88", "launch"),
    ],
)
def test_registers_under_the_directives(threads, counts, right, wrong, kind):
    twins(kind, "registers", TRADE.format(*counts), right, wrong, block=threads, directives="STEP")


@pytest.mark.parametrize(
    ("then", "right", "wrong", "words"),
    [
        (
            "@%p0 setmaxnreg.dec.sync.aligned.u32 40; @!%p0 setmaxnreg.dec.sync.aligned.u32 STEP;",
            "40",
            "56",
            "four",
        ),
        ("STEP setmaxnreg.dec.sync.aligned.u32 40;", "", "@%p0", "four"),
        ("setmaxnreg.inc.sync.aligned.u32 STEP;", "128", "64", "cannot lower"),
    ],
)
def test_a_warpgroup_changes_its_registers_as_one_and_in_the_stated_direction(then, right, wrong, words):
    body = f"setp.lt.u32 %p0, %t, 64; setmaxnreg.dec.sync.aligned.u32 96; bar.sync 0; {then}"
    twins("launch", words, body, right, wrong, block=128, directives=".maxnreg 168")


def test_an_instruction_must_fit_in_the_registers():
    values = ", ".join(f"%v{n}" for n in range(64))
    body = f"""{allocate(64)} .reg .b32 %v<64>; tcgen05.ld.sync.aligned.32x32b.x64.b32 {{{values}}}, [%r5];
    tcgen05.wait::ld.sync.aligned; {free(64)}"""
    twins("launch", "holds 64 registers", body, ".maxnreg 96", ".maxnreg 48", directives="STEP")


def allocate(columns, to="%r5"):
    return f"""tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%smem], {columns}; bar.sync 0;
    ld.shared.b32 {to}, [%smem]; bar.sync 0;"""


def free(columns, at="%r5"):
    return f"tcgen05.dealloc.cta_group::1.sync.aligned.b32 {at}, {columns};"


FILLS_THE_SM = {"shared_bytes": 100_000}
GRID_BARRIER = f"""{LANES} @%first red.release.gpu.add.u32 [%base], 1; mov.u32 %r1, %nctaid.x;
spin: ld.acquire.gpu.b32 %r0, [%base]; setp.lt.u32 %p0, %r0, %r1; @%p0 bra spin;"""


@pytest.mark.parametrize(("grid", "right", "wrong"), [(4, "256", "512"), (6, "128", "256")])
def test_resident_ctas_that_wait_for_each_other_must_all_get_their_columns(grid, right, wrong):
    body = allocate("STEP") + GRID_BARRIER + free("STEP")
    twins("tmem", "other CTAs that are resident", body, right, wrong, grid=grid, multiprocessors=2)
    run(body.replace("STEP", wrong), grid=2, multiprocessors=2)


@pytest.mark.parametrize(("first", "second"), [(256, 256), (256, 32), (128, 128)])
def test_resident_ctas_that_allocate_in_two_steps_can_starve_each_other(first, second):
    body = allocate(first) + allocate(second, "%r6") + free(first) + free(second, "%r6")
    (finding,) = findings(body, grid=8, multiprocessors=2)
    assert finding.kind == "tmem" and "for ever" in finding.message
    run(body, grid=8, multiprocessors=2, **FILLS_THE_SM)
    run(allocate(512) + free(512), grid=8)


def test_resident_clusters_can_each_hold_half_of_what_they_need():
    body = allocate("STEP") + EVERYONE + free("STEP")
    twins("tmem", "waits for its cluster", body, "256", "512", grid=4, cluster=2)
    run(body.replace("STEP", "512"), grid=4, cluster=2, **FILLS_THE_SM)


def test_a_second_resident_cta_does_not_get_column_0():
    body = allocate(128) + free(128, "STEP")
    twins("tmem", "holds columns 128 to 255", body, "%r5", "0", grid=3, multiprocessors=2)
    run(body.replace("STEP", "0"), grid=3, multiprocessors=2, **FILLS_THE_SM)
