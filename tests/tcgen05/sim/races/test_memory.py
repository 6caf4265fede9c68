"""Poison, bounds, views and races in each memory."""

import numpy as np
import pytest

from tcgen05 import sim
from tests.tcgen05.sim.snippets import fails, module, run, wait

EVERYONE = "barrier.cluster.arrive; barrier.cluster.wait;"
PEER = "xor.b32 %r9, %cta, 1; mapa.shared::cluster.u32 %r9, %mine, %r9;"
BARRIER = "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%smem+4096], 1; bar.sync 0;"
EXPECT = "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], 128;"
BULK_LOAD = (
    "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%smem], [%base], 128, [%smem+4096];"
)
OWN_HALF = "mad.wide.u32 %out, %cta, 128, %out;"


@pytest.mark.parametrize(
    "body",
    [
        "ld.shared.b32 %r1, [%mine]; setp.gt.u32 %p0, %t, 99; selp.b32 %r0, %r1, 5, %p0;",
        "st.shared.b8 [%mine], 5; ld.shared.b32 %r1, [%mine]; and.b32 %r0, %r1, 255;",
        "setp.eq.u32 %p0, %t, 3; @%p0 mov.b32 %r1, 5; shfl.sync.idx.b32 %r0, %r1, 3, 31, -1;",
        "mov.b32 %r1, {5, %h0}; st.shared.b32 [%mine], %r1; ld.shared.u16 %r0, [%mine];",
    ],
)
def test_poison_that_is_thrown_away_is_harmless(body):
    assert (run(f"{body} st.global.b32 [%out], %r0;")[:32] == 5).all()


@pytest.mark.parametrize(
    ("words", "body"),
    [
        (
            "reads shared memory that nothing",
            "ld.shared.f32 %r0, [%mine]; mul.f32 %r0, %r0, 0.0; st.global.b32 [%out], %r0;",
        ),
        (
            r"nothing has written\n.*\[%mine\]",
            "ld.shared.b32 %r0, [%mine]; st.shared.b32 [%mine+512], %r0; ld.shared.b32 %r1, [%mine+512]; "
            "st.global.b32 [%out], %r1;",
        ),
        ("the register %r1", "add.u32 %r0, %r1, 1; st.global.b32 [%out], %r0;"),
        ("an address", "ld.shared.b32 %r0, [%mine]; ld.shared.b32 %r0, [%r0];"),
        ("the guard", "ld.shared.b32 %r0, [%mine]; setp.eq.u32 %p0, %r0, 0; @%p0 exit;"),
        ("reads local memory", ".local .b32 spill; ld.local.b32 %r0, [spill]; st.global.b32 [%out], %r0;"),
        ("an atomic", "red.shared.add.u32 [%smem], 1;"),
        (
            "copied to global",
            "elect.sync _|%p0, -1; @%p0 cp.async.bulk.global.shared::cta.bulk_group [%base], [%smem], 16;",
        ),
    ],
)
def test_poison_that_matters_is_an_error(words, body):
    fails("uninitialized", words, body)


@pytest.mark.parametrize(
    ("words", "body"),
    [
        ("writes bytes 4096 to 4099 of argument 0, which has 4096", "st.global.b32 [%out+3972], 0;"),
        ("reads bytes -4 to -1", "ld.global.b32 %r0, [%out+-4];"),
        ("may be null", "mov.u64 %q0, 0; ld.b32 %r0, [%q0+8];"),
        ("misaligned", "ld.global.v2.b32 {%r0, %r1}, [%out];"),
        ("misaligned", "st.shared.b32 [%mine+2], 0;"),
        ("check shared_bytes", "st.shared.b32 [%mine+32644], 0;"),
        ("check shared_bytes", "st.shared.b32 [%mine+-4], 0;"),
        ("local bytes", ".local .b32 spill; st.local.b32 [spill+64], 0;"),
        ("multiples of 16", "cp.async.bulk.global.shared::cta.bulk_group [%base], [%smem], 24;"),
    ],
)
def test_bad_addresses(words, body):
    fails("out-of-bounds", words, body)


def test_a_read_only_array_cannot_be_written():
    out = np.zeros(32, np.int32)
    out.flags.writeable = False
    fails("out-of-bounds", "read-only", "st.global.b32 [%out], 1;", out=out)


def test_a_view_is_a_pointer_to_its_first_element():
    whole = np.zeros(64, np.int32)
    run("mul.wide.s32 %q0, %t, -8; add.u64 %q0, %q0, %base; st.global.b32 [%q0], %t;", out=whole[::-2])
    np.testing.assert_array_equal(whole[::-2], np.arange(32))


def test_pointers_inside_an_array_reach_the_buffers_that_are_declared():
    targets = [np.zeros(1, np.int32) for _ in range(32)]
    table = np.array([target.ctypes.data for target in targets], np.uint64)
    body = "mad.wide.u32 %q0, %t, 8, %base; ld.global.u64 %q0, [%q0]; st.b32 [%q0], %t;"
    run(body, out=table, buffers=targets)
    assert np.concatenate(targets).tolist() == list(range(32))
    fails("out-of-bounds", "writes", body, out=table)


def test_offsets_beyond_four_gibibytes():
    huge = np.zeros((1 << 32) + 128, np.uint8)  # the pages that are never touched take no memory
    run("add.u64 %out, %out, 0x100000000; st.global.b32 [%out], %t;", out=huge)
    np.testing.assert_array_equal(huge[-128:].view(np.int32), np.arange(32))


def test_a_cp_async_fills_what_it_does_not_read_with_zeros():
    body = """mad.lo.u32 %r0, %t, 16, %smem; min.u32 %r1, %t, 16; cp.async.cg.shared.global [%r0], [%base+512], 16, %r1;
    cp.async.wait_all; ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%r0];
    mad.wide.u32 %q0, %t, 16, %base; st.global.v4.b32 [%q0], {%r0, %r1, %r2, %r3};"""
    out = run(body, out=np.full((33, 16), 9, np.uint8))
    np.testing.assert_array_equal(out[:32], 9 * np.tri(32, 16, -1))


def test_warps_may_share_a_word_byte_by_byte_and_store_the_same_value():
    body = """shr.u32 %r0, %t, 5; add.u32 %r1, %r0, %smem; st.shared.b8 [%r1], %r0; st.shared.b32 [%smem+4], 7;
    bar.sync 0; ld.shared.b64 %q0, [%smem]; st.global.b64 [%base], %q0;"""
    assert run(body, block=128)[:2].tolist() == [0x03020100, 7]


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (
            "st.shared.b32 [%mine], 0; bar.sync 0; st.shared.b32 [%mine], 0; xor.b32 %r0, %mine, 128; "
            "ld.shared.b32 %r0, [%r0];",
            {"block": 64},
        ),
        ("st.shared.b32 [%smem], %t;", {}),
        ("st.global.b32 [%out], %cta;", {"grid": 2}),
        ("setp.eq.u32 %p0, %cta, 5; @%p0 st.global.b8 [%base+3], 0; @!%p0 ld.global.b32 %r0, [%base];", {"grid": 6}),
        ("setp.eq.u32 %p0, %cta, 0; @%p0 st.global.b32 [%out], 1; @!%p0 red.global.add.u32 [%out], 1;", {"grid": 2}),
        (f"{BARRIER} {EXPECT} {BULK_LOAD} ld.shared.b32 %r0, [%mine];", {}),
        (f"{BARRIER} {EXPECT} {BULK_LOAD}", {}),
        (
            "cp.async.ca.shared.global [%mine], [%out], 4; cp.async.commit_group; cp.async.wait_group 1; "
            "ld.shared.b32 %r0, [%mine];",
            {},
        ),
    ],
)
def test_races_are_found_although_the_numbers_may_be_right(body, options):
    fails("race", "nothing to order that|same address|may still be writing", body, **options)


def message_passing(release, acquire):
    """CTA 1 hands a value to CTA 0."""
    return f"""setp.eq.u32 %p0, %cta, 0; @%p0 bra receive; st.global.b32 [%out+128], 42; {release} [%base+512], 1; ret;
    receive: {acquire[0]} %r0, [%base+512]; setp.eq.u32 %p0, %r0, 0; @%p0 bra receive; {acquire[1]}
    ld.global.b32 %r0, [%out+128]; st.global.b32 [%out], %r0;"""


RELEASES = [
    "st.release.gpu.b32",
    "red.release.gpu.add.u32",
    "membar.gl; st.volatile.b32",
    "fence.acq_rel.gpu; red.add.u32",
]
ACQUIRES = [("ld.acquire.gpu.b32", ""), ("ld.relaxed.gpu.b32", "fence.acquire.gpu;")]


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("acquire", ACQUIRES)
def test_a_flag_orders_two_ctas(release, acquire):
    for seed in range(3):
        assert run(message_passing(release, acquire), grid=2, seed=seed)[0] == 42


@pytest.mark.parametrize(
    ("release", "acquire"),
    [
        ("st.relaxed.gpu.b32", ACQUIRES[0]),
        ("st.release.cta.b32", ACQUIRES[0]),
        ("membar.cta; st.volatile.b32", ACQUIRES[0]),
        (RELEASES[0], ("ld.volatile.b32", "")),
        (RELEASES[0], ("ld.volatile.b32", "fence.acq_rel.cta;")),
    ],
)
def test_a_flag_that_lacks_a_half_does_not(release, acquire):
    fails("race", "byte 128 of argument 0|only relaxed", message_passing(release, acquire), grid=2)


@pytest.mark.parametrize(
    "send",
    [
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r9], %r0, [%r8+4096];",
        "red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%r9], %r0, [%r8+4096];",
        """st.shared.b32 [%mine+512], %r0; fence.proxy.async; bar.warp.sync -1;
        @%p0 cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes
            [%r8], [%smem+512], 128, [%r8+4096];""",
    ],
)
def test_asynchronous_writes_to_another_cta(send):
    body = f"""{BARRIER} st.shared.b32 [%mine], 0; fence.proxy.async; {EXPECT} {EVERYONE} {PEER} and.b32 %r8, %r9, ~127;
    mad.lo.u32 %r0, %cta, 32, %t; {send} {wait("%smem+4096", 0, ".acquire.cluster")}
    ld.shared.b32 %r0, [%mine]; {OWN_HALF} st.global.b32 [%out], %r0; {EVERYONE}"""
    np.testing.assert_array_equal(run(body, grid=2, cluster=2)[:64], np.arange(64) ^ 32)


def test_another_ctas_memory_may_be_used_only_while_it_surely_runs():
    body = f"""st.shared.b32 [%mine], %cta; {{}} {PEER} ld.shared::cluster.b32 %r0, [%r9];
    {{}} {OWN_HALF} st.global.b32 [%out], %r0;"""
    pair = {"grid": 2, "cluster": 2}
    assert run(body.format(EVERYONE, EVERYONE), **pair)[[0, 32]].tolist() == [1, 0]
    fails("cluster", "known to have started", body.format("", EVERYONE), **pair)
    fails("cluster", "cluster barrier before exit", body.format(EVERYONE, ""), **pair)


def test_st_async_needs_a_cluster():
    fails(
        "cluster",
        "without a cluster",
        f"{BARRIER} st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%mine], 0, [%smem+4096];",
    )


def test_a_bulk_store_by_every_lane_is_done_once_with_a_warning():
    body = """st.shared.b32 [%mine], %t; fence.proxy.async; bar.warp.sync -1;
    cp.async.bulk.global.shared::cta.bulk_group [%base], [%smem], 128;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    out = np.zeros(32, np.int32)
    (warning,) = sim.run(module(body), [out], grid=1, block=32).warnings
    assert "32 lanes each issue the same bulk copy" in warning.message
    np.testing.assert_array_equal(out, np.arange(32))


def test_ending_under_a_bulk_store_is_a_warning():
    body = """st.shared.b32 [%mine], %t; fence.proxy.async; bar.warp.sync -1; elect.sync _|%p0, -1;
    @%p0 cp.async.bulk.global.shared::cta.bulk_group [%base], [%smem], 128; cp.async.bulk.commit_group;"""
    (warning,) = sim.run(module(body), [np.zeros(32, np.int32)], grid=1, block=32).warnings
    assert "ends while a bulk store" in warning.message
