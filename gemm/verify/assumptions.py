"""Checks that the GPU does what the simulator does, where that rests on other people's kernels or on documents."""

from collections.abc import Iterator
from functools import partial

from descriptors import architecture
from gemm.verify import tcgen05_probes
from gemm.verify.checks import Check
from gemm.verify.probes import Probe, registers, store
from gemm.verify.values import require_equal
from tcgen05.runtime import Gpu, Simulator
from tcgen05.virtual import settings

_REPEATS = 100  # a habit that is a race may fail only now and then

_TMA_STORE = """{who} cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {{0, 0}}], [%smem];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
_COUNTS_TWICE = f"""@%first st.shared.b32 [%row], %t; @%first bar.arrive 1, 160; bar.sync 1, 160;
    and.b32 %x, %t, 31; mad.lo.u32 %x, %x, 128, %smem; ld.shared.b32 %r0, [%x]; {store(1)}"""
_ZERO_METADATA = f"""mov.b32 %r4, 0; ld.shared.b32 %r5, [%row]; mov.f32 %r6, 7.0;
    mma.sp.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
        {registers(4)}, {{%r4, %r4}}, {{%r5, %r5}}, {{%r6, %r6, %r6, %r6}}, %r4, 0; {store(4)}"""
_ELECT = f"""setp.lt.u32 %p, %t, 5; @%p bra done; selp.b32 %x, 0xffffffe0, -1, %first;
    elect.sync %r0|%p, %x; {store(1)} done:"""
# The first warp copies the map's first half, with bit 65 set, over the data, and publishes that in global memory.
_JUNK_IN_A_MAP = f"""@!%first bra done; mad.wide.u32 %a, %t, 4, %map; ld.b32 %r0, [%a];
    setp.eq.u32 %p, %t, 2; @%p or.b32 %r0, %r0, 2;
    setp.lt.u32 %p, %t, 16; mad.lo.u32 %x, %t, 4, %smem; @%p st.shared.b32 [%x+1024], %r0; bar.warp.sync -1;
    ld.param.u64 %b, [data]; add.u64 %b, %b, 127; and.b64 %b, %b, -128;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%b], [%smem+1024], 128;
    fence.proxy.tensormap::generic.acquire.gpu [%b], 128; mov.b64 %map, %b;
    {_TMA_STORE.format(who="@%one")} done:"""
_MMA_SYNC = f"""ld.shared.v4.b32 {{%r4, %r5, %r6, %r7}}, [%row]; ld.shared.v2.b32 {{%r8, %r9}}, [%row+16];
    mov.f32 %r10, 0.1; mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
        {registers(4)}, {{%r4, %r5, %r6, %r7}}, {{%r8, %r9}}, {{%r10, %r10, %r10, %r10}}; {store(4)}"""

_HABITS = [
    Probe("a warp that arrives and then waits counts twice", _COUNTS_TWICE, "counts twice"),
    Probe("sparsity metadata 0b0000 over zeros", _ZERO_METADATA, "selects only zeros"),
    Probe("a TMA store writes whole 16 bytes", _TMA_STORE.format(who="@%one"), "16 bytes"),
    Probe("a TMA store issued by all 32 lanes", _TMA_STORE.format(who="@%first"), "lanes"),
    Probe("a tensor map with bit 65 set, and junk in its second half", _JUNK_IN_A_MAP),
]
_LAYOUTS = [Probe("elect.sync picks the lowest lane", _ELECT), Probe("mma.sync's rounding", _MMA_SYNC)]


def probes(arch: str) -> dict[str, list[Probe]]:
    """Those that this target can run, by their section of the report. Every probe needs TMA."""
    target = architecture(arch)
    if not target.has_tma:
        return {}
    habits, layouts = (tcgen05_probes.habits(), tcgen05_probes.layouts()) if target.has_tcgen05 else ((), ())
    return {"Habits": [*_HABITS, *habits], "Layouts and arithmetic": [*_LAYOUTS, *layouts]}


def assumption_checks(arch: str) -> Iterator[Check]:
    for section, group in probes(arch).items():
        yield from (Check(section, probe.name, partial(_compare, probe)) for probe in group)


def _compare(probe: Probe) -> None:
    gpu = Gpu.get()
    launch, expected = probe.launch(gpu.arch)
    is_virtual = settings.is_active()  # that GPU has numerics of its own, and finds a race in one run
    Simulator(gpu.arch, numerics=settings.Settings.inherited().numerics if is_virtual else "hardware").run(launch)
    for _ in range(1 if is_virtual else _REPEATS):
        launch, result = probe.launch(gpu.arch)
        gpu.run(launch)
        require_equal(result, expected, "the simulator's")
