"""Which instruction descriptors are legal, and where."""

import itertools
import re
from contextlib import suppress

import pytest
from hypothesis import given

from descriptors import KINDS, Architecture, DescriptorError, InstructionDescriptor, architecture, strategies

TYPES = {
    "f16": {"a": "f16", "b": "f16"},
    "tf32": {"a": "tf32", "b": "tf32"},
    "f8f6f4": {"a": "e4m3", "b": "e4m3"},
    "i8": {"a": "s8", "b": "s8", "d": "s32"},
    "mxf8f6f4": {"a": "e4m3", "b": "e4m3"},
    "mxf4": {"a": "e2m1", "b": "e2m1"},
    "mxf4nvf4": {"a": "e2m1", "b": "e2m1"},
}


def make(kind, **options):
    return InstructionDescriptor(kind, **TYPES[kind] | options)


def legal_shapes(kind, **options):
    shapes = set()
    for m, n in itertools.product((0, 16, 32, 48, 64, 96, 128, 192, 256, 384), range(0, 272, 4)):
        with suppress(DescriptorError):
            shapes.add((m, n, make(kind, m=m, n=n, **options).k))
    return shapes


def every(step):
    return range(step, 257, step)


# The PTX ISA's table of kinds and shapes: kinds, options, M, N, and K for each of the kinds.
PLAIN, SCALED = ("f16", "tf32", "f8f6f4"), ("mxf8f6f4", "mxf4", "mxf4nvf4")
SHAPES = [
    (PLAIN, {}, (64, 128), every(8), (16, 8, 32)),
    (PLAIN, {"sparse": True}, (64, 128), every(8), (32, 16, 64)),
    (PLAIN, {"cta_group": 2}, (128, 256), every(16), (16, 8, 32)),
    (PLAIN, {"cta_group": 2, "sparse": True}, (128, 256), every(16), (32, 16, 64)),
    ((*PLAIN, "i8"), {"ws": True}, (32, 64, 128), (64, 128, 256), (16, 8, 32, 32)),
    ((*PLAIN, "i8"), {"ws": True, "sparse": True}, (32, 64, 128), (64, 128), (32, 16, 64, 64)),
    (["i8"], {}, (64, 128), (8, 24, *every(16)), [32]),
    (["i8"], {"cta_group": 2}, (128, 256), every(32), [32]),
    (SCALED, {}, [128], every(8), (32, 64, 64)),
    (SCALED, {"sparse": True}, [128], every(8), (64, 128, 128)),
    (SCALED, {"cta_group": 2}, (128, 256), every(16), (32, 64, 64)),
    (SCALED, {"cta_group": 2, "sparse": True}, [256], every(16), (64, 128, 128)),
    (SCALED[1:], {"cta_group": 2, "k96": True}, (128, 256), every(16), (96, 96)),  # 128 as CUTLASS has it
    (SCALED[1:], {"k96": True}, [128], every(8), (96, 96)),
    (["f8f6f4", "i8"], {"transpose_b": True}, (64, 128), every(16), (32, 32)),
    (["f8f6f4", "i8"], {"transpose_b": True, "cta_group": 2}, (128, 256), every(32), (32, 32)),
    (SCALED, {"ws": True}, (), (), (0, 0, 0)),
    (PLAIN, {"ws": True, "cta_group": 2}, (), (), (0, 0, 0)),
]


@pytest.mark.parametrize(("kinds", "options", "ms", "ns", "ks"), SHAPES)
def test_shapes_are_those_of_the_isa(kinds, options, ms, ns, ks):
    for kind, k in zip(kinds, ks, strict=True):
        assert legal_shapes(kind, **options) == set(itertools.product(ms, ns, [k]))


def test_format_codes():
    assert InstructionDescriptor("f16", 128, 256, "bf16", "bf16", "f32").pack() == 0x08400490
    assert InstructionDescriptor("f8f6f4", 128, 256, "e4m3", "e5m2", "f32").pack() == 0x08400410


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("f16", {"n": 12}, "n = 12 is not legal for kind f16 with cta_group = 1: it must be 8, 16, ..., 256"),
        ("f16", {"n": 264}, "it must be 8, 16, ..., 256"),
        ("f16", {"m": 96}, "m = 96 is not legal for kind f16 with cta_group = 1: it must be 64 or 128"),
        ("i8", {"n": 40}, "it must be 8, 16, 24, 32, 48, ..., 256"),
        ("f16", {"m": 128.0}, "m must be an integer"),
        ("f16", {"cta_group": 3}, "cta_group must be 1 or 2"),
        ("f16", {"a": "e4m3"}, "a = 'e4m3' is not legal for kind f16: it must be f16 or bf16"),
        ("f16", {"b": "bf16", "d": "f16"}, "with bf16 inputs: it must be f32"),
        ("i8", {"d": "f32"}, "it must be s32"),
        ("i8", {"negate_a": True}, "kind i8 has no negate_a"),
        ("f16", {"negate_a": 2}, "negate_a must be False or True"),
        ("f16", {"saturate": True}, "use kind i8"),
        ("mxf4", {"transpose_a": True}, "kind mxf4 has no transpose_a"),
        ("f8f6f4", {"b": "e3m2", "transpose_b": True}, "are K-major"),
        ("f16", {"max_shift": 8}, "without ws"),
        ("f16", {"max_shift": 4, "ws": True}, "0, 8, 16 or 32"),
        ("f16", {"sparsity_selector": 1}, "dense"),
        ("i8", {"sparsity_selector": 1, "sparse": True}, "for kind i8: it must be 0"),
        ("f16", {"scale": "ue8m0"}, "kind f16 has no scale"),
        ("f16", {"scale_block": 32}, "has no scales"),
        ("mxf4", {"scale": "ue4m3"}, "scale must be ue8m0"),
        ("mxf4", {"scale_block": 16}, "it must be 32"),
        ("mxf4nvf4", {"scale": "ue4m3", "scale_block": 32}, "it must be 16"),
        ("mxf4", {"scale_a_id": 1}, "it must be 0 or 2"),
        ("mxf4nvf4", {"scale_b_id": 2}, "it must be 0"),
        ("mxf4", {"k96": True, "sparse": True}, "dense"),
    ],
)
def test_illegal_combinations_say_what_is_legal(kind, options, message):
    with pytest.raises(DescriptorError, match=re.escape(message)):
        make(kind, **options)


def test_unknown_kind():
    with pytest.raises(DescriptorError, match="kind must be f16, tf32"):
        InstructionDescriptor.unpack(0x08400490, "bf16")


@pytest.mark.parametrize(
    "options", [{}, {"m": 256, "cta_group": 2}, {"m": 32, "ws": True}, {"ws": True, "max_shift": 8}]
)
def test_unpack_infers_the_qualifiers_that_the_word_implies(options):
    assert InstructionDescriptor.unpack(make("f16", **options).pack(), "f16") == make("f16", **options)


def test_unpack_checks_the_qualifiers_and_target_that_it_is_given():
    with pytest.raises(DescriptorError, match="m = 256"):
        InstructionDescriptor.unpack(make("f16", m=256, cta_group=2).pack(), "f16", cta_group=1)
    with pytest.raises(DescriptorError, match=r"sm_103a does not have .* i8; compile for sm_100a or sm_110a"):
        InstructionDescriptor.unpack(make("i8").pack(), "i8", arch="sm_103a")


@given(strategies.instruction_descriptors(arch="sm_100f"))
def test_the_strategy_keeps_to_an_architecture(instruction):
    assert instruction.kind in KINDS
    instruction.check("sm_100f")


@pytest.mark.parametrize(
    ("capability", "name", "kibibytes", "has"),
    [
        ((8, 0), "sm_80", 163, ""),
        ((8, 6), "sm_86", 99, ""),
        ((8, 7), "sm_87", 163, ""),
        ((8, 9), "sm_89", 99, ""),
        ((9, 0), "sm_90a", 227, "tma clusters wgmma"),
        ((10, 0), "sm_100a", 227, "tma clusters tcgen05"),
        ((10, 3), "sm_103a", 227, "tma clusters tcgen05"),
        ((11, 0), "sm_110a", 227, "tma clusters tcgen05"),
        ((12, 0), "sm_120a", 99, "tma clusters"),
        ((12, 1), "sm_121a", 99, "tma clusters"),
    ],
)
def test_each_gpu_has_its_own_target_and_limit(capability, name, kibibytes, has):
    row = Architecture.for_capability(*capability)
    assert (row, row.shared_bytes) == (architecture(name), kibibytes * 1024)
    assert [item for item in ("tma", "clusters", "wgmma", "tcgen05") if getattr(row, f"has_{item}")] == has.split()


def test_unknown_architectures():
    assert architecture("sm_101a").name == "sm_110a"
    with pytest.raises(DescriptorError, match=r"compute capability 13\.0"):
        Architecture.for_capability(13, 0)
    for name in ("sm_105", "sm_80a", "10", "blackwell", None):
        with pytest.raises(DescriptorError, match=rf"{name!r}.*sm_100a"):
            architecture(name)


@pytest.mark.parametrize(("a", "b", "codes"), [("f16", "bf16", (0, 1)), ("bf16", "f16", (1, 0))])
def test_f16_by_bf16_packs_with_a_warning(a, b, codes):
    mixed = InstructionDescriptor(a=a, b=b)
    with pytest.warns(UserWarning, match="give A and B one type"):
        word = mixed.pack()
    assert (word >> 7 & 7, word >> 10 & 7) == codes
    assert InstructionDescriptor.unpack(word, "f16") == mixed
    (warning,) = InstructionDescriptor.decode(word, "f16").warnings
    assert "f16 by bf16" in warning
    assert InstructionDescriptor.decode(InstructionDescriptor(a=a, b=a).pack(), "f16").warnings == ()
