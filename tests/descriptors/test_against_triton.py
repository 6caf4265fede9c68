"""Our words against those in the PTX that Triton emits for the same tiles."""

import itertools
import operator
import re
from dataclasses import replace

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia import blackwell, hopper

from descriptors import InstructionDescriptor, SmemDescriptor, Swizzle, TileLayout, WgmmaDescriptor

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")

TYPES = {"f16": gl.float16, "bf16": gl.bfloat16, "tf32": gl.float32, "e4m3": gl.float8e4nv, "e5m2": gl.float8e5}
TYPES |= {"s8": gl.int8, "f32": gl.float32, "s32": gl.int32}
SWIZZLES = (Swizzle.B32, Swizzle.B64, Swizzle.B128)
K = 128


@gluon.jit
def operands(case: gl.constexpr):
    a_type: gl.constexpr = case[0]
    b_type: gl.constexpr = case[1]
    a_layout: gl.constexpr = gl.NVMMASharedLayout(case[6], a_type.primitive_bitwidth, transposed=case[7])
    b_layout: gl.constexpr = gl.NVMMASharedLayout(case[6], b_type.primitive_bitwidth, transposed=not case[8])
    return gl.allocate_shared_memory(a_type, [case[3], case[5]], a_layout), gl.allocate_shared_memory(
        b_type, [case[5], case[4]], b_layout
    )


@gluon.jit
def blackwell_mmas(cases: gl.constexpr):
    for i in gl.static_range(len(cases)):
        a, b = operands(cases[i])
        d = blackwell.allocate_tensor_memory(
            cases[i][2], [cases[i][3], cases[i][4]], blackwell.TensorMemoryLayout((cases[i][3], cases[i][4]), 1)
        )
        blackwell.tcgen05_mma(a, b, d)


@gluon.jit
def hopper_mmas(cases: gl.constexpr):
    for i in gl.static_range(len(cases)):
        a, b = operands(cases[i])
        d = gl.zeros([64, cases[i][4]], gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, cases[i][4], 16]))
        d = hopper.warpgroup_mma(a, b, d)
        gl.inline_asm_elementwise("", "=f,f", [d], gl.float32, is_pure=False, pack=1)  # keeps the MMA alive


def triton_ptx(kernel, capability, cases):
    constants = tuple(
        (TYPES[i.a], TYPES[i.b], TYPES[i.d], i.m, i.n, K, swizzle.bytes, i.transpose_a, i.transpose_b)
        for i, swizzle in cases
    )
    source = GluonASTSource(kernel, {"cases": "constexpr"}, {"cases": constants})
    return triton.compile(source, GPUTarget("cuda", capability, 32)).asm["ptx"]


OPERATIONS = {
    "mov": lambda low, high=0: low | high << 32,
    "cvt": lambda value: value,
    "bfe": lambda value, low, width: value >> low & (1 << width) - 1,
    **{"add": operator.add, "and": operator.and_, "or": operator.or_, "shr": operator.rshift},
}


def mma_operands(ptx):
    """The known values among the operands of each MMA, when shared memory starts at address 0."""
    values = {"global_smem": 0}
    for opcode, text in re.findall(r"^\s*(?:@%\w+ )?([\w.:]+)\s+([^;\n]*);", ptx, re.MULTILINE):
        names = re.findall(r"%?[\w-]+", re.sub(r"\[.*?\]", "", text))
        known = [int(name) if re.fullmatch(r"-?\d+", name) else values.get(name) for name in names]
        if opcode.startswith("tcgen05.mma"):
            yield known[:3]
        elif opcode.startswith("wgmma.mma_async"):
            yield [value for name, value in zip(names, known, strict=True) if name.startswith("%rd")]
        elif opcode.split(".")[0] in OPERATIONS and None not in known[1:]:
            bits = 64 if names[0].startswith("%rd") else 32
            values[names[0]] = OPERATIONS[opcode.split(".")[0]](*known[1:]) % (1 << bits)


def tiles(instruction, swizzle):
    return [
        TileLayout(rows, K, dtype, "mn" if transposed else "k", swizzle)
        for rows, dtype, transposed in (
            (instruction.m, instruction.a, instruction.transpose_a),
            (instruction.n, instruction.b, instruction.transpose_b),
        )
    ]


def assert_same_walk(layout, words, kind, derive):
    theirs = [kind.unpack(word) for word in words]
    ours = [derive(layout, theirs[0].start_address, k=k) for k in range(0, K, layout.mma_k)]
    if layout.major == "k" or layout.rows == layout.panel_width:  # the leading offset is never used
        ours = [replace(item, leading_byte_offset=theirs[0].leading_byte_offset) for item in ours]
    if layout.rows == 8:  # nor is the stride
        ours = [replace(item, stride_byte_offset=theirs[0].stride_byte_offset) for item in ours]
    assert ours == theirs, layout


def blackwell_cases():
    for m, n in itertools.product((64, 128), (8, 16, 32, 64, 128, 256)):
        yield InstructionDescriptor("f16", m, n), Swizzle.B128
    for swizzle, flips in itertools.product(SWIZZLES, itertools.product((False, True), repeat=2)):
        yield InstructionDescriptor("f16", 128, 64, "f16", "f16", "f32", *flips), swizzle
        yield InstructionDescriptor("f8f6f4", 128, 128, "e4m3", "e5m2", "f32", *flips), swizzle
    for swizzle in SWIZZLES:
        yield InstructionDescriptor("tf32", 64, 32, "tf32", "tf32"), swizzle
        yield InstructionDescriptor("i8", 128, 32, "s8", "s8", "s32"), swizzle


def test_tcgen05_words_are_tritons():
    cases = list(blackwell_cases())
    mmas = mma_operands(triton_ptx(blackwell_mmas, 100, cases))
    for instruction, swizzle in cases:
        a_words, b_words, words = zip(*itertools.islice(mmas, K // instruction.k), strict=True)
        assert set(words) == {instruction.pack()}
        for layout, operand_words in zip(tiles(instruction, swizzle), (a_words, b_words), strict=True):
            assert_same_walk(layout, operand_words, SmemDescriptor, TileLayout.descriptor)
    assert not list(mmas)


def test_wgmma_words_are_tritons():
    flips = list(itertools.product((False, True), repeat=2))
    cases = [(InstructionDescriptor("f16", 64, 128, "f16", "f16", "f32", *two), s) for s in SWIZZLES for two in flips]
    mmas = mma_operands(triton_ptx(hopper_mmas, 90, cases))
    for instruction, swizzle in cases:
        words = zip(*itertools.islice(mmas, K // 16), strict=True)
        for layout, operand_words in zip(tiles(instruction, swizzle), words, strict=True):
            assert_same_walk(layout, operand_words, WgmmaDescriptor, TileLayout.wgmma_descriptor)
    assert not list(mmas)
