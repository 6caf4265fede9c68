"""`numerics="hardware"` against dot products that were recorded on tensor cores, through the real instructions."""

from pathlib import Path

import numpy as np
import pytest

from descriptors import InstructionDescriptor, Swizzle, TileLayout, element_type
from tcgen05.runtime import Simulator
from tests.tcgen05.sim import snippets
from tests.tcgen05.sim.instructions.rig import Case, vector

VECTORS = Path(__file__).parents[5] / "shared" / "tensor-core-vectors"

# Each of these takes rows of A and B, and C, and returns D. Record i is row i of both, so its result is D[i, i].


def fragment(rows):
    """Rows of words as mma.sync's A or B registers."""
    return rows.view(np.uint32).reshape(-1, 8, 2, 4).transpose(2, 0, 1, 3).reshape(-1, 32)


def accumulator_places(n):
    register, thread = np.ogrid[: n // 2, :128]
    return (
        thread // 32 * 16 + thread % 32 // 4 + register // 2 % 2 * 8,
        register // 4 * 8 + thread % 4 * 2 + register % 2,
    )


def ampere(type_, a, b, c, numerics):
    """Sixteen warps take eight records each."""
    k, row, column = a.shape[1], *(place[:, :32] for place in accumulator_places(8))
    inputs = [
        np.concatenate(
            [
                fragment(np.tile(a[i : i + 8], (2, 1))),
                fragment(b[i : i + 8]),
                c[row % 8 + i, column + i].view(np.uint32),
            ]
        )
        for i in range(0, 128, 8)
    ]
    operands = ", ".join([vector("d", 4), vector("a", 4), vector("a", 2, 4), vector("a", 4, 6)])
    case = Case(f"mma.sync.aligned.m16n8k{k}.row.col.f32.{type_}.{type_}.f32 {operands};", np.hstack(inputs), 4)
    results, d = case.run(Simulator("sm_80", numerics=numerics))[0].view(np.float32), np.zeros_like(c)
    for warp in range(16):
        d[row[:2] + 8 * warp, column[:2] + 8 * warp] = results[:2, 32 * warp :][:, :32]
    return d


def staged(type_, a, b, descriptor):
    layout = TileLayout(len(a), a.shape[1], type_, "k", Swizzle.B32)
    words = [getattr(layout, descriptor)(1024 + offset).pack() for offset in (0, layout.nbytes)]
    return np.concatenate([layout.image(a), layout.image(b)]), words


def hopper(type_, a, b, c, numerics):
    image, (a_word, b_word) = staged(type_, a, b, "wgmma_descriptor")
    places, d = accumulator_places(64), np.zeros_like(c)
    body = f"""{" ".join(f"mov.b32 %d{i}, %a{i};" for i in range(32))} wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n64k{a.shape[1]}.f32.{type_}.{type_}
        {vector("d", 32)}, {a_word}, {b_word}, 1, 1, 1{", 0, 0" * (type_ != "tf32")};
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    case = Case(body, c[places].view(np.uint32), 32, image)
    d[places] = case.run(Simulator("sm_90a", numerics=numerics))[0].view(np.float32)
    return d


def blackwell(type_, a, b, c, numerics):
    image, (a_word, b_word) = staged(type_, a, b, "descriptor")
    shape = InstructionDescriptor("tf32" if type_ == "tf32" else "f16", 128, 128, type_, type_)
    body = f"""setp.lt.u32 %p1, %t, 32; @%p1 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%bar+8], 128;
    bar.sync 0; ld.shared.b32 %r2, [%bar+8]; and.b32 %r3, %t, 96; mad.lo.u32 %r3, %r3, 65536, %r2;
    tcgen05.st.sync.aligned.32x32b.x128.b32 [%r3], {vector("a", 128)}; tcgen05.wait::st.sync.aligned; bar.sync 0;
    @%first tcgen05.mma.cta_group::1.kind::{shape.kind} [%r2], {a_word}, {b_word}, {shape.pack()}, 1;
    @%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%bar];
    {snippets.wait("%bar", 0)}
    tcgen05.ld.sync.aligned.32x32b.x128.b32 {vector("d", 128)}, [%r3]; tcgen05.wait::ld.sync.aligned; bar.sync 0;
    @%p1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r2, 128;"""
    return (
        Case(body, c.T.view(np.uint32), 128, image).run(Simulator("sm_100a", numerics=numerics))[0].view(np.float32).T
    )


GPUS = {"a100": (ampere, 128), "h100": (hopper, 64), "b200": (blackwell, 128)}


def replay(gpu, name, numerics, count=5000):
    """How many records the simulator gives bit for bit."""
    if not VECTORS.is_dir():
        pytest.skip(f"needs the recorded dot products: put them in {VECTORS}")
    records, type_, (multiply, batch) = np.load(VECTORS / f"{gpu}-{name}.npz"), name.replace("fp", "f"), GPUS[gpu]
    element = element_type(type_)
    a, b = (
        np.pad(records[x], ((0, batch), (0, 256 // element.bits - records[x].shape[1]))).astype(element.numpy)
        for x in "ab"
    )
    c = np.pad(records["c"], (0, batch))
    parts = [slice(start, start + batch) for start in range(0, count, batch)]
    results = np.concatenate(
        [multiply(type_, a[part], b[part], np.diag(c[part]), numerics).diagonal() for part in parts]
    )
    return np.count_nonzero(results[:count].view(np.uint32) == records["d"][:count].view(np.uint32))


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("name", ["fp16", "bf16", "tf32"])
def test_every_record_matches(gpu, name):
    assert replay(gpu, name, "hardware") == 5000


def test_fast_numerics_do_not():
    assert replay("h100", "fp16", "fast", count=256) < 230


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        # Blackwell's own scalar forms, which no Hopper GPU can check.
        ("{ .reg .b8 %b; cvt.rn.satfinite.e2m1x2.f32 %b, 2.5, -100.0; cvt.u32.u8 %r0, %b; }", 0x4F),
        ("{ .reg .b8 %b; cvt.u8.u32 %b, 0x1F; cvt.rn.f16x2.e2m1x2 %r0, %b; }", 0x3800C600),
        ("cvt.rn.satfinite.e2m3x2.f32 %h0, 0.125, 9.0; cvt.u32.u16 %r0, %h0;", 0x011F),
        ("cvt.rn.satfinite.relu.e3m2x2.f32 %h0, -1.0, 28.0; cvt.u32.u16 %r0, %h0;", 0x001F),
        ("cvt.rp.satfinite.ue8m0x2.f32 %h0, 3.0, 0.25; cvt.u32.u16 %r0, %h0;", 0x817D),
        ("cvt.rz.satfinite.ue8m0x2.f32 %h0, 3.0, 0f7F800000; cvt.u32.u16 %r0, %h0;", 0x80FE),
        ("cvt.rn.bf16x2.ue8m0x2 %r0, 0x807E;", 0x40003F00),
        ("mov.b64 %q0, {0f40000000, 0f40400000}; fma.rn.f32x2 %q0, %q0, %q0, %q0; mov.b64 {_, %r0}, %q0;", 0x41400000),
        ("max.abs.f32 %r0, 1.0, -4.0, 2.0;", 0x40800000),
        ("mov.b16 %h0, 0x4040; fma.rn.f32.bf16 %r0, %h0, %h0, 1.0;", 0x41200000),
        ("cvt.rn.f32.s32 %r0, %t; redux.sync.max.f32 %r0, %r0, -1;", 0x41F80000),
        # The approximate functions are rounded correctly.
        ("ex2.approx.ftz.f32 %r0, 0.5;", 0x3FB504F3),
        ("tanh.approx.f32 %r0, 1.0;", 0x3F42F7D6),
        ("rsqrt.approx.f32 %r0, 4.0; lg2.approx.f32 %r0, %r0;", 0xBF800000),
    ],
)
def test_known_values(instruction, expected):
    assert snippets.run(f"{instruction} st.global.b32 [%out], %r0;").view(np.uint32)[0] == expected
