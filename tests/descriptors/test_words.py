"""Properties that hold for every descriptor that is one word."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from descriptors import (
    KINDS,
    DescriptorError,
    InstructionDescriptor,
    SmemDescriptor,
    Swizzle,
    WgmmaDescriptor,
    ZeroColumnMask,
    strategies,
)
from descriptors.tensor_map_bits import LAYOUT as TENSOR_MAP_LAYOUT

FAMILIES = {
    "smem": strategies.smem_descriptors(),
    "wgmma": strategies.wgmma_descriptors(),
    "zero-columns": strategies.zero_column_masks(),
    **{kind: strategies.instruction_descriptors([kind]) for kind in KINDS},
}
every_family = pytest.mark.parametrize("family", FAMILIES)

# Written out from the PTX ISA's tables, so that a slip in ours shows.
RESERVED = {
    "smem": 0x1FE0_0000_C000_C000,
    "wgmma": 0x3FF1_C000_C000_C000,
    "zero-columns": 0xC000_0070_0000_0000,
    **dict.fromkeys(("f16", "tf32", "f8f6f4"), 0x2080_0048),
    "i8": 0x2080_6040,
    "mxf8f6f4": 0x8700_004B,
    **dict.fromkeys(("mxf4", "mxf4nvf4"), 0x0701_904B),
}
LAYOUTS = [SmemDescriptor.LAYOUT, WgmmaDescriptor.LAYOUT, ZeroColumnMask.LAYOUT, TENSOR_MAP_LAYOUT]
LAYOUTS += [kind.layout for kind in KINDS.values()]


def decode_like(descriptor, word):
    if isinstance(descriptor, InstructionDescriptor):
        qualifiers = {name: getattr(descriptor, name) for name in ("cta_group", "ws", "scale_block")}
        return InstructionDescriptor.decode(word, descriptor.kind, **qualifiers)
    return type(descriptor).decode(word)


@every_family
@given(data=st.data())
def test_round_trip_and_reserved_bits(family, data):
    descriptor = data.draw(FAMILIES[family])
    word = descriptor.pack()
    decoding = decode_like(descriptor, word)
    assert decoding.strict() == descriptor
    assert decoding.layout.reserved_mask == RESERVED[family]
    assert word & RESERVED[family] == 0
    assert decode_like(descriptor, word - (word >> decoding.layout.bits - 1 << decoding.layout.bits)).word == word


@every_family
@given(data=st.data())
def test_a_flipped_bit_changes_one_field_or_is_refused(family, data):
    descriptor = data.draw(FAMILIES[family])
    before = decode_like(descriptor, descriptor.pack())
    bit = data.draw(st.integers(0, before.layout.bits - 1))
    after = decode_like(descriptor, before.word ^ 1 << bit)
    changed = [old.field for old, new in zip(before.readings, after.readings, strict=True) if old != new]
    assert len(changed) == (0 if RESERVED[family] >> bit & 1 else 1)
    if after.errors or after.warnings:
        with pytest.raises(DescriptorError):
            after.strict()
    else:
        assert changed
        assert after.descriptor.pack() == after.word


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_fields_do_not_overlap_and_refuse_what_does_not_fit(layout):
    bits = [bit for field in layout.fields for bit in range(field.low, field.low + field.width)]
    assert len(bits) == len(set(bits))
    assert max(bits) < layout.bits
    for field in layout.fields:
        if field.codes is None:
            assert field.encode(field.maximum) == field.mask
            wrong = [field.bias - field.unit, field.maximum + field.unit, 1.0 * field.unit, "16", None, True]
            wrong += [field.unit + 1] if field.unit > 1 else []
        else:
            wrong = ["nonsense", None, -1]
        for value in wrong:
            with pytest.raises(DescriptorError, match=field.name):
                field.encode(value)


@pytest.mark.parametrize("kind", [SmemDescriptor, WgmmaDescriptor])
@pytest.mark.parametrize("name", ["start_address", "leading_byte_offset", "stride_byte_offset", "base_offset"])
@pytest.mark.parametrize("value", [-16, 1000, 1 << 18])
def test_out_of_range_values_are_refused_rather_than_masked(kind, name, value):
    with pytest.raises(DescriptorError, match=f"{name} = {value}"):
        replace(kind(0x400, 16, 1024, Swizzle.B128), **{name: value})


def test_offsets_are_in_bytes():
    assert SmemDescriptor(0x400, 16, 1024, Swizzle.B128).pack() == 0x4000404000010040
    assert SmemDescriptor(np.int64(0x400), np.int32(16), np.uint16(1024), Swizzle.B128).pack() == 0x4000404000010040
    assert WgmmaDescriptor(0x400, 16, 1024, Swizzle.B128).pack() == 0x4000004000010040


def test_a_word_without_the_constant_bits_decodes_with_a_warning_but_does_not_unpack():
    decoding = SmemDescriptor.decode(0x4000004000010040)
    assert decoding.descriptor == SmemDescriptor(0x400, 16, 1024, Swizzle.B128)
    assert not decoding.errors
    assert "bits 46-48" in decoding.warnings[0]
    with pytest.raises(DescriptorError, match="bits 46-48"):
        SmemDescriptor.unpack(0x4000004000010040)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SmemDescriptor(0, 0, 0, 2), "swizzle must be Swizzle.NONE"),
        (lambda: SmemDescriptor(0, 0, 0, Swizzle.B64, leading_absolute=True), "needs swizzle = Swizzle.B128"),
        (lambda: SmemDescriptor(0, 0, 0, Swizzle.B128, 1, True), "base_offset = 0"),
        (lambda: SmemDescriptor.unpack(0x6000404000010040), "holds code 3"),
        (lambda: SmemDescriptor.unpack(1 << 64), "64 bits"),
        (lambda: SmemDescriptor(0x3FFF0, 0, 0, Swizzle.NONE).advance(16), "start_address = 262144"),
        (lambda: WgmmaDescriptor(0, 0, 0, Swizzle.B128_ATOM32), "swizzle must be"),
        (lambda: WgmmaDescriptor(0, 0, 0, Swizzle.NONE, 1), "without a swizzle"),
        (lambda: ZeroColumnMask(0, 1), "skip_span = 0"),
        (lambda: ZeroColumnMask(start_counts=(1, 2)), "4 entries"),
        (lambda: ZeroColumnMask(column_shift=33), "at most 32"),
        (lambda: ZeroColumnMask(column_shift=17).check(InstructionDescriptor(m=32, ws=True)), "at most 16"),
        (lambda: ZeroColumnMask(column_shift=1).check(InstructionDescriptor(ws=True)), "max_shift = 0"),
        (lambda: ZeroColumnMask().check(InstructionDescriptor()), "ws = True"),
    ],
)
def test_illegal_values(make, message):
    with pytest.raises(DescriptorError, match=message):
        make()


@pytest.mark.parametrize(
    ("m", "word", "low_bits"),
    [
        (128, 0x0003_0400_0000_0000, ["00000000000000"]),
        (128, 0x0003_0280_0000_0000, ["11100001110000"]),
        (64, 0x0003_0281_0000_0000, ["11100001110000111", "000011100001110000"]),
        (32, 0x0203_0283_0102_0100, ["00001110000111", "0000111000011", "111000011100", "1110000111000"]),
    ],
)
def test_zero_column_masks_are_those_of_the_isas_examples(m, word, low_bits):
    instruction = InstructionDescriptor(m=m, n=128, ws=True, max_shift=8)
    parts = ZeroColumnMask.unpack(word).zeroed(instruction).reshape(len(low_bits), -1)
    for part, expected in zip(parts, low_bits, strict=True):
        assert "".join(str(int(bit)) for bit in part[::-1]).endswith(expected)
