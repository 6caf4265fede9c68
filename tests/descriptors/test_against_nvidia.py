"""Our words and layouts against those of NVIDIA's CuTe DSL."""

import itertools
from contextlib import suppress

import cutlass
import numpy as np
import pytest
from cutlass import Int32, Uint64, cute
from cutlass.cute.nvgpu import tcgen05 as atoms
from cutlass.experimental import primitives
from cutlass.utils import blockscaled_layout
from hypothesis import given, settings

from descriptors import (
    KINDS,
    DescriptorError,
    InstructionDescriptor,
    ScaleLayout,
    SmemDescriptor,
    Swizzle,
    TileLayout,
    strategies,
)
from tcgen05 import runtime
from tcgen05.ptx import Global, memory
from tests.tmem.tracing import evaluate, while_tracing

TYPES = {
    **{"f16": cutlass.Float16, "bf16": cutlass.BFloat16, "tf32": cutlass.Float32, "f32": cutlass.Float32},
    **{"e4m3": cutlass.Float8E4M3FN, "e5m2": cutlass.Float8E5M2, "s8": cutlass.Int8, "u8": cutlass.Uint8},
    **{"e2m3": cutlass.Float6E2M3FN, "e3m2": cutlass.Float6E3M2FN, "e2m1": cutlass.Float4E2M1FN, "s32": Int32},
}
ATOMS = {Swizzle.NONE: "INTER", Swizzle.B32: "SW32", Swizzle.B64: "SW64", Swizzle.B128: "SW128"}
ATOMS[Swizzle.B128_ATOM32] = "SW128_32B"


def nvidia_word(ours):
    common = {
        **{"a_dtype": TYPES[ours.a], "b_dtype": TYPES[ours.b], "m_dim": ours.m, "n_dim": ours.n},
        **{"a_major": int(ours.transpose_a), "b_major": int(ours.transpose_b), "sparse_flag": int(ours.sparse)},
        **{"a_negate": int(ours.negate_a), "b_negate": int(ours.negate_b)},
    }
    scales = {"a_sf_id": ours.scale_a_id, "b_sf_id": ours.scale_b_id, "scale_format": int(ours.scale == "ue8m0")}
    if ours.kind == "mxf8f6f4":
        word = primitives.Tcgen05MxInstrDesc.build(**common, **scales)
    elif ours.block_scaled:  # bit 12 is reserved before sm_107
        word = primitives.Tcgen05MxOmmaInstrDesc.build(**common, **scales, k_dim=int(ours.k96), sparsity_version=0)
    else:
        # This builder has no 4-bit or 6-bit types, so their codes come from the block-scaled one.
        narrow = {name: common[name] for name in ("a_dtype", "b_dtype")} if ours.kind == "f8f6f4" else {}
        word = primitives.Tcgen05InstrDesc.build(
            **common | dict.fromkeys(narrow, TYPES["e4m3"]),
            c_dtype=TYPES[ours.d],
            sparse_id2=ours.sparsity_selector,
            saturate=int(ours.saturate),
            max_shift=[0, 8, 16, 32].index(ours.max_shift),
        )
        if narrow:
            return (word.value | primitives.Tcgen05MxInstrDesc.build(**common | {"m_dim": 128}).value & 0x1F80) % (
                1 << 32
            )
    return word.value % (1 << 32)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_instruction_words_for_every_shape_and_type(kind):
    found = set()
    for cta_group, ws, sparse in itertools.product((1, 2), (False, True), (False, True)):
        with suppress(DescriptorError):
            found |= {(m, n, cta_group, ws, sparse) for m, n in itertools.product(*kind.shapes(cta_group, ws, sparse))}
    types = [
        item
        for item in itertools.product(kind.inputs, kind.inputs, kind.accumulators)
        if item[2] != "f16" or "bf16" not in item
    ]
    assert len(found) > 100
    for (m, n, cta_group, ws, sparse), names in itertools.product(found, types):
        ours = InstructionDescriptor(kind.name, m, n, *names, cta_group=cta_group, ws=ws, sparse=sparse)
        assert ours.pack() == nvidia_word(ours)


@settings(max_examples=600)
@given(strategies.instruction_descriptors())
def test_instruction_words_with_every_option(ours):
    assert ours.pack() == nvidia_word(ours)


def readable_tiles():
    for dtype, major, swizzle in itertools.product(("tf32", "bf16", "e4m3"), ("k", "mn"), Swizzle):
        for rows, k in ((128, 128), (256, 64), (24, 128)):
            with suppress(DescriptorError):
                layout = TileLayout(rows, k, dtype, major, swizzle)
                layout.descriptor()
                yield layout


def nvidia_tile(layout):
    kind = atoms.SmemLayoutAtomKind[f"{layout.major.upper()}_{ATOMS[layout.swizzle]}"]
    order = (0, 1) if layout.major == "k" else (1, 0)
    return cute.tile_to_shape(atoms.make_smem_layout_atom(kind, TYPES[layout.dtype]), (layout.rows, layout.k), order)


def test_tiles_are_nvidias_layout_atoms():
    def byte_map(layout):
        theirs = nvidia_tile(layout)
        swizzle, offsets = theirs.inner, evaluate(theirs.outer) * layout.container_bits // 8
        return offsets ^ offsets >> swizzle.num_shift & (1 << swizzle.num_bits) - 1 << swizzle.num_base

    layouts = list(readable_tiles())
    assert len(layouts) > 40
    for layout, theirs in zip(layouts, while_tracing(lambda: list(map(byte_map, layouts))), strict=True):
        assert (layout.byte_of(*np.indices(theirs.shape)) == theirs).all(), layout


def write_derived(layouts, out):
    for index, layout in enumerate(layouts):
        tile = nvidia_tile(layout)
        pointer = cute.make_ptr(TYPES[layout.dtype], 2048, cutlass.AddressSpace.smem, assumed_align=1024)
        by_mma = cute.tiled_divide(tile.outer, (layout.rows, layout.mma_k))
        word = atoms.make_umma_smem_desc(cute.recast_ptr(pointer, tile.inner), by_mma, layout.major)
        memory.store_global(out + index, [Uint64(atoms.smem_descriptor_to_int(word))])


@cute.kernel
def nvidia_derives(layouts: cutlass.Constexpr, out: Global[Uint64]):
    write_derived(layouts, out)


def test_derived_descriptors_are_nvidias(blackwell):
    layouts = tuple(readable_tiles())
    words = np.zeros(len(layouts), np.uint64)
    blackwell.run(runtime.Launch(runtime.compile(nvidia_derives, layouts, arch=blackwell.arch, block=1), [words]))
    for layout, word in zip(layouts, words.tolist(), strict=True):
        ours, theirs = layout.descriptor(2048), SmemDescriptor.unpack(word)
        # CuTe writes 0 for the stride of a dimension that has only one atom.
        for name in ("leading_byte_offset", "stride_byte_offset"):
            assert getattr(theirs, name) in (0, getattr(ours, name)), layout
        row, k = np.indices((layout.rows, layout.mma_k))
        read = theirs.address_of(row, k, bits=layout.container_bits, major=layout.major)
        assert (theirs.swizzle, theirs.start_address) == (ours.swizzle, ours.start_address)
        assert (read == 2048 + layout.byte_of(row, k)).all(), layout


def write_built(words, out):
    codes = SmemDescriptor.LAYOUT["swizzle"].codes
    for index, ours in enumerate(map(SmemDescriptor.unpack, words)):
        word = primitives.Tcgen05SmemDesc.build(
            ours.start_address,
            ours.leading_byte_offset,
            ours.stride_byte_offset,
            base_offset=ours.base_offset,
            layout=codes[ours.swizzle],
            leading_dim_mode=int(ours.leading_absolute),
        )
        memory.store_global(out + index, [Uint64(word)])


@cute.kernel
def nvidia_builds(words: cutlass.Constexpr, out: Global[Uint64]):
    write_built(words, out)


def test_shared_memory_words_are_nvidias(blackwell):
    rng = np.random.default_rng(0)
    modes = [(swizzle, base, False) for swizzle in Swizzle for base in range(8)] + [(Swizzle.B128, 0, True)]
    offsets = [16 * rng.integers(0, 1 << 14, 3) for _ in modes]
    ours = [SmemDescriptor(*three, *mode).pack() for three, mode in zip(offsets, modes, strict=True)]
    theirs = np.zeros(len(ours), np.uint64)
    blackwell.run(runtime.Launch(runtime.compile(nvidia_builds, tuple(ours), arch=blackwell.arch, block=1), [theirs]))
    assert theirs.tolist() == ours


@pytest.mark.parametrize(("rows", "k", "block"), [(128, 128, 32), (384, 512, 32), (256, 192, 16)])
def test_blocked_scales_are_nvidias(rows, k, block):
    theirs = while_tracing(lambda: evaluate(blockscaled_layout.tile_atom_to_shape_SF((rows, k, 1), block)))[..., 0]
    row, element = np.indices((rows, k))
    assert (ScaleLayout(rows, k // block).byte_of(row, element // block) == theirs).all()
