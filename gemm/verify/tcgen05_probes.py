"""Probes of tensor memory and `tcgen05`: one sequence that keeps to the ISA's letter, and departures from it."""

from collections.abc import Iterator

from descriptors import InstructionDescriptor, SmemDescriptor, Swizzle
from gemm.verify.probes import WAIT, WORDS, Probe, registers, store

_COLUMNS = 2 * WORDS  # the result, and then metadata or scales
_FIXED_BITS = 0b111 << 46
_CLUSTER_BARRIER = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"
_SPARSITY, _SCALES = 0x9C48_ED4E, 0x7E7F_807D
_COPY_SHAPES = ("128x256b", "128x128b", "4x256b", "64x128b.warpx2::02_13", "64x128b.warpx2::01_23", "32x128b.warpx4")
_GROWING = f"""@!%first bra done;
    tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%bar+8], 32;
    tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%bar+12], 64;
    bar.warp.sync -1; ld.shared.b32 %x, [%bar+8]; ld.shared.b32 %tmem, [%bar+12];
    tcgen05.st.sync.aligned.32x32b.x1.b32 [%tmem+32], {{%t}}; tcgen05.st.sync.aligned.32x32b.x1.b32 [%x], {{%cta}};
    tcgen05.wait::st.sync.aligned;
    tcgen05.ld.sync.aligned.32x32b.x1.b32 {registers(1)}, [%tmem+32]; tcgen05.wait::ld.sync.aligned; {store(1)}
    tcgen05.dealloc.cta_group::1.sync.aligned.b32 %tmem, 64; tcgen05.dealloc.cta_group::1.sync.aligned.b32 %x, 32;
    done:"""


def habits() -> Iterator[Probe]:
    """What shipping kernels do although the ISA forbids it."""
    yield Probe("no tcgen05.fence round a barrier", _sequence(fences=False), "tcgen05.fence")
    yield Probe("no tcgen05.wait::ld before a register is used", _sequence(waits=False), "wait::ld")
    yield Probe("a descriptor's bits 46-48 left zero", _sequence(fixed_bits=False), "46")
    yield Probe("tcgen05.ld with another warp's lanes", _sequence(read_at="%tmem"), "asks for lane")
    yield Probe("a paired alloc before any cluster barrier", _sequence(ctas=2, meet_first=False), "paired", ctas=2)
    yield Probe("a paired dealloc after only bar.sync", _sequence(ctas=2, meet_last=False), "paired dealloc", ctas=2)
    yield Probe("an allocation larger than the one before", _GROWING, "do not grow")
    yield Probe("a scale's ID in bits 30 and 31 of its address", _sequence(_scaled_mma(3 << 30), extra=_SCALES))


def layouts() -> Iterator[Probe]:
    """Legal forms, whose arithmetic and places in tensor memory the simulator has from documents."""
    yield Probe("tcgen05.mma's rounding", _sequence())
    yield Probe("tcgen05.mma with M = 64", _sequence(_mma(m=64)))
    yield Probe("tcgen05.mma for a CTA pair", _sequence(ctas=2), ctas=2)
    yield Probe("tcgen05.mma for a CTA pair with M = 128", _sequence(_mma(ctas=2), ctas=2), ctas=2)
    yield Probe("tcgen05.mma.sp", _sequence(_sparse_mma(), extra=_SPARSITY))
    yield Probe("tcgen05.mma.ws with M = 32", _sequence(_weight_stationary_mma()))
    yield Probe("block-scaled tcgen05.mma", _sequence(_scaled_mma(0), extra=_SCALES))
    for shape in _COPY_SHAPES:
        yield Probe(f"tcgen05.cp.{shape}", _sequence(f"tcgen05.cp.cta_group::1.{shape} [%tmem], %a;"))
    yield Probe("tcgen05.shift", _sequence("tcgen05.shift.cta_group::1.down [%tmem];"))


def _mma(m: int = 128, ctas: int = 1) -> str:
    shape = InstructionDescriptor(m=m, n=WORDS, cta_group=ctas).pack()
    return f"tcgen05.mma.cta_group::{ctas}.kind::f16 [%tmem], %a, %b, {shape:#x}, 0;"


def _sparse_mma() -> str:
    shape = InstructionDescriptor(m=128, n=WORDS, sparse=True).pack()
    return f"tcgen05.mma.sp.cta_group::1.kind::f16 [%tmem], %a, %b, [%tmem+{WORDS}], {shape:#x}, 0;"


def _weight_stationary_mma() -> str:
    shape = InstructionDescriptor(m=32, n=64, ws=True).pack()
    return f"tcgen05.mma.ws.cta_group::1.kind::f16 [%tmem], %a, %b, {shape:#x}, 0;"


def _scaled_mma(high_bits: int) -> str:
    """FP4, since any bits are numbers in that type."""
    shape = InstructionDescriptor("mxf4", m=128, n=WORDS, a="e2m1", b="e2m1").pack()
    return (
        f"add.u32 %x, %tmem, {high_bits + WORDS:#x}; "
        f"@%p tcgen05.mma.cta_group::1.kind::mxf4.block_scale.block32 [%tmem], %a, %b, {shape:#x}, [%x], [%x], 0;"
    )


def _sequence(
    work: str = "",
    *,
    ctas: int = 1,
    extra: int = 0,
    fences: bool = True,
    waits: bool = True,
    fixed_bits: bool = True,
    read_at: str = "%lanes",
    meet_first: bool = True,
    meet_last: bool = True,
) -> str:
    """Allocate, fill the result's columns with data and the others with `extra`, do `work` in one thread, and read."""
    group = f"cta_group::{ctas}"
    before, after = (f"tcgen05.fence::{when}_thread_sync;" * fences for when in ("before", "after"))
    everyone = _CLUSTER_BARRIER if ctas > 1 else "bar.sync 0;"
    descriptor = SmemDescriptor(0, 128, 512, Swizzle.NONE).pack() & ~(0 if fixed_bits else _FIXED_BITS)
    data = " ".join(f"ld.shared.b32 %r{index}, [%row+{4 * index}];" for index in range(WORDS))
    return f"""{everyone * meet_first}
    @%first tcgen05.alloc.{group}.sync.aligned.shared::cta.b32 [%bar+8], {_COLUMNS};
    {before} bar.sync 0; {after}
    ld.shared.b32 %tmem, [%bar+8]; and.b32 %lanes, %t, 96; shl.b32 %lanes, %lanes, 16; add.u32 %lanes, %lanes, %tmem;
    {data} mov.b32 %x, {extra:#x};
    tcgen05.st.sync.aligned.32x32b.x{WORDS}.b32 [%lanes], {registers(WORDS)};
    tcgen05.st.sync.aligned.32x32b.x{WORDS}.b32 [%lanes+{WORDS}], {{{", ".join(["%x"] * WORDS)}}};
    tcgen05.wait::st.sync.aligned;
    {before} {everyone} {after}
    and.b32 %x, %smem, 0x3ffff; shr.u32 %x, %x, 4; cvt.u64.u32 %a, %x;
    or.b64 %a, %a, {descriptor:#x}; add.u64 %b, %a, 512;
    or.b32 %x, %t, %cta; setp.eq.u32 %p, %x, 0;
    @%p {work or _mma(128 * ctas, ctas)}
    @%p tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%bar], {2**ctas - 1};
    {WAIT} bar.warp.sync -1; {after}
    tcgen05.ld.sync.aligned.32x32b.x{WORDS}.b32 {registers(WORDS)}, [{read_at}];
    {"tcgen05.wait::ld.sync.aligned;" * waits}
    {store(WORDS)}
    tcgen05.wait::ld.sync.aligned;
    {before} {everyone if meet_last else "bar.sync 0;"} {after}
    @%first tcgen05.dealloc.{group}.sync.aligned.b32 %tmem, {_COLUMNS};"""
