"""The lanes of a warp are separate threads. Each test has a kernel that lacks one step, and its twin that has it."""

import numpy as np
import pytest

from tests.tcgen05.sim.snippets import LANES, SYNC, fails, run, twins, wait

OTHERS = "xor.b32 %r0, %t, 31; mad.lo.u32 %r0, %r0, 4, %smem;"
INIT = "@%first mbarrier.init.shared.b64 [%smem+4096], {}; fence.proxy.async; bar.sync 0;"
ARRIVE = "mbarrier.arrive.shared.b64 _, [%smem+4096];"
WAIT = wait("%smem+4096", 0)
STORE_TILE = """@%first cp.async.bulk.global.shared::cta.bulk_group [%base], [%smem], 128;
cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
ROW = "and.b32 %r1, %t, 7; mad.lo.u32 %r1, %r1, 16, %smem;"

EXCHANGES = {
    "read after write": f"st.shared.b32 [%mine], %t; STEP {OTHERS} ld.shared.b32 %r1, [%r0];",
    "write after read": f"""st.shared.b32 [%mine], %t; {SYNC} {OTHERS} ld.shared.b32 %r1, [%r0];
        STEP st.shared.b32 [%mine], 0;""",
    "write after write": f"st.shared.b32 [%mine], %t; STEP {OTHERS} st.shared.b32 [%r0], %t;",
    "one lane's value": "@%first st.shared.b32 [%smem], 7; STEP ld.shared.b32 %r1, [%smem];",
    "a wider load": "st.shared.b32 [%mine], %t; STEP and.b32 %r0, %mine, ~7; ld.shared.b64 %q0, [%r0];",
    "global memory": "st.global.b32 [%out], %t; STEP ld.global.b32 %r1, [%out+4];",
    "an atomic, then a load": f"""st.global.b32 [%out], 0; {SYNC} red.global.add.u32 [%base], 1;
        STEP ld.global.b32 %r1, [%base];""",
    "a shuffle is no barrier": """st.shared.b32 [%mine], %t; shfl.sync.idx.b32 %r1, %t, 0, 31, -1;
        STEP ld.shared.b32 %r1, [%smem];""",
    "an earlier reader": f"""st.shared.b32 [%mine], %t; {SYNC} @!%first ld.shared.b32 %r1, [%smem];
        @%first ld.shared.b32 %r1, [%smem]; STEP @%first st.shared.b32 [%smem], 9;""",
    "cp.async": f"""cp.async.ca.shared.global [%mine], [%out], 4; cp.async.wait_all;
        STEP {OTHERS} ld.shared.b32 %r1, [%r0];""",
    "ldmatrix": f"st.shared.b32 [%mine], %t; STEP {ROW} ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r2}}, [%r1];",
    "stmatrix": f"{ROW} stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r1], {{%t}}; STEP ld.shared.b32 %r2, [%r1];",
    "one lane copies the tile": f"st.shared.b32 [%mine], %t; fence.proxy.async; STEP {STORE_TILE}",
    "one lane waits for the copy": f"""st.shared.b32 [%mine], %t; fence.proxy.async;
        {SYNC} {STORE_TILE} STEP st.shared.b32 [%mine], 0;""",
    "one lane initialises a barrier": f"@%first mbarrier.init.shared.b64 [%smem+4096], 32; STEP {ARRIVE}",
    "a barrier of each half": f"""st.shared.b32 [%mine], %t; setp.lt.u32 %p0, %t, 16;
    selp.b32 %r1, 0xffff, 0xffff0000, %p0;
        bar.warp.sync %r1; xor.b32 %r0, %mine, 4; ld.shared.b32 %r1, [%r0]; STEP {OTHERS} ld.shared.b32 %r1, [%r0];""",
}

# The first warp, and then what the second does.
HANDOVERS = {
    "one lane arrives for all": (
        1,
        f"st.shared.b32 [%mine], %t; STEP @%lead {ARRIVE}",
        f"{WAIT} ld.shared.b32 %r1, [%mine+-128];",
    ),
    "the others have ended": (
        1,
        f"st.shared.b32 [%mine], %t; STEP @!%lead exit; {ARRIVE}",
        f"{WAIT} ld.shared.b32 %r1, [%mine+-128];",
    ),
    "one lane frees what all read": (
        1,
        f"ld.global.b32 %r1, [%out]; STEP @%lead {ARRIVE}",
        f"{WAIT} st.global.b32 [%out+-128], 1;",
    ),
    "one lane waits for all": (
        32,
        f"st.shared.b32 [%mine], %t; {ARRIVE}",
        f"@!%lead bra on; {WAIT} on: STEP ld.shared.b32 %r1, [%mine+-128];",
    ),
    "one lane raises a flag": (
        1,
        "st.global.b32 [%out], %t; fence.acq_rel.gpu; STEP @%lead st.release.gpu.b32 [%base+512], 1;",
        """spin: ld.acquire.gpu.b32 %r1, [%base+512]; setp.eq.u32 %p0, %r1, 0; @%p0 bra spin;
        ld.global.b32 %r1, [%out+-128];""",
    ),
}


@pytest.mark.parametrize("name", EXCHANGES)
def test_lanes_exchange_only_across_a_warp_barrier(name):
    twins("race", r"lane \d+ .*bar\.warp\.sync", LANES + EXCHANGES[name], SYNC)


@pytest.mark.parametrize("name", HANDOVERS)
def test_an_arrival_or_a_wait_counts_for_its_own_lanes(name):
    count, first, second = HANDOVERS[name]
    body = f"{LANES} {INIT.format(count)} setp.ge.u32 %p1, %t, 32; @%p1 bra second; {first} exit; second: {second}"
    twins("race", "only some lanes arrive or wait", body, SYNC, block=64)


def test_one_lanes_proxy_fence_covers_the_others_only_after_a_barrier():
    body = f"{LANES} st.shared.b32 [%mine], %t; STEP @%first fence.proxy.async; {SYNC} {STORE_TILE}"
    twins("proxy-fence", "fence in every lane", body, SYNC)


@pytest.mark.parametrize(
    "body",
    [
        "st.shared.b32 [%mine], %t; ld.shared.b16 %h0, [%mine+2]; st.shared.b8 [%mine+1], %h0;",
        "st.shared.b32 [%smem], 7; ld.shared.b32 %r1, [%smem];",
        f"st.volatile.shared.b32 [%mine], %t; {OTHERS} ld.volatile.shared.b32 %r1, [%r0];",
        "cp.async.ca.shared.global [%mine], [%out], 4; cp.async.wait_all; ld.shared.b32 %r1, [%mine];",
        f"""{INIT.format(32)} st.shared.b32 [%mine], %t; setp.lt.u32 %p0, %t, 9; @%p0 {ARRIVE} @!%p0 {ARRIVE}
        {WAIT} {OTHERS} ld.shared.b32 %r1, [%r0];""",
        """mad.lo.u32 %r0, %t, 16, %smem; st.shared.v4.b32 [%r0], {%t, %t, %t, %t}; fence.proxy.async;
        mad.wide.u32 %q0, %t, 16, %base; cp.async.bulk.global.shared::cta.bulk_group [%q0], [%r0], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; st.shared.b32 [%r0], 0;""",
    ],
    ids=["own bytes", "one value", "volatile", "own copy", "arrivals in two groups", "own row by TMA"],
)
def test_what_needs_no_warp_barrier(body):
    run(LANES + body)


def test_a_read_that_comes_before_another_lanes_write_is_named_as_the_race():
    body = f"{LANES} {OTHERS} ld.shared.b32 %r1, [%r0]; st.shared.b32 [%mine], %t; st.global.b32 [%out], %r1;"
    fails("race", "no warp barrier", body)


IN_PLACE = """and.b32 %r0, %t, {spare}; mad.wide.u32 %q0, %r0, 4, %base; setp.lt.u32 %p0, %t, {storing};
ld.global.b32 %r1, [%q0]; add.u32 %r1, %r1, 1; cvt.u64.u32 %q2, %r0; shl.b64 %q3, %q2, 2;
add.u64 %q1, %q3, %base; @%p0 st.global.b32 [%q1], %r1;
{more}"""


@pytest.mark.parametrize("elements", [16, 64])
def test_spare_threads_may_load_what_others_update_in_place(elements):
    for seed in range(4):
        out = run(IN_PLACE.format(spare=elements - 1, storing=elements, more=""), block=128, seed=seed)
        np.testing.assert_array_equal(out[:128], np.arange(128) < elements)


@pytest.mark.parametrize(("storing", "more"), [(128, ""), (64, "st.global.b32 [%out+512], %r1;")])
def test_but_not_if_they_use_the_value(storing, more):
    fails("race", "argument 0", IN_PLACE.format(spare=63, storing=storing, more=more), block=128)


def test_nor_if_the_store_goes_elsewhere():
    shifted = IN_PLACE.replace("[%q1]", "[%q1+128]").format(spare=63, storing=64, more="")
    fails("race", "argument 0", shifted, block=128)


@pytest.mark.parametrize("mask", ["0xff", "%r2"])
def test_a_warp_barrier_says_nothing_of_lanes_outside_its_mask_even_once_they_have_ended(mask):
    body = f"""st.shared.b32 [%mine], %t; setp.ge.u32 %p0, %t, 8; @%p0 exit; mov.u32 %r2, 0xff;
    bar.warp.sync {mask}; ld.shared.b32 %r1, [%smem+STEP];"""
    twins("race", "lane 8 of the same warp", body, "28", "32")
