"""What the tensor cores keep in order, and what they do not. Each test has a wrong kernel and its right twin."""

import pytest

from tests.tcgen05.sim.snippets import EVERYONE, LANES, findings, twins, wait

ZEROS = """mad.lo.u32 %r0, %t, 16, %smem; mov.u32 %r1, 0; fill: st.shared.v4.b32 [%r0], {0, 0, 0, 0};
add.u32 %r0, %r0, 2048; add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 6; @%p0 bra fill; fence.proxy.async; bar.sync 0;
shr.u32 %r0, %smem, 4; and.b32 %r0, %r0, 0x3fff; cvt.u64.u32 %q0, %r0;"""

HOPPER = {"block": 128, "target": "sm_90a"}
FENCE, WAIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
START = f"{ZEROS} or.b64 %q0, %q0, 0x1000080000;" + "".join(f"mov.b32 %r{n}, 0;" for n in range(10, 30)) + FENCE


def registers(first, count=4):
    return "{" + ", ".join(f"%r{first + n}" for n in range(count)) + "}"


def wgmma(d=10, a=None, n=8):
    operand, options = (registers(a), "0") if a else ("%q0", "0, 0")
    opcode = f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16"
    return f"{opcode} {registers(d, n // 2)}, {operand}, %q0, 1, 1, 1, {options};"


@pytest.mark.parametrize(
    ("first", "use", "words"),
    [
        (wgmma(), "add.f32 %r9, %r10, %r10;", "accumulator is read"),
        (wgmma(), "mov.b32 %r9, %r10; STEP st.global.b32 [%out], %r9;", "accumulator is read"),
        (wgmma(), "mov.b32 %r10, 0;", "accumulator is written"),
        (wgmma(), "ld.global.b32 %r11, [%out];", "accumulator is written"),
        (wgmma(a=20), "add.u32 %r20, %t, 1;", "A is written"),
        (wgmma(a=20), "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r23}, [%smem];", "A is written"),
        (wgmma(a=20), "st.global.b32 [%out], %r21;", "A is read"),
        (wgmma(), FENCE + wgmma(d=14, a=10), "takes as A an accumulator"),
    ],
)
def test_no_register_of_a_wgmma_in_flight_is_touched(first, use, words):
    twins("race", words, f"{START} {first} {use if 'STEP' in use else f'STEP {use}'} {WAIT}", WAIT, **HOPPER)


@pytest.mark.parametrize(
    ("before", "then"),
    [
        (f"{wgmma()} {WAIT} add.f32 %r10, %r10, %r10;", wgmma()),
        (f"{wgmma()} {WAIT} mov.b32 %r10, 0;", wgmma()),
        (f"{wgmma()} {WAIT} mov.b32 %r10, %r29;", wgmma()),
        (f"{wgmma()} {WAIT} st.global.b32 [%out], %r10;", wgmma()),
        (f"{wgmma()} {WAIT}", wgmma(d=14, a=10)),
        (wgmma(), wgmma(n=16)),
        ("mov.b32 %r10, 0;", wgmma()),
        ("ld.shared.b32 %r20, [%smem];", wgmma(a=20)),
        ("mov.b32 %r20, %tid.x;", wgmma(a=20)),
        ("add.u32 %r9, %t, 0; mov.b32 %r20, %r9;", wgmma(a=20)),
    ],
    ids=[
        "scaled",
        "cleared",
        "replaced",
        "read",
        "used as A",
        "another shape",
        "fenced too early",
        "A loaded",
        "A special",
        "A moved",
    ],
)
def test_every_wgmma_fence_that_the_isa_asks_for(before, then):
    twins("race", r"wgmma\.fence between", f"{START} {before} STEP {then} {WAIT}", FENCE, **HOPPER)


def test_a_chain_of_wgmmas_needs_one_fence():
    chain = f"{wgmma(a=20)} {wgmma(d=14, a=20)} {WAIT} {wgmma(a=24)} mov.b32 %r2, %r29; {wgmma(d=14)} {WAIT}"
    assert findings(f"{START} {chain} add.f32 %r9, %r10, %r14;", **HOPPER) == []


def in_the_pipe(body):
    """One thread runs `body`, with %r5 at 128 written columns. %q0 and %q1 describe two tiles."""
    clear = "".join(
        f"tcgen05.st.sync.aligned.32x32b.x16.b32 [%r6+{n}], {{{'%r7, ' * 15}%r7}};" for n in range(0, 128, 16)
    )
    return f"""{LANES} setp.lt.u32 %p1, %t, 32; @%first mbarrier.init.shared.b64 [%smem+16384], 1;
    @%first mbarrier.init.shared.b64 [%smem+16392], 1;
    @%p1 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%smem+16400], 128; {ZEROS}
    or.b64 %q0, %q0, 0x401000080000; add.u64 %q1, %q0, 256; ld.shared.b32 %r5, [%smem+16400];
    and.b32 %r6, %t, 96; mad.lo.u32 %r6, %r6, 65536, %r5; mov.b32 %r7, 0; {clear} tcgen05.wait::st.sync.aligned;
    {MEET} @!%first bra done; {body} {finished(16392)} done: {MEET}
    @%p1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r5, 128;"""


MEET = "tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;"


def finished(offset=16384):
    commit = f"tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%smem+{offset}];"
    return f"{commit} {wait(f'%smem+{offset}', 0)} tcgen05.fence::after_thread_sync;"


def mma(d=0, a="%q0", n=16, how="", b="%q0"):
    form = ".ws" if "::b" in how else ""
    return f"tcgen05.mma{form}.cta_group::1.kind::f16{how} [%r5+{d}], {a}, {b}, {8 << 24 | n >> 3 << 17 | 16}, 1;"


def copy(shape="128x256b"):
    return f"tcgen05.cp.cta_group::1.{shape} [%r5+64], %q0;"


FROM_TMEM, SHIFT = mma(a="[%r5+64]"), "tcgen05.shift.cta_group::1.down [%r5+64];"
UNORDERED = {
    "a copy over an MMA's A": (FROM_TMEM, copy()),
    "two copies": (copy(), copy()),
    "a shift after a copy": (copy(), SHIFT),
    "a whole copy after a shift": (SHIFT, copy()),
    "two shifts": (SHIFT, SHIFT),
    "another shape": (mma(), mma(n=32)),
    "an overlapping accumulator": (mma(), mma(d=8)),
    "a result used as A": (mma(d=64), FROM_TMEM),
    "a result over an earlier A": (FROM_TMEM, mma(d=64)),
}


@pytest.mark.parametrize("name", UNORDERED)
def test_the_tensor_pipe_orders_no_other_pair(name):
    twins("tmem", "does not keep .* in order", in_the_pipe(" STEP ".join(UNORDERED[name])), finished(), block=128)


@pytest.mark.parametrize(
    "pair", [mma() + mma(a="%q1"), copy() + FROM_TMEM, SHIFT + FROM_TMEM, SHIFT + copy("4x256b"), FROM_TMEM + SHIFT]
)
def test_the_five_pairs_that_it_does(pair):
    assert findings(in_the_pipe(pair), block=128) == []


def test_the_order_passes_through_an_mma():
    twins("tmem", "does not keep .* in order", in_the_pipe(f"{copy()} STEP {SHIFT}"), FROM_TMEM, block=128)


def collect(action, a="%q0"):
    return mma(a=a, how=f".collector::a::{action}")


def weights(buffer, action, b="%q0"):
    return mma(n=64, how=f".collector::b{buffer}::{action}", b=b)


@pytest.mark.parametrize(
    ("body", "right", "wrong", "words"),
    [
        (f"STEP {collect('use')}", collect("fill"), "", "empty"),
        (f"{collect('fill')} STEP {collect('lastuse')}", collect("use"), collect("lastuse"), "empty"),
        (f"{collect('fill')} STEP {collect('use')}", collect("use"), mma(), "empty"),
        (f"{collect('fill')} STEP", collect("use"), collect("use", "%q1"), "another operand"),
        (f"{weights(1, 'fill')} {weights(2, 'fill', '%q1')} STEP", weights(1, "use"), weights(2, "use"), "another"),
        (f"{weights(1, 'fill')} STEP", weights(1, "lastuse"), weights(3, "lastuse"), "empty"),
        (
            f"{collect('fill')} {finished()} st.shared.b32 [%smem], 1; fence.proxy.async; STEP",
            collect("fill"),
            collect("use"),
            "changed after",
        ),
    ],
)
def test_a_collector_needs_its_fill_of_the_same_operand(body, right, wrong, words):
    twins("descriptor", words, in_the_pipe(body), right, wrong, block=128)


RELINQUISH = "tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned;"
PAIRED = f"""setp.eq.u32 %p0, %cta, 0; mov.u32 %r1, 64; {EVERYONE} {{}}
tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%smem], %r1; {{}} ld.shared.b32 %r5, [%smem]; {EVERYONE}
{{}} tcgen05.dealloc.cta_group::2.sync.aligned.b32 %r5, %r1;"""


@pytest.mark.parametrize(
    ("place", "right", "wrong", "kind", "words"),
    [
        (1, RELINQUISH, f"@%p0 {RELINQUISH}", "tmem", "only one CTA of the pair"),
        (1, "", f"@!%p0 {RELINQUISH}", "tmem", "only one CTA of the pair"),
        (1, RELINQUISH, f"@%p0 {RELINQUISH} {EVERYONE} @!%p0 {RELINQUISH}", "tmem", "same side of every barrier"),
        (0, "", "@%p0 mov.u32 %r1, 32;", "tmem", "same allocations"),
        (2, "", "@%p0", "tmem", "execute tcgen05.dealloc"),
    ],
)
def test_a_pair_manages_tensor_memory_together(place, right, wrong, kind, words):
    body = PAIRED.format(*("STEP" * (n == place) for n in range(3)))
    twins(kind, words, body, right, wrong, grid=2, cluster=2)


def test_the_permit_is_given_up_only_after_the_allocation():
    body = """setp.lt.u32 %p0, %t, 32; @%p0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%smem], 32; STEP
    @!%p0 tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned; bar.sync 0; ld.shared.b32 %r5, [%smem];
    @%p0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r5, 32;"""
    twins("tmem", "after its permit was given up", body, "bar.sync 0;", block=64)


@pytest.mark.parametrize("grid", [1, 6])
def test_try_cancel_stops_at_the_first_failure(grid):
    body = f"""{LANES} @%first mbarrier.init.shared.b64 [%smem+16], 1; mov.u32 %r0, 0; fence.proxy.async; bar.sync 0;
    ask: @%first mbarrier.arrive.expect_tx.shared.b64 _, [%smem+16], 16;
    @%first clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%smem], [%smem+16];
    and.b32 %r1, %r0, 1; {wait("%smem+16", "%r1")} .reg .b128 answer; ld.shared.b128 answer, [%smem];
    clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p0, answer; fence.proxy.async; bar.sync 0; STEP
    add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 8; @%p0 bra ask;"""
    twins("cluster", "try_cancel is issued after", body, "@!%p0 exit;", grid=grid)
