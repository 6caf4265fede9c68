"""Hypothesis strategies that draw legal descriptors, for property-testing another packer against this one.

    @given(strategies.instruction_descriptors(kinds=["f16"]))
    def test_my_packer(d):
        assert my_pack(d.m, d.n, d.a, d.b, d.d, ...) == d.pack()

Needs the `strategies` extra, which installs hypothesis.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from descriptors.architectures import Architecture, Feature, architecture
from descriptors.bits import BitLayout, Field
from descriptors.elements import element_type
from descriptors.errors import DescriptorError
from descriptors.instruction import InstructionDescriptor
from descriptors.kinds import KINDS, mma_kind
from descriptors.smem import SmemDescriptor, WgmmaDescriptor
from descriptors.swizzle import Swizzle
from descriptors.tensor_map import TensorMap
from descriptors.tensor_map_bits import L2_PROMOTION_CODES, MAX_RANK, TMA_TYPES
from descriptors.tile_layout import TileLayout
from descriptors.zero_columns import ZeroColumnMask

__all__ = [
    "instruction_descriptors",
    "smem_descriptors",
    "tensor_maps",
    "tile_layouts",
    "wgmma_descriptors",
    "zero_column_masks",
]


@st.composite
def smem_descriptors(draw: st.DrawFn) -> SmemDescriptor:
    """Any `SmemDescriptor`."""
    return _vary(draw, SmemDescriptor(0, 0, 0, Swizzle.NONE), _fields(SmemDescriptor.LAYOUT)[::-1])


@st.composite
def wgmma_descriptors(draw: st.DrawFn) -> WgmmaDescriptor:
    """Any `WgmmaDescriptor`."""
    return _vary(draw, WgmmaDescriptor(0, 0, 0, Swizzle.NONE), _fields(WgmmaDescriptor.LAYOUT)[::-1])


@st.composite
def instruction_descriptors(
    draw: st.DrawFn, kinds: Sequence[str] = tuple(KINDS), arch: str | Architecture | None = None
) -> InstructionDescriptor:
    """Any `InstructionDescriptor` of one of `kinds`; with `arch`, only those that it can run."""
    features = set(Feature) if arch is None else architecture(arch).features
    if arch is not None:
        architecture(arch).require(Feature.TCGEN05)
    kind = mma_kind(draw(st.sampled_from([name for name in kinds if name != "i8" or Feature.MMA_I8 in features])))
    cta_group = draw(st.sampled_from([1, 2]))
    ws = cta_group == 1 and not kind.block_scaled and draw(st.booleans())
    sparse = (kind.container_bits > 4 or Feature.MMA_SPARSE_FP4 in features) and draw(st.booleans())
    m, n = (draw(st.sampled_from(legal)) for legal in kind.shapes(cta_group, ws, sparse))
    a, b = (draw(st.sampled_from(list(kind.inputs))) for _ in "ab")
    b = a if kind.name == "f16" else b  # f16 by bf16 is not known to run
    plain = InstructionDescriptor(
        kind.name, m, n, a, b, [*kind.accumulators][-1], cta_group=cta_group, ws=ws, sparse=sparse
    )
    settled = {"m", "n", "a", "b", "sparse"} | (set() if Feature.MMA_K96 in features else {"k96"})
    # K and the scales' type and block come first, since they decide which scale ids are legal.
    options = sorted((item for item in _fields(kind.layout) if item[0] not in settled), key=lambda o: "_id" in o[0])
    if kind.block_scaled:
        options.insert(-2, ("scale_block", st.sampled_from([16, 32])))
    return _vary(draw, plain, options)


def zero_column_masks() -> st.SearchStrategy[ZeroColumnMask]:
    """Any `ZeroColumnMask`."""
    return st.builds(
        ZeroColumnMask,
        skip_span=st.integers(1, 256),
        use_span=st.integers(1, 256),
        start_counts=st.tuples(*[st.integers(0, 255)] * 4),
        skip_first=st.tuples(*[st.booleans()] * 4),
        column_shift=st.integers(0, 32),
        enabled=st.booleans(),
    )


@st.composite
def tile_layouts(draw: st.DrawFn) -> TileLayout:
    """A `TileLayout` of up to 192 KiB that `tcgen05.mma` can read."""
    kind = draw(st.sampled_from(list(KINDS.values())))
    element = element_type(draw(st.sampled_from(list(kind.inputs))))
    transposed = element.bits >= 8 and draw(st.booleans())
    swizzle = draw(st.sampled_from([Swizzle.NONE, Swizzle.B32, Swizzle.B64, Swizzle.B128]))
    if transposed and element.bits == 32:
        swizzle = Swizzle.B128_ATOM32
    along = draw(st.integers(1, 4)) * max(swizzle.bytes, 16 if transposed else 32) * 8 // kind.container_bits
    if transposed:
        return TileLayout(along, kind.dense_k * draw(st.integers(1, 12)), element.name, "mn", swizzle)
    padded = element.bits < kind.container_bits
    return TileLayout(8 * draw(st.integers(1, 48)), along, element.name, "k", swizzle, padded=padded)


@st.composite
def tensor_maps(draw: st.DrawFn) -> TensorMap:
    """A `TensorMap` of any rank and type, at an address that need not be backed by memory."""
    dtype = draw(st.sampled_from(list(TMA_TYPES)))
    element = TMA_TYPES[dtype]
    outer = draw(st.integers(0, MAX_RANK - 1))
    sizes = st.integers(1, 300) | st.integers(1, 1 << 32)
    inner_size = draw(sizes) if element.bits >= 8 else 128 * draw(st.integers(1, 1 << 25))
    inner_box = 128 if element.bits != element.container_bits else draw(st.integers(1, 8)) * 128 // element.bits
    plain = TensorMap(
        32 * draw(st.integers(0, 1 << 42)),
        dtype,
        (*(draw(sizes) for _ in range(outer)), inner_size),
        (*(32 * draw(st.integers(0, (1 << 35) - 1)) for _ in range(outer)), element.bits // 8),
        (*[1] * outer, inner_box),
    )
    options: list[tuple[str, st.SearchStrategy[Any]]] = [
        ("swizzle", st.sampled_from(Swizzle)),
        ("box", st.tuples(*[st.integers(1, 256 if outer < 2 else 8)] * outer, st.just(inner_box))),
        ("element_strides", st.tuples(*[st.integers(1, 8)] * outer, st.just(1))),
        ("interleave", st.sampled_from([0, 0, 16, 32])),
        ("l2_promotion", st.sampled_from(list(L2_PROMOTION_CODES))),
        ("oob_fill", st.sampled_from(["zero", "nan"])),
    ]
    return _vary(draw, plain, options)


def _fields(layout: BitLayout) -> list[tuple[str, st.SearchStrategy[Any]]]:
    return [(field.name, _values(field)) for field in layout.fields if field.constant is None]


def _values(field: Field) -> st.SearchStrategy[Any]:
    if field.codes is not None:
        return st.sampled_from(list(field.codes))
    return st.integers(0, (1 << field.width) - 1).map(lambda stored: stored * field.unit + field.bias)


def _vary(draw: st.DrawFn, legal: Any, options: Sequence[tuple[str, st.SearchStrategy[Any]]]) -> Any:
    """Draw each option in turn, keeping it if the result is still legal, so that no rule is restated here."""
    for name, values in options:
        with suppress(DescriptorError):
            legal = replace(legal, **{name: draw(values)})
    return legal
