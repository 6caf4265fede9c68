"""The 32-bit instruction descriptor of `tcgen05.mma`."""

import warnings
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from descriptors.architectures import Architecture, Feature, architecture
from descriptors.bits import BitLayout, Decoding, assign
from descriptors.elements import element_type
from descriptors.errors import DescriptorError, integer, one_of
from descriptors.kinds import KINDS, Kind, mma_kind

# Options that only some kinds have a field for. The others must leave them unset.
_OPTIONS = (
    *("transpose_a", "transpose_b", "negate_a", "negate_b", "saturate", "sparsity_selector"),
    *("max_shift", "scale", "scale_a_id", "scale_b_id", "k96"),
)
_MIXED_HALVES = (
    "kind f16 multiplies f16 by bf16 here, which the PTX ISA does not forbid, but NVIDIA's own libraries refuse and "
    "a GPU may too: give A and B one type"
)


@dataclass(frozen=True)
class InstructionDescriptor:
    """The shape, types and options of one `tcgen05.mma`: D (M x N) += A (M x K) times B (N x K) transposed.

    `kind`, `cta_group`, `ws` and `scale_block` are qualifiers of the instruction rather than bits of the
    word. They are here because they decide what is legal. M and N are the whole pair's when `cta_group` is 2.
    """

    kind: str = "f16"
    m: int = 128
    n: int = 256
    a: str = "bf16"
    b: str = "bf16"
    d: str = "f32"
    transpose_a: bool = False
    """A is M-major in shared memory, rather than K-major."""
    transpose_b: bool = False
    negate_a: bool = False
    negate_b: bool = False
    cta_group: int = 1
    _: KW_ONLY
    ws: bool = False
    """For the weight-stationary instruction, `tcgen05.mma.ws`."""
    sparse: bool = False
    sparsity_selector: int = 0
    saturate: bool = False
    max_shift: int = 0
    scale: str | None = None
    """The scales' type. Left out, it is ue4m3 for kind mxf4nvf4 and ue8m0 for the other block-scaled kinds."""
    scale_block: int | None = None
    """Stored elements of A that share a scale. Left out, it is 16 for ue4m3 and 32 for ue8m0."""
    scale_a_id: int = 0
    scale_b_id: int = 0
    k96: bool = False

    def __post_init__(self) -> None:
        kind = mma_kind(self.kind)
        assign(self, {name: integer(name, getattr(self, name)) for name in ("m", "n", "cta_group")})
        if kind.block_scaled:
            scale = next(iter(kind.scales)) if self.scale is None else self.scale
            block = (16 if scale == "ue4m3" else 32) if self.scale_block is None else self.scale_block
            assign(self, {"scale": scale, "scale_block": block})
        self._check_types(kind)
        self._check_shape(kind)
        self._check_options(kind)
        assign(self, kind.layout.plain(vars(self)))
        self._check_scales(kind)

    @property
    def k(self) -> int:
        """The depth of one instruction."""
        return 96 if self.k96 else KINDS[self.kind].dense_k * (2 if self.sparse else 1)

    @property
    def stored_k(self) -> int:
        """The elements of each row of A that one instruction reads: `k`, or half of that if A is sparse."""
        return self.k // 2 if self.sparse else self.k

    @property
    def block_scaled(self) -> bool:
        """Whether the MMA reads scales for blocks of A and B."""
        return KINDS[self.kind].block_scaled

    @property
    def scales_per_row(self) -> int:
        """How many scales one instruction reads for each row of A or B; 0 if it is not block-scaled."""
        return 0 if self.scale_block is None else self.stored_k // self.scale_block

    @property
    def layout(self) -> BitLayout:
        """The word's fields, which depend on the kind."""
        return KINDS[self.kind].layout

    @property
    def features(self) -> tuple[Feature, ...]:
        """What an architecture needs in order to run this instruction."""
        needs = {
            Feature.TCGEN05: True,
            Feature.MMA_I8: self.kind == "i8",
            Feature.MMA_SPARSE_FP4: self.sparse and KINDS[self.kind].container_bits == 4,
            Feature.MMA_K96: self.k96,
        }
        return tuple(feature for feature, needed in needs.items() if needed)

    def check(self, arch: str | Architecture) -> None:
        """Raise unless `arch` can run this instruction."""
        architecture(arch).require(*self.features)

    def pack(self) -> int:
        """The 32-bit word. It warns of f16 by bf16, which is not known to run."""
        if self._mixes_halves:
            warnings.warn(_MIXED_HALVES, stacklevel=2)
        return self.layout.pack(vars(self))

    @classmethod
    def unpack(
        cls,
        word: int,
        kind: str,
        *,
        cta_group: int | None = None,
        ws: bool | None = None,
        scale_block: int | None = None,
        arch: str | Architecture | None = None,
    ) -> Self:
        """The descriptor that packs to `word`; raises if there is none.

        The word does not hold the qualifiers. Left out, `cta_group` is 2 only if M is 256, and `ws` is
        true only if M is 32 or there is a `max_shift`.
        """
        decoding = cls.decode(word, kind, cta_group=cta_group, ws=ws, scale_block=scale_block, arch=arch)
        return replace(decoding, warnings=tuple(text for text in decoding.warnings if text != _MIXED_HALVES)).strict()

    @classmethod
    def decode(
        cls,
        word: int,
        kind: str,
        *,
        cta_group: int | None = None,
        ws: bool | None = None,
        scale_block: int | None = None,
        arch: str | Architecture | None = None,
    ) -> Decoding[Self]:
        """Like `unpack`, but reports what is wrong with the word instead of raising."""
        target = None if arch is None else architecture(arch)

        def build(**fields: Any) -> Any:
            descriptor = cls(
                kind,
                cta_group=(2 if fields["m"] == 256 else 1) if cta_group is None else cta_group,
                ws=(fields["m"] == 32 or bool(fields.get("max_shift"))) if ws is None else ws,
                scale_block=scale_block,
                **fields,
            )
            if target is not None:
                descriptor.check(target)
            return descriptor

        decoding = mma_kind(kind).layout.decode(word, build)
        if decoding.descriptor is not None and decoding.descriptor._mixes_halves:
            return replace(decoding, warnings=(*decoding.warnings, _MIXED_HALVES))
        return decoding

    @property
    def _mixes_halves(self) -> bool:
        return self.kind == "f16" and self.a != self.b

    def _require(self, name: str, legal: Collection[object], context: str) -> None:
        value = getattr(self, name)
        if value not in tuple(legal):
            raise DescriptorError(f"{name} = {value!r} is not legal {context}: it must be {one_of(legal)}")

    def _check_types(self, kind: Kind) -> None:
        context = f"for kind {kind.name}"
        self._require("a", kind.inputs, context)
        self._require("b", kind.inputs, context)
        self._require("d", kind.accumulators, context)
        if "bf16" in (self.a, self.b):
            self._require("d", ("f32",), "with bf16 inputs")

    def _check_shape(self, kind: Kind) -> None:
        self._require("ws", (False, True), "as a flag")
        legal_m, legal_n = kind.shapes(self.cta_group, self.ws, self.sparse)
        context = f"for {'sparse ' if self.sparse else ''}kind {kind.name} with "
        context += "ws" if self.ws else f"cta_group = {self.cta_group}"
        self._require("m", legal_m, context)
        self._require("n", legal_n, context)
        if self.transpose_b and kind.container_bits == 8:
            step = 16 * self.cta_group
            self._require("n", [n for n in legal_n if n % step == 0], f"{context} and transpose_b")
        # Any M passes with k96: the ISA lists it only with M = 256, but CUTLASS also ships it with M = 128.
        if self.k96 and "k96" in kind.layout and self.sparse:
            raise DescriptorError("k96 needs a dense instruction; leave out k96 or sparse")

    def _check_options(self, kind: Kind) -> None:
        for option in _OPTIONS:
            if getattr(self, option) and option not in kind.layout:
                able = one_of(other.name for other in KINDS.values() if option in other.layout)
                raise DescriptorError(f"kind {kind.name} has no {option}; leave it out, or use kind {able}")
        for operand in ("a", "b"):
            dtype = getattr(self, operand)
            if getattr(self, f"transpose_{operand}") and element_type(dtype).bits < 8:
                raise DescriptorError(
                    f"transpose_{operand} is not legal for {dtype}: 4-bit and 6-bit types are K-major"
                )
        if not self.ws:
            self._require("max_shift", (0,), "without ws")
        if not self.sparse:
            self._require("sparsity_selector", (0,), "for a dense instruction")
        elif kind.container_bits <= 8:
            self._require("sparsity_selector", (0,), f"for kind {kind.name}")

    def _check_scales(self, kind: Kind) -> None:
        if not kind.block_scaled:
            self._require("scale_block", (None,), f"for kind {kind.name}, which has no scales")
            return
        blocks = (32,) if kind.name != "mxf4nvf4" else (16,) if self.scale == "ue4m3" else (16, 32)
        self._require("scale_block", blocks, f"for kind {kind.name} with {self.scale} scales")
        # An instruction's scales start on a multiple of their own size within the 4-byte column.
        count = self.scales_per_row
        starts = range(0, 4, count & -count)
        for name in ("scale_a_id", "scale_b_id"):
            self._require(name, starts, f"when an instruction reads {count} scales a row")
