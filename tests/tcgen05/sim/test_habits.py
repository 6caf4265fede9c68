"""What shipping kernels do runs as it does on the hardware, with a warning if it breaks the ISA's letter."""

import numpy as np
import pytest

from descriptors import TensorMap
from tcgen05 import sim
from tests.tcgen05.sim.programs import triton_jobs
from tests.tcgen05.sim.programs.edits import edit, line
from tests.tcgen05.sim.programs.ring_gemm import ring_gemm
from tests.tcgen05.sim.snippets import fails, module, wait, warns


def test_a_tensor_map_with_bit_65_set_and_junk_in_its_second_half():
    job = ring_gemm()
    a, b, c = job.launch.keywords["args"]
    first_half = int.from_bytes(a.pack()[:64], "little") | 1 << 65
    as_the_dsl_writes_it = first_half.to_bytes(64, "little") + b"\xa5" * 64
    assert job.check(args=[as_the_dsl_writes_it, b, c], buffers=[a.array]).warnings == []


@pytest.mark.parametrize("words", [16, 15])
def test_only_the_first_half_of_a_published_tensor_map_must_be_written(words):
    body = f"""setp.lt.u32 %p0, %t, {words}; setp.eq.u32 %p1, %t, 0; add.u64 %q0, %base, 128;
    @%p0 ld.global.b32 %r0, [%out]; @%p0 st.shared.b32 [%mine], %r0;
    @%p1 mbarrier.init.shared.b64 [%smem+512], 1; fence.proxy.async; bar.warp.sync -1;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%q0], [%smem], 128;
    fence.proxy.tensormap::generic.acquire.gpu [%q0], 128;
    @%p1 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+512], 128;
    @%p1 cp.async.bulk.tensor.1d.shared::cta.global.mbarrier::complete_tx::bytes
        [%smem+1024], [%q0, {{0}}], [%smem+512];
    {wait("%smem+512", 0)} ld.shared.b32 %r0, [%mine+1024]; st.global.b32 [%out+256], %r0;"""
    source, out = np.arange(32, dtype=np.int32), np.zeros(96, np.int32)
    out[:32] = np.frombuffer(TensorMap.for_array(source, (32,)).pack(), np.int32)
    if words < 16:
        fails("uninitialized", "the tensor map", body, out=out, buffers=[source])
    else:
        assert sim.run(module(body), [out], grid=1, block=32, buffers=[source]).warnings == []
        np.testing.assert_array_equal(out[64:], source)


def test_a_scales_address_may_carry_its_id():
    job = triton_jobs.JOBS["sm_100 MXFP8"]()
    scales = r"(@\S+ tcgen05\.mma[^;]*)\[ *(%r\d+) *\+ *0 *\](, %p\d+;)"
    job.ptx = edit(scales, r"{ .reg .b32 with_id; or.b32 with_id, \2, 0xC0000000; \1[with_id]\3 }")(job.ptx)
    assert all("scale" not in warning.message for warning in job.check().warnings)


INIT_THEN_MEET = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"


@pytest.mark.parametrize(
    ("edits", "kind", "words"),
    [
        ([line("own lanes", "2097152", "0")], "tmem", "although it asks for lane 0"),
        ([line("own lanes", "2097152", "10485760")], "tmem", "although it asks for lane"),
        (
            [line("meet before alloc"), line("publish the address", new=INIT_THEN_MEET)],
            "cluster",
            "paired tcgen05.alloc",
        ),
        ([line("meet before dealloc", r"barrier.*;", "bar.sync 0;")], "tmem", "paired dealloc"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_habits_with_tensor_memory(edits, kind, words, seed):
    job = ring_gemm(ctas=2)
    for apply in edits:
        job.ptx = apply(job.ptx)
    (warning,) = job.check(seed=seed).warnings
    assert warning.kind == kind and words in warning.message


def test_a_warp_that_arrives_and_then_waits_counts_twice():
    body = """setp.lt.u32 %p0, %t, 32; @%p0 st.shared.b32 [%mine], %t; @%p0 bar.arrive 1, 96; bar.sync 1, 96;
    and.b32 %r0, %mine, ~128; ld.shared.b32 %r0, [%r0]; st.global.b32 [%out], %r0;"""
    assert warns("barrier", "counts twice", body, block=64)[:64].tolist() == [*range(32)] * 2


def test_illegal_sparsity_metadata_is_harmless_only_over_zeros():
    body = """mov.b32 %r0, {}; mov.b32 %r1, 0x3c003c00; mov.f32 %r2, 7.0; mov.b32 %r3, 0;
    mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{%r4, %r5, %r6, %r7}}, {{%r0, %r0}}, {{%r1, %r1}},
        {{%r2, %r2, %r2, %r2}}, %r3, 0;
    st.global.b32 [%out], %r4;"""
    assert (warns("descriptor", "selects only zeros", body.format(0))[:32].view(np.float32) == 7).all()
    fails("descriptor", "0b0000, which is not legal", body.format("0x3c003c00"))
