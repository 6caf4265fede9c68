"""What `tcgen05.mma` can multiply: the types of each kind, and the shapes of each mode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from descriptors.bits import FLAG, BitLayout, Field
from descriptors.errors import DescriptorError, one_of

_NARROW_FLOATS = {"e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5}


@dataclass(frozen=True)
class Kind:
    """A `.kind::` qualifier. The mappings go from a PTX type to its code in the instruction descriptor."""

    name: str
    container_bits: int
    """The room that one element of A or B takes, padding included."""
    inputs: Mapping[str, int]
    accumulators: Mapping[str, int]
    scales: Mapping[str, int] = field(default_factory=dict)

    @property
    def block_scaled(self) -> bool:
        """Whether MMAs of this kind read scales for blocks of A and B."""
        return bool(self.scales)

    @property
    def dense_k(self) -> int:
        """The depth of one dense instruction, which reads 32 bytes along K."""
        return 256 // self.container_bits

    @cached_property
    def layout(self) -> BitLayout:
        """The instruction descriptor's fields for this kind. An option that it lacks has no field."""
        integer, fp4, scaled = self.name == "i8", self.container_bits == 4, self.block_scaled
        fields = (
            (not scaled, Field("sparsity_selector", 0, 2, "which metadata columns a sparse MMA reads")),
            (True, Field("sparse", 2, 1, "A is structured-sparse", codes=FLAG)),
            (integer, Field("saturate", 3, 1, "clamp instead of wrapping", codes=FLAG)),
            (not scaled, Field("d", 4, 2, "type of the accumulator", codes=self.accumulators)),
            (scaled, Field("scale_b_id", 4, 2, "first byte of B's scales in their column")),
            (True, Field("a", 7, 3, "type of A", codes=self.inputs)),
            (True, Field("b", 10, 2 if fp4 else 3, "type of B", codes=self.inputs)),
            (not integer, Field("negate_a", 13, 1, "use -A", codes=FLAG)),
            (not integer, Field("negate_b", 14, 1, "use -B", codes=FLAG)),
            (not fp4, Field("transpose_a", 15, 1, "A is M-major", codes=FLAG)),
            (not fp4, Field("transpose_b", 16, 1, "B is N-major", codes=FLAG)),
            (True, Field("n", 17, 6, "columns of D", unit=8)),
            (scaled, Field("scale", 23, 1, "type of the scales", codes=self.scales)),
            (not scaled, Field("m", 24, 5, "rows of D", unit=16)),
            (scaled, Field("m", 27, 2, "rows of D", unit=128)),
            (scaled, Field("scale_a_id", 29, 2, "first byte of A's scales in their column")),
            (not scaled, Field("max_shift", 30, 2, "largest shift of B under .ws", codes={0: 0, 8: 1, 16: 2, 32: 3})),
            (fp4, Field("k96", 31, 1, "K is 96", codes=FLAG)),
        )
        return BitLayout(f"instruction descriptor of kind {self.name}", 32, tuple(f for has, f in fields if has))

    def shapes(self, cta_group: int, ws: bool, sparse: bool) -> tuple[Sequence[int], Sequence[int]]:
        """The legal values of M and of N."""
        if cta_group not in (1, 2):
            raise DescriptorError(f"cta_group must be 1 or 2, not {cta_group!r}")
        if ws:
            if cta_group == 2:
                raise DescriptorError("ws (weight-stationary) needs cta_group = 1, not 2")
            if self.block_scaled:
                raise DescriptorError(f"kind {self.name} has no ws (weight-stationary) form")
            return (32, 64, 128), (64, 128) if sparse else (64, 128, 256)
        if cta_group == 1:
            n = (8, 16, 24, *range(32, 257, 16)) if self.name == "i8" else range(8, 257, 8)
            return (128,) if self.block_scaled else (64, 128), n
        step = 32 if self.name == "i8" else 16
        return (256,) if self.block_scaled and sparse else (128, 256), range(step, 257, step)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("f16", 16, {"f16": 0, "bf16": 1}, {"f16": 0, "f32": 1}),
        Kind("tf32", 32, {"tf32": 2}, {"f32": 1}),
        Kind("f8f6f4", 8, _NARROW_FLOATS, {"f16": 0, "f32": 1}),
        Kind("i8", 8, {"u8": 0, "s8": 1}, {"s32": 2}),
        Kind("mxf8f6f4", 8, _NARROW_FLOATS, {"f32": 1}, {"ue8m0": 1}),
        Kind("mxf4", 4, {"e2m1": 1}, {"f32": 1}, {"ue8m0": 1}),
        Kind("mxf4nvf4", 4, {"e2m1": 1}, {"f32": 1}, {"ue4m3": 0, "ue8m0": 1}),
    )
}
"""Each kind of `tcgen05.mma`, by its PTX name."""


def mma_kind(name: str) -> Kind:
    """The row for a kind's PTX name."""
    if not isinstance(name, str) or name not in KINDS:
        raise DescriptorError(f"kind must be {one_of(KINDS)}, not {name!r}")
    return KINDS[name]
