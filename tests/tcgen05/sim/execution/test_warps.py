"""Divergence, barriers, spinning and the ways in which they go wrong."""

import numpy as np
import pytest

from tests.tcgen05.sim.snippets import fails, run, wait

LANE = np.arange(32)
INIT = "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%smem], 1; bar.sync 0; setp.lt.u32 %p1, %t, 32;"


@pytest.mark.parametrize("seed", range(3))
def test_lanes_meet_again_after_a_loop_of_their_own_length(seed):
    body = """mov.u32 %r0, 0; mov.u32 %r1, 0; bra test;
    after: activemask.b32 %r2; shfl.sync.bfly.b32 %r0, %r0, 1, 31, %r2; st.global.b32 [%out], %r0; ret;
    more: add.u32 %r1, %r1, 1; add.u32 %r0, %r0, %r1;
    test: setp.lt.u32 %p0, %r1, %t; @%p0 bra more; bra after;"""
    np.testing.assert_array_equal(run(body, seed=seed)[:32], LANE.cumsum()[LANE ^ 1])


def test_each_side_of_a_branch_shuffles_under_its_own_mask():
    body = """setp.lt.u32 %p0, %t, 16; @%p0 bra low;
    shfl.sync.idx.b32 %r0, %t, 20, 31, 0xffff0000; bra done;
    low: redux.sync.add.u32 %r0, %t, 0xffff;
    done: st.global.b32 [%out], %r0;"""
    assert run(body)[:32].tolist() == [120] * 16 + [20] * 16


def test_lanes_pass_a_barrier_from_different_instructions():
    body = """and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; xor.b32 %r2, %mine, 132; @%p0 bra even;
    st.shared.b32 [%mine], 7; barrier.sync 0; ld.shared.b32 %r0, [%r2]; bra done;
    even: st.shared.b32 [%mine], 8; barrier.sync 0; ld.shared.b32 %r0, [%r2];
    done: st.global.b32 [%out], %r0;"""
    assert run(body, block=64)[:64].tolist() == [7, 8] * 32


@pytest.mark.parametrize("seed", range(3))
def test_lanes_take_a_lock_in_turn(seed):
    body = """retry: atom.acquire.gpu.global.cas.b32 %r0, [%base], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra retry;
    ld.global.b32 %r1, [%base+4]; add.u32 %r1, %r1, 1; st.global.b32 [%base+4], %r1;
    st.release.gpu.global.b32 [%base], 0;"""
    assert run(body, block=36, seed=seed)[1] == 36


def test_an_indexed_branch_and_a_guarded_call():
    double = """.func (.param .b32 result) double(.param .b32 x) { .reg .b32 %r0;
    ld.param.b32 %r0, [x]; add.u32 %r0, %r0, %r0; st.param.b32 [result], %r0; ret; }"""
    body = """targets: .branchtargets one, two; and.b32 %r1, %t, 1; mov.u32 %r0, 5; brx.idx %r1, targets;
    two: { .param .b32 a; .param .b32 b; st.param.b32 [a], %t; st.param.b32 [b], -1; setp.lt.u32 %p0, %t, 4;
    @%p0 call (b), double, (a); ld.param.b32 %r0, [b]; }
    one: st.global.b32 [%out], %r0;"""
    assert run(body, before=double)[:6].tolist() == [5, 2, 5, 6, 5, -1]


def test_indices_in_a_three_dimensional_launch_with_a_partial_warp():
    names = ("ctaid.z", "clusterid.y", "cluster_ctarank", "tid.z", "tid.y", "tid.x")
    digits = "".join(
        f"mov.u32 %r1, %{name}; mad.lo.u32 %r0, %r0, {size}, %r1;"
        for name, size in zip(names, (2, 3, 2, 2, 4, 5), strict=True)
    )
    body = f"mov.u32 %r0, 0; {digits} mad.wide.u32 %q0, %r0, 4, %base; red.global.add.u32 [%q0], 1;"
    assert run(body, grid=(2, 3, 2), cluster=2, block=(5, 4, 2)).tolist() == [1] * 480 + [0] * 544


def test_a_barrier_without_a_count_does_not_wait_for_warps_that_have_ended():
    body = "setp.ge.u32 %p0, %t, 40; @%p0 exit; bar.sync 0{}; st.global.b32 [%out], 1;"
    assert run(body.format(""), block=96).sum() == 40
    fails("deadlock", "barrier 0: 32 of 96 arrivals missing", body.format(", 96"), block=96)


@pytest.mark.parametrize(
    ("kind", "words", "body"),
    [
        (
            "divergence",
            "branched round it",
            "setp.lt.u32 %p0, %t, 9; @%p0 bra by; shfl.sync.idx.b32 %r0, %t, 0, 31, -1; by: st.global.b32 [%out], 1;",
        ),
        ("divergence", "branched round it", "setp.lt.u32 %p0, %t, 9; @%p0 bra by; bar.sync 0; by: st.b32 [%out], 1;"),
        ("divergence", "not in its member mask", "vote.sync.any.pred %p0, 1, 0xffff;"),
        (
            "divergence",
            "never inside another election",
            "elect.sync _|%p0, -1; @!%p0 bra by; elect.sync _|%p1, -1; by: st.global.b32 [%out], 1;",
        ),
        ("divergence", "the same operand", "and.b32 %r0, %t, 1; bar.sync %r0;"),
        ("barrier", "threads and .* at once", "and.b32 %r0, %t, 32; add.u32 %r0, %r0, 64; bar.sync 1, %r0;"),
        ("barrier", "more warps can reach barrier 1", "bar.sync 1, 32;"),
        ("barrier", "no barrier 16", "bar.sync 16;"),
        ("barrier", "not a multiple of 32", "bar.sync 1, 48;"),
        (
            "barrier",
            "overwritten",
            f"{INIT} st.shared.b32 [%smem], 0; bar.sync 0; @%p0 mbarrier.arrive.shared.b64 _, [%smem];",
        ),
        (
            "barrier",
            "invalidated",
            f"{INIT} @%p0 mbarrier.inval.shared.b64 [%smem]; "
            f"@!%p1 mbarrier.test_wait.parity.shared.b64 %p2, [%smem], 0;",
        ),
        ("deadlock", "phase 0, 1 of 1 arrivals missing", INIT + wait("%smem", 0)),
        (
            "deadlock",
            "spins on byte 0 of argument 0, which stays 0",
            "spin: ld.volatile.global.b32 %r0, [%base]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;",
        ),
        (
            "deadlock",
            "cluster barrier",
            "setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 1, 64; barrier.cluster.arrive; barrier.cluster.wait;",
        ),
        ("launch", "traps in lanes 0x00000008", "setp.eq.u32 %p0, %t, 3; @%p0 trap;"),
    ],
)
def test_faults(kind, words, body):
    fails(kind, words, body, block=64)


def test_a_failed_look_at_a_barrier_does_not_block_the_warp():
    body = f"""{INIT} mov.u32 %r0, 0;
    look: mbarrier.try_wait.parity.shared.b64 %p2, [%smem], 0; add.u32 %r0, %r0, 1;
    setp.lt.and.u32 %p2, %r0, 500, !%p2; @%p2 bra look; st.global.b32 [%out], %r0;"""
    assert run(body)[0] == 500


def test_a_wait_that_a_second_phase_can_overtake_is_found_on_every_seed():
    arrive = "@%p0 mbarrier.arrive.shared.b64 _, [%smem];"
    body = f"{INIT} {arrive} {arrive} @%p1 exit; {wait('%smem', 0)}"
    for seed in range(8):
        with pytest.raises(Exception, match=r"misses its phase|could miss the phase"):
            run(body, block=64, seed=seed)


def test_one_barrier_waited_on_with_the_rings_parity():
    """Three stages and eight steps. The second warp frees stages on one barrier, whose phase flips every step."""
    body = f"""{INIT} @%p0 mbarrier.init.shared.b64 [%smem+8], 1; bar.sync 0; mov.u32 %r0, 0; elect.sync _|%p0, -1;
    step: rem.u32 %r1, %r0, 3; mad.lo.u32 %r1, %r1, 16, %smem; @!%p1 bra consume;
    @%p0 st.shared.b32 [%r1+64], %r0; @%p0 mbarrier.arrive.shared.b64 _, [%smem];
    div.u32 %r2, %r0, {{}}; and.b32 %r2, %r2, 1; {{}} bra next;
    consume: and.b32 %r2, %r0, 1; {{}} ld.shared.b32 %r3, [%r1+64]; bar.warp.sync -1;
    @%p0 mbarrier.arrive.shared.b64 _, [%smem+8];
    next: add.u32 %r0, %r0, 1; setp.lt.u32 %p2, %r0, 8; @%p2 bra step;"""
    waits = wait("%smem+8", "%r2"), wait("%smem", "%r2")
    run(body.format(1, *waits), block=64)
    fails("race", "is overwritten|is read", body.format(3, *waits), block=64)


@pytest.mark.parametrize("seed", range(3))
def test_a_grid_barrier_that_polls_every_ctas_flag(seed):
    body = """mad.wide.u32 %q0, %cta, 4, %base; st.release.gpu.global.b32 [%q0], 1;
    again: mov.u32 %r0, 0; mov.u32 %r1, 0;
    next: mad.wide.u32 %q1, %r0, 4, %base; ld.acquire.gpu.global.b32 %r2, [%q1]; add.u32 %r1, %r1, %r2;
    add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 9; @%p0 bra next;
    setp.lt.u32 %p0, %r1, 9; @%p0 bra again; st.global.b32 [%q0+64], %r1;"""
    assert run(body, grid=9, seed=seed)[16:25].tolist() == [9] * 9


def test_waiting_for_a_cta_that_can_never_start_is_a_deadlock():
    body = """setp.eq.u32 %p0, %cta, {}; @%p0 st.release.gpu.global.b32 [%base], 1;
    spin: ld.acquire.gpu.global.b32 %r0, [%base]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;"""
    options = {"grid": 21, "target": "sm_110a", "shared_bytes": 150_000}  # 20 multiprocessors, with one CTA each
    assert run(body.format(19), **options)[0] == 1
    with pytest.raises(Exception, match="1 more clusters cannot start"):
        run(body.format(20), **options)
