"""An illegal use of an intrinsic is refused while tracing, with a message that says what to do."""

import re
import traceback
from dataclasses import replace

import cutlass
import pytest
from cutlass import Float16, Float32, Int32, Uint32, Uint64, cute

import tcgen05
import tmem
from descriptors import (
    DescriptorError,
    InstructionDescriptor,
    ScaleLayout,
    SmemDescriptor,
    Swizzle,
    TileLayout,
    ZeroColumnMask,
)
from tcgen05 import SharedTile, mma, runtime
from tests.tmem.tracing import while_tracing

PLAIN = InstructionDescriptor("f16", 128, 64)
WS, SPARSE = replace(PLAIN, ws=True, max_shift=8), replace(PLAIN, sparse=True)
FP4 = InstructionDescriptor("mxf4", 128, 64, "e2m1", "e2m1")
WORD = 0x4000404000010040


def tile(rows=128, k=64, dtype="bf16", *more, **options):
    return SharedTile(TileLayout(rows, k, dtype, *more, **options), 1024)


def ss(instruction=PLAIN, d=0, a=WORD, b=WORD, **options):
    mma.ss(instruction, d, a, b, **options)


def shared_pointer():
    return cute.make_ptr(Int32, 1024, cutlass.AddressSpace.smem)


def copy_scales(instruction, operand, **options):
    tmem.copy_scales(0, 1024, ScaleLayout(128, 4), tmem.ScaleColumns(instruction, operand), **options)


def tilelang_ss(kind_dtype, desc_val, use_2cta=False):
    tcgen05.tcgen05mma_ss(kind_dtype, WORD, WORD, 0, desc_val, 1, 0, 0, 0, 0, use_2cta)


def initialise(*fields):
    tcgen05.initialize_tcgen05_descriptor(tcgen05.Tcgen05SmemDescriptor(), *fields)


MISTAKES = {
    "accumulate is None": lambda: ss(accumulate=None),
    "8 neighbouring words are needed": lambda: tcgen05.tcgen05_ld_32dp32bNx(
        8, False, 0, 0, cute.make_rmem_tensor(4, Int32)
    ),
    "a descriptor is a 64-bit word, not a Int32": lambda: tcgen05.Tcgen05SmemDescriptor(cute.arch.lane_idx()),
    "a is a tile of f16, but the instruction has a = 'bf16'": lambda: ss(a=tile(dtype="f16")),
    "needs transpose_b = True": lambda: ss(b=tile(64, 64, "bf16", "mn")),
    "reads a up to row 128 and k = 16, but its tile is 64 x 64": lambda: ss(a=tile(64)),
    "reads b up to row 136": lambda: ss(b=tile().slice(row=72)),
    "and k = 80, but its tile is 128 x 64": lambda: ss(a=tile(), b=tile(k=128), k=80),
    "k = 24 must be a positive multiple": lambda: ss(k=24),
    "a is a bare descriptor": lambda: ss(k=32),
    "crosses the edge of a Swizzle.B32 panel": lambda: ss(
        SPARSE, b=tile(64, 64, "bf16", "k", Swizzle.B32), metadata=64
    ),
    "to have padded = False": lambda: ss(FP4, a=tile(k=128, dtype="e2m1", padded=True), scale_a=64, scale_b=68),
    "a must be a SharedTile": lambda: ss(a=Uint32(0)),
    "b must be a SharedTile": lambda: ss(b=TileLayout(64, 64, "bf16").wgmma_descriptor()),
    "version (bits 46-48) is 0": lambda: ss(a=0x4000004000010040),
    "absolute leading address; compile for sm_103a": lambda: ss(a=SmemDescriptor(0, 0, 0, Swizzle.B128, 0, True)),
    "a must be a 32-bit tensor-memory address": lambda: mma.ts(PLAIN, 0, Uint64(WORD), WORD),
    "d points to smem": lambda: ss(d=shared_pointer()),
    "column = 543 is outside tensor memory": lambda: ss(d=480),
    "transpose_a must be False": lambda: mma.ts(replace(PLAIN, transpose_a=True), 0, 64, WORD),
    "has ws = True": lambda: ss(WS),
    "has ws = False": lambda: mma.ws(PLAIN, 0, WORD, WORD),
    "sparse = True needs metadata": lambda: ss(SPARSE),
    "metadata is only for": lambda: ss(metadata=0),
    "block-scaled kind needs scale_b": lambda: ss(FP4, scale_a=64),
    "scale_a is only for": lambda: ss(scale_a=64),
    "disabled_lanes needs": lambda: mma.ws(WS, 0, WORD, WORD, disabled_lanes=1),
    "a constant of 128 bits or 4 words": lambda: ss(disabled_lanes=1 << 128),
    "256 bits or 8 words": lambda: ss(replace(PLAIN, cta_group=2), disabled_lanes=[0] * 4),
    "scale_input = 16 must be from 0 to 15": lambda: ss(scale_input=16),
    "scale_input needs kind f16 or tf32": lambda: ss(FP4, scale_input=1),
    "shift_a needs mma.ts": lambda: ss(shift_a=True),
    "must be lastuse or discard": lambda: mma.ts(PLAIN, 0, 64, WORD, shift_a=True, collector="use"),
    "collector must be fill, use": lambda: ss(collector="keep"),
    "so k must be 16, not 64": lambda: ss(a=tile(), b=tile(), k=64, collector="fill"),
    "collector_buffer needs": lambda: ss(collector="fill", collector_buffer=1),
    "collector_buffer must be 0, 1, 2 or 3": lambda: mma.ws(WS, 0, WORD, WORD, collector="use", collector_buffer=4),
    "zero_columns needs": lambda: ss(zero_columns=ZeroColumnMask()),
    "reads b up to row 66": lambda: mma.ws(WS, 0, WORD, tile(64), zero_columns=ZeroColumnMask(column_shift=2)),
    "multicast = True must be a mask": lambda: mma.commit(1024, multicast=True),
    "cta_group is 1 here and 2 earlier": lambda: (tmem.alloc(0, 32, cta_group=2), mma.commit(1024)),
    "cta_group must be the constant 1 or 2": lambda: mma.commit(1024, cta_group=3),
    "columns = 96 cannot be allocated: it must be 32, 64, 128, 256 or 512; round it up to 128": lambda: tmem.alloc(
        0, 96
    ),
    "columns = 1024": lambda: tmem.dealloc(0, Int32(1024)),
    "pass the value in it": lambda: tmem.dealloc(shared_pointer(), 32),
    "is a Float32, Int32 or Uint32, not Float16": lambda: tmem.store(0, [Float16(1)]),
    "stores a positive multiple of 4": lambda: tmem.store(0, [Float32(1)] * 6, "16x256b"),
    "column = 515 is outside": lambda: tmem.load(500, count=16),
    "reads K-major tiles": lambda: tmem.copy(0, tile(64, 128, "bf16", "mn")),
    "reads 128 rows of 32 bytes, but source has only 64": lambda: tmem.copy(0, tile(64)),
    "would cross the edge": lambda: tmem.copy(0, tile(k=128).slice(k=56)),
    "128 rows from first_row = 128": lambda: copy_scales(FP4, "a", first_row=128),
    "half of B's scales": lambda: copy_scales(replace(FP4, cta_group=2), "b"),
    "decompress must be": lambda: tmem.copy(0, WORD, decompress="b4"),
    "starts at lane 0, 32, 64 or 96, not 16": lambda: tmem.shift(tmem.address(16)),
    "kind_dtype must be fp16": lambda: tilelang_ss("float64", PLAIN.pack()),
    "m = 256 is not legal": lambda: tilelang_ss("bf16", InstructionDescriptor(m=256, cta_group=2).pack()),
    "needs metadata: use tcgen05.mma.ss": lambda: tilelang_ss("bf16", SPARSE.pack()),
    "stride_byte_offset = 16384 does not fit": lambda: initialise(1024, 1, 16384, 0, False, 2),
    "start_address = 1000 must be a multiple of 16": lambda: initialise(1000, 1, 64, 0, False, 2),
    "swizzle_mode must be 0": lambda: initialise(1024, 1, 64, 0, False, 3),
    "cannot move by 8 bytes": lambda: tcgen05.Tcgen05SmemDescriptor() + 8,
    "has no field 'k'": lambda: tcgen05.pack_on_device(PLAIN, k=32),
    "a must be a constant": lambda: tcgen05.pack_on_device(PLAIN, a=Int32(1)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises(DescriptorError, match=re.escape(message)):
        while_tracing(MISTAKES[message])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operation": "sum"}, "min or max"),
        ({"shape": "16x64b"}, "32x32b or 16x32bx2"),
        ({"count": 1}, "count = 1"),
        ({"dtype": Int32, "absolute": True}, "need dtype = Float32"),
    ],
)
def test_mistakes_in_reducing_loads(options, message):
    with pytest.raises(DescriptorError, match=message):
        while_tracing(lambda: tmem.load_reduce(0, **{"operation": "max"} | options), "sm_103a")


def test_a_misspelt_option_or_a_bare_word_is_a_type_error():
    with pytest.raises(TypeError, match="unknown option 'acumulate'"):
        while_tracing(lambda: ss(acumulate=False))
    with pytest.raises(TypeError, match="must be an InstructionDescriptor"):
        while_tracing(lambda: ss(PLAIN.pack()))


@cute.kernel
def allocates_96_columns(slot: Int32):
    if slot > 0:
        tmem.alloc(slot, 96)


def test_the_error_comes_from_the_callers_line():
    with pytest.raises(DescriptorError) as refused:
        runtime.compile(allocates_96_columns, arch="sm_100a", block=32)
    own_lines = [frame.line for frame in traceback.extract_tb(refused.tb) if frame.filename == __file__]
    assert own_lines[-1] == "tmem.alloc(slot, 96)"
