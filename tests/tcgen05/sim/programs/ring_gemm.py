"""A small Blackwell GEMM written straight in PTX, to the ISA's letter, on one CTA or a pair.

It is the ground for faults that need an exact edit. A line's trailing comment is the name by which a test finds it.
"""

from functools import partial

import ml_dtypes
import numpy as np

from descriptors import InstructionDescriptor, SmemDescriptor, Swizzle, TensorMap
from tcgen05 import sim
from tests.tcgen05.sim.programs.jobs import Job, integers, product, unwritten

STAGES, STAGE_BYTES, TILES = 3, 32768, 2
FULL, EMPTY, SUMMED, DRAINED, SLOT = (STAGES * STAGE_BYTES + offset for offset in (0, 24, 48, 56, 64))


def wait(address, parity, name):
    return f"{{ spin: mbarrier.try_wait.parity.shared.b64 %done, [{address}], {parity}; @!%done bra spin; }} // {name}"


def advance(loop, count):
    return f"""add.u32 %stage, %stage, 1; setp.eq.u32 %p, %stage, {STAGES}; @%p mov.u32 %stage, 0;
    @%p xor.b32 %parity, %parity, 1; // {loop} flips its parity
    add.u32 %step, %step, 1; setp.lt.u32 %p, %step, {count}; @%p bra {loop};"""


def kernel(ctas, n, steps):
    group = f"cta_group::{ctas}"
    commit = f"tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64"
    load = f"cp.async.bulk.tensor.2d.{group}.shared::cluster.global.mbarrier::complete_tx::bytes"
    shape = InstructionDescriptor(m=128 * ctas, n=n, cta_group=ctas).pack()
    everyone = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"
    return f"""
.version 8.8
.target sm_100a
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
.visible .entry ring(.param .align 64 .b8 a[128], .param .align 64 .b8 b[128], .param .u64 c)
{{
.reg .pred %p, %done, %one, %leads, %first;
.reg .b32 %t, %warp, %rank, %base, %lead, %tmem, %stage, %parity, %step, %tile, %lap, %at, %bar, %x, %y, %v<4>;
.reg .b64 %a, %b, %c;
    mov.u32 %t, %tid.x; shr.u32 %warp, %t, 5; mov.u32 %rank, %cluster_ctarank; setp.eq.u32 %leads, %rank, 0;
    mov.u32 %base, dynamic; mapa.shared::cluster.u32 %lead, %base, 0;
    elect.sync _|%one, -1; setp.eq.u32 %first, %warp, 0; setp.ne.u32 %p, %t, 0; @%p bra initialised;
    {" ".join(f"mbarrier.init.shared.b64 [%base+{FULL + 8 * i}], 1;" for i in range(7))} // init the rings
    mbarrier.init.shared.b64 [%base+{DRAINED}], {4 * ctas}; // init drained
    fence.mbarrier_init.release.cluster; // fence the inits
initialised:
    barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned; // meet before alloc
    @%first tcgen05.alloc.{group}.sync.aligned.shared::cta.b32 [%base+{SLOT}], {n}; // alloc
    tcgen05.fence::before_thread_sync;
    bar.sync 0; // publish the address
    tcgen05.fence::after_thread_sync;
    ld.shared.u32 %tmem, [%base+{SLOT}]; // read the address
    mov.u32 %stage, 0; mov.u32 %step, 0; mov.u32 %tile, 0;
    setp.lt.u32 %p, %warp, 4; @%p bra epilogue;
    setp.eq.u32 %p, %warp, 5; @%p bra multiplier;

    mov.u32 %parity, 1; // the first lap does not wait
    mov.u64 %a, a; cvta.param.u64 %a, %a; mov.u64 %b, b; cvta.param.u64 %b, %b;
producer:
    mad.lo.u32 %bar, %stage, 8, %base; mad.lo.u32 %at, %stage, {STAGE_BYTES}, %base;
    {wait(f"%bar+{EMPTY}", "%parity", "wait empty")}
    and.pred %p, %one, %leads;
    @%p mbarrier.arrive.expect_tx.shared.b64 _, [%bar+{FULL}], {(128 * ctas + n) * 128}; // expect
    mad.lo.u32 %bar, %stage, 8, %lead; mul.lo.u32 %x, %step, 64; mul.lo.u32 %y, %rank, 128;
    @%one {load} [%at], [%a, {{%x, %y}}], [%bar+{FULL}]; // load A
    mul.lo.u32 %y, %rank, {n // ctas};
    @%one {load} [%at+16384], [%b, {{%x, %y}}], [%bar+{FULL}]; // load B
    {advance("producer", TILES * steps)}
    bra finished;

multiplier:
    @!%leads bra finished;
    mov.u32 %parity, 0;
next_tile:
    not.b32 %lap, %tile; and.b32 %lap, %lap, 1; mov.u32 %step, 0;
    {wait(f"%base+{DRAINED}", "%lap", "wait drained")}
consumer:
    mad.lo.u32 %bar, %stage, 8, %base; mad.lo.u32 %at, %stage, {STAGE_BYTES}, %base;
    {wait(f"%bar+{FULL}", "%parity", "wait full")}
    tcgen05.fence::after_thread_sync; // fence before the MMAs
    shr.u32 %x, %at, 4; cvt.u64.u32 %a, %x; mov.u32 %y, 0;
    or.b64 %a, %a, {SmemDescriptor(0, 16, 1024, Swizzle.B128).pack():#x}; // describe
slice:
    add.u64 %b, %a, 1024; or.b32 %x, %step, %y;
    setp.ne.u32 %p, %x, 0; // accumulate
    @%one tcgen05.mma.{group}.kind::f16 [%tmem], %a, %b, {shape:#x}, %p; // mma
    add.u64 %a, %a, 2; add.u32 %y, %y, 1; setp.lt.u32 %p, %y, 4; @%p bra slice;
    @%one {commit} [%bar+{EMPTY}], {2**ctas - 1}; // commit the stage
    {advance("consumer", steps)}
    @%one {commit} [%base+{SUMMED}], {2**ctas - 1}; // commit the tile
    add.u32 %tile, %tile, 1; setp.lt.u32 %p, %tile, {TILES}; @%p bra next_tile;
    bra finished;

epilogue:
    and.b32 %lap, %tile, 1; mov.u32 %x, 0;
    {wait(f"%base+{SUMMED}", "%lap", "wait summed")}
    tcgen05.fence::after_thread_sync; // fence before the loads
    mad.lo.u32 %y, %tile, {ctas}, %rank; mad.lo.u32 %y, %y, 128, %t;
    ld.param.u64 %c, [c]; mad.wide.u32 %c, %y, {4 * n}, %c; // find the row
    mad.lo.u32 %at, %warp, {32 << 16}, %tmem; // own lanes
columns:
    tcgen05.ld.sync.aligned.32x32b.x4.b32 {{%v0, %v1, %v2, %v3}}, [%at];
    tcgen05.wait::ld.sync.aligned; // wait for the load
    st.global.v4.b32 [%c], {{%v0, %v1, %v2, %v3}};
    add.u64 %c, %c, 16; add.u32 %at, %at, 4; add.u32 %x, %x, 4; setp.lt.u32 %p, %x, {n}; @%p bra columns;
    tcgen05.fence::before_thread_sync; // fence after the loads
    @%one mbarrier.arrive.shared::cluster.b64 _, [%lead+{DRAINED}]; // release
    add.u32 %tile, %tile, 1; setp.lt.u32 %p, %tile, {TILES}; @%p bra epilogue;

finished:
    {everyone} // meet before dealloc
    @%first tcgen05.dealloc.{group}.sync.aligned.b32 %tmem, {n}; // dealloc
}}
"""


def ring_gemm(ctas=1, n=32, steps=4):
    """Two tiles, each the product over its own range of K."""
    m, k = 128 * ctas, 64 * steps
    a, b = integers((m, TILES * k), ml_dtypes.bfloat16), integers((n, TILES * k), ml_dtypes.bfloat16, seed=1)
    c = unwritten((TILES, m, n), np.float32)
    args = [TensorMap.for_array(a, (128, 64), Swizzle.B128), TensorMap.for_array(b, (n // ctas, 64), Swizzle.B128), c]
    expected = np.stack([product(x, y.T) for x, y in zip(np.hsplit(a, TILES), np.hsplit(b, TILES), strict=True)])
    launch = partial(sim.run, args=args, grid=ctas, block=192, cluster=ctas, shared_bytes=SLOT + 4)
    return Job(kernel(ctas, n, steps), launch, c, expected)
