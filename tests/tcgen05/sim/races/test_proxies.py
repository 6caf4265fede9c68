"""Fences between proxies, and scopes between CTAs. Each test has a wrong kernel and its right twin."""

import numpy as np
import pytest

from descriptors import TensorMap
from tcgen05 import sim
from tests.tcgen05.sim.snippets import EVERYONE, LANES, SYNC, findings, module, twins, wait

INIT = f"{LANES} @%first mbarrier.init.shared.b64 [%smem+4096], 1; fence.proxy.async; bar.sync 0;"
FILL = f"st.shared.b32 [%mine], %t; st.shared.b32 [%mine+512], %t; fence.proxy.async; {INIT}"
EXPECT = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], 16;"
COMPLETES = "mbarrier::complete_tx::bytes"
LANDED = wait("%smem+4096", 0)
DRAIN = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"

READS = {
    "ld": "ld.shared.b32 %r1, [%mine];",
    "ldmatrix": "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [%smem];",
}
WRITERS = {
    "a bulk load": f"cp.async.bulk.shared::cluster.global.{COMPLETES} [%smem], [%base], 16, [%smem+4096];",
    "a copy from shared memory": f"""cp.async.bulk.shared::cluster.shared::cta.{COMPLETES}
        [%smem], [%smem+512], 16, [%smem+4096];""",
    "try_cancel": f"clusterlaunchcontrol.try_cancel.async.shared::cta.{COMPLETES}.b128 [%smem], [%smem+4096];",
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("read", READS)
def test_an_asynchronous_write_over_what_threads_read(read, writer):
    body = f"{FILL} {READS[read]} STEP bar.sync 0; {EXPECT} @%first {WRITERS[writer]} {LANDED}"
    twins("proxy-fence", "that the generic proxy read", body, "fence.proxy.async.shared::cta;", block=64)


def test_the_fence_must_follow_the_read_and_be_for_its_space():
    body = (
        f"{FILL} fence.proxy.async; {READS['ld']} STEP bar.sync 0; {EXPECT} @%first {WRITERS['a bulk load']} {LANDED}"
    )
    twins("proxy-fence", "generic proxy read", body, "fence.proxy.async;", "fence.proxy.async.global;")


def test_a_bulk_store_over_what_threads_read_unless_it_carries_their_values():
    store = "@%first cp.async.bulk.global.shared::cta.bulk_group [%base], [%smem], 128;"
    body = f"{LANES} ld.global.b32 %r1, [%out]; st.shared.b32 [%mine], STEP; fence.proxy.async.shared::cta; {SYNC}"
    twins("proxy-fence", "overwrites global memory", f"{body} {store} {DRAIN}", "%r1", "%t")


# `out` holds ones, then twos, then a tensor map of the ones.
MAP = "add.u64 %q1, %base, 1024; add.u64 %q2, %base, 128; mov.u32 %r9, 0;"
LOAD = f"""{EXPECT}
@%first cp.async.bulk.tensor.1d.shared::cluster.global.{COMPLETES} [%smem], [%q1, {{%r9}}], [%smem+4096];"""
REWRITE = "@%first tensormap.replace.tile.global_address.global.b1024.b64 [%q1], %q2;"
RELEASE = "fence.proxy.tensormap::generic.release.gpu;"
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [%q1], 128;"
COPY_MAP = f"""mad.wide.u32 %q3, %t, 4, %q1; ld.global.b32 %r1, [%q3]; st.shared.b32 [%mine+1024], %r1; {SYNC}
@%first tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%smem+1024], %q2; {SYNC}
tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%q1], [%smem+1024], 128;"""
AGAIN = f"{SYNC} {LOAD} {wait('%smem+4096', 1)}"


def with_a_map():
    room = np.zeros(1024 + 32, np.int32)
    out = room[-room.ctypes.data % 128 // 4 :][:1024]
    out[:32], out[32:64] = 1, 2
    out[256:288] = np.frombuffer(TensorMap.for_array(out[:32], box=(4,)).pack(), np.int32)
    return out


@pytest.mark.parametrize(
    ("between", "right", "wrong", "words"),
    [
        (f"{LANDED} {REWRITE} {RELEASE} STEP", ACQUIRE, "", "no fence.proxy.tensormap::generic.acquire"),
        (f"{LANDED} {COPY_MAP} STEP", ACQUIRE, "fence.proxy.async;", "no fence.proxy.tensormap::generic.acquire"),
        (f"{LANDED} {ACQUIRE} {COPY_MAP} STEP", ACQUIRE, ACQUIRE.replace("%q1", "%base"), "acquire of its address"),
        (f"{LANDED} {REWRITE} STEP {ACQUIRE}", RELEASE, "fence.acq_rel.gpu;", "no fence.proxy.tensormap::generic.rel"),
    ],
)
def test_a_rewritten_tensor_map_is_released_and_acquired(between, right, wrong, words):
    twins("proxy-fence", words, f"{INIT} {MAP} {LOAD} {between} {AGAIN}", right, wrong, make_out=with_a_map)


@pytest.mark.parametrize("finish", [LANDED, "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"])
@pytest.mark.parametrize("rewrite", [REWRITE + RELEASE, COPY_MAP])
def test_a_tensor_map_is_not_rewritten_under_a_copy(rewrite, finish):
    body = f"{INIT} {MAP} {LOAD} STEP {rewrite} {ACQUIRE} {LANDED} {AGAIN}"
    twins("race", "tensor map is rewritten while", body, finish, make_out=with_a_map)


@pytest.mark.parametrize(
    ("writer", "user", "right", "wrong"),
    [(RELEASE + ACQUIRE, "STEP", ACQUIRE, ""), ("STEP", ACQUIRE, RELEASE, RELEASE.replace("gpu", "cta"))],
)
def test_each_cta_acquires_a_map_for_itself(writer, user, right, wrong):
    body = f"""{INIT} {MAP} setp.eq.u32 %p0, %cta, 0; @!%p0 bra meet; {REWRITE} {writer}
    meet: {EVERYONE} @%p0 exit; {user} {LOAD} {LANDED}"""
    twins("proxy-fence", "tensor map", body, right, wrong, make_out=with_a_map, grid=2, cluster=2)


def test_another_lanes_acquire_counts_after_a_warp_barrier():
    body = f"{INIT} {MAP} {REWRITE} {RELEASE} {SYNC} @!%first {ACQUIRE} STEP {LOAD} {LANDED}"
    twins("proxy-fence", "only by other lanes", body, SYNC, make_out=with_a_map)


def test_another_warps_acquire_counts_although_it_has_gone_on_to_the_next():
    acquire = f"setp.ge.u32 %p0, %t, 32; @%p0 {ACQUIRE}"
    body = f"{INIT} {MAP} {REWRITE} {RELEASE} bar.sync 0; {acquire} bar.sync 0; {acquire} {LOAD} {LANDED}"
    assert not any(findings(body, with_a_map(), block=64, seed=seed) for seed in range(6))


def test_a_stale_map_is_an_error_only_where_the_old_one_was_used():
    assert not isinstance(findings(f"{INIT} {MAP} {REWRITE} {LOAD} {LANDED}", with_a_map())[0], Exception)
    with pytest.raises(sim.SimulationError, match="TMA may see the old one"):
        sim.run(module(f"{INIT} {MAP} {LOAD} {LANDED} {REWRITE} {AGAIN}"), [with_a_map()], grid=1, block=32)


PEER = "xor.b32 %r0, %cta, 1; mapa.shared::cluster.u32 %r8, %smem, %r0; mad.lo.u32 %r9, %t, 4, %r8;"
PAIR = {"grid": 2, "cluster": 2}
WIDE_WAIT = wait("%smem+4096", 0, ".acquire.cluster")
DATA = {
    "pushed": ("st.shared::cluster.b32 [%r9], %t;", "ld.shared.b32 %r1, [%mine];"),
    "pulled": ("st.shared.b32 [%mine], %t;", "ld.shared::cluster.b32 %r1, [%r9];"),
    "overwritten": ("st.shared::cluster.b32 [%r9], %t;", "st.shared.b32 [%mine], 0;"),
    "added to": ("st.shared::cluster.b32 [%r9], %t;", "red.shared.add.u32 [%mine], 1;"),
    "global": (
        "mad.wide.u32 %q0, %cta, 128, %out; st.global.b32 [%q0], %t;",
        "mad.wide.u32 %q0, %r0, 128, %out; ld.global.b32 %r1, [%q0];",
    ),
}


def arrive(how):
    return f"@%first mbarrier.arrive{how}.shared::cluster.b64 _, [%r8+4096];"


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize(
    ("handover", "right", "wrong"),
    [
        (f"STEP {WIDE_WAIT}", arrive(".release.cluster"), arrive("")),
        (f"STEP {WIDE_WAIT}", arrive(".release.cluster"), arrive(".release.cta")),
        (f"{arrive('.release.cluster')} STEP", WIDE_WAIT, LANDED),
        (
            f"{arrive('.release.cluster')} {wait('%smem+4096', 0, '.relaxed.cluster')} STEP",
            "fence.acq_rel.cluster;",
            "fence.acq_rel.cta;",
        ),
        (f"STEP {arrive('.relaxed.cluster')} {WIDE_WAIT}", "fence.acq_rel.cluster;", "fence.acq_rel.cta;"),
    ],
    ids=["default arrival", "narrow arrival", "narrow wait", "fence after", "fence before"],
)
def test_an_mbarrier_publishes_to_another_cta_only_at_cluster_scope(handover, right, wrong, data):
    write, read = DATA[data]
    body = f"{INIT} {EVERYONE} {PEER} {write} {SYNC} {handover} {read} {EVERYONE}"
    twins("race", "CTA scope", body, right, wrong, **PAIR)


def test_st_async_needs_a_wait_at_cluster_scope():
    send = f"@%first st.async.shared::cluster.{COMPLETES}.v4.b32 [%r8], {{%t, %t, %t, %t}}, [%r8+4096];"
    body = f"{INIT} {EXPECT} {EVERYONE} {PEER} {send} STEP ld.shared.b32 %r1, [%smem]; {EVERYONE}"
    twins("race", "CTA scope", body, WIDE_WAIT, LANDED, **PAIR)


def test_an_arrival_that_only_frees_a_buffer_needs_no_scope():
    body = f"""{FILL} {EVERYONE} {PEER} ld.shared.b32 %r1, [%mine]; {SYNC} {arrive("")} {LANDED}
    st.shared::cluster.b32 [%r9], 0; {EVERYONE}"""
    assert findings(body, **PAIR) == []
