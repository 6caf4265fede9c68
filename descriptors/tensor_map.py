"""Tiled TMA tensor maps, under the rules of the driver's `cuTensorMapEncodeTiled`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from math import prod
from operator import floordiv
from typing import Any, NamedTuple, Self

from descriptors.architectures import Architecture, Feature, architecture
from descriptors.arrays import describe_array
from descriptors.bits import Decoding, assign
from descriptors.errors import DescriptorError, integer, one_of
from descriptors.integers import ceil_div, round_up
from descriptors.swizzle import Swizzle
from descriptors.tensor_map_bits import (
    FILL_CODES,
    INTERLEAVE_CODES,
    L2_PROMOTION_CODES,
    LAYOUT,
    MAX_BOX,
    MAX_RANK,
    SWIZZLE_CODES,
    TENSOR_MAP_BYTES,
    TMA_TYPES,
)

_MAX_BOX_BYTES = 228 * 1024
_STRIDE_LIMIT = 1 << 40
_LOW_STRIDE_LIMIT = 1 << 36


class DriverArguments(NamedTuple):
    """The arguments of `cuTensorMapEncodeTiled`, in its order: enumerations as ints, the contiguous axis first."""

    data_type: int
    rank: int
    address: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int
    swizzle: int
    l2_promotion: int
    oob_fill: int


@dataclass(frozen=True)
class TensorMap:
    """A tensor in global memory, and the box of it that one TMA copy moves.

    Every tuple is in the array's own axis order, so its last entry is the contiguous axis. PTX and the driver
    count the other way.
    """

    address: int
    dtype: str
    """A type that TMA knows, by its PTX name. Those that it only moves, such as fp8, are unsigned integers."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, one for each axis. The last is the element's size, and 0 for the 4-bit and 6-bit types."""
    box: tuple[int, ...]
    swizzle: Swizzle = Swizzle.NONE
    _: KW_ONLY
    element_strides: tuple[int, ...] = ()
    """A copy takes every n-th element of the box along each axis. Left out, all are 1."""
    interleave: int = 0
    l2_promotion: int = 0
    oob_fill: str = "zero"
    array: Any = field(default=None, compare=False, repr=False)
    """What `for_array` was given. Holding it keeps the memory alive."""

    def __post_init__(self) -> None:
        assign(self, {"address": integer("address", self.address), "shape": _integers("shape", self.shape)})
        if not 1 <= self.rank <= MAX_RANK:
            raise DescriptorError(f"shape = {self.shape} has rank {self.rank}, but TMA takes ranks 1 to {MAX_RANK}")
        for name in ("strides", "box", "element_strides"):
            values = _integers(name, getattr(self, name))
            if name == "element_strides" and not values:
                values = (1,) * self.rank
            if len(values) != self.rank:
                raise DescriptorError(f"{name} = {values} must have one entry for each axis of shape = {self.shape}")
            assign(self, {name: values})
        self._check_modes()
        self._check_tensor()
        self._check_box()

    @classmethod
    def for_array(
        cls,
        array: Any,
        box: Sequence[int],
        swizzle: Swizzle = Swizzle.NONE,
        *,
        dtype: str | None = None,
        **options: Any,
    ) -> Self:
        """The map of a NumPy array or a device array. `options` are the constructor's keywords.

        `dtype` reads the array's bytes as another TMA type: "tf32" for float32, or "b4x16" for bytes that
        hold two 4-bit elements each. `box` counts elements of that type.
        """
        address, dtype, shape, strides = describe_array(array, dtype)
        return cls(address, dtype, shape, strides, _integers("box", box), swizzle, array=array, **options)

    @property
    def rank(self) -> int:
        """The number of axes, and so of coordinates in a copy."""
        return len(self.shape)

    @property
    def element_bits(self) -> int:
        """Bits of one element in global memory."""
        return TMA_TYPES[self.dtype].bits

    @property
    def copied_shape(self) -> tuple[int, ...]:
        """How many elements one copy moves along each axis."""
        steps = self.element_strides if self.interleave else (*self.element_strides[:-1], 1)
        return tuple(ceil_div(size, step) for size, step in zip(self.box, steps, strict=True))

    @property
    def box_bytes(self) -> int:
        """The bytes that one load counts on its mbarrier, out-of-bounds elements included."""
        return prod(self.copied_shape) * self.element_bits // 8

    @property
    def shared_bytes(self) -> int:
        """The shared memory that one box covers. A row narrower than its swizzle is padded to the full span."""
        *outer, inner = self.copied_shape
        row_bytes = inner * TMA_TYPES[self.dtype].container_bits // 8
        return prod(outer) * max(row_bytes, self.swizzle.bytes)

    @property
    def features(self) -> tuple[Feature, ...]:
        """What an architecture needs in order to use this map."""
        needs = {
            Feature.TMA: True,
            Feature.TMA_SUB_BYTE: self.element_bits < 8,
            Feature.TMA_ATOM32: self.swizzle is Swizzle.B128_ATOM32,
        }
        return tuple(feature for feature, needed in needs.items() if needed)

    def check(self, arch: str | Architecture) -> None:
        """Raise unless `arch` can use this map."""
        architecture(arch).require(*self.features)

    def driver_arguments(self) -> DriverArguments:
        """What to pass to `cuTensorMapEncodeTiled` for this map."""
        return DriverArguments(
            TMA_TYPES[self.dtype].driver_code,
            self.rank,
            self.address,
            self.shape[::-1],
            self.strides[-2::-1],
            self.box[::-1],
            self.element_strides[::-1],
            INTERLEAVE_CODES[self.interleave],
            SWIZZLE_CODES[self.swizzle],
            L2_PROMOTION_CODES[self.l2_promotion],
            FILL_CODES[self.oob_fill],
        )

    def pack(self) -> bytes:
        """The map's 128 bytes."""
        element = TMA_TYPES[self.dtype]
        values = {
            **vars(self),
            "rank": self.rank,
            "element_code": element.stored_code,
            "rounds_to_tf32": int(element.rounds_to_tf32),
            "swizzle_bytes": self.swizzle.bytes,
            "swizzle_chunk": self.swizzle.chunk_bytes,
            "driver_flag": 0,
            "box_bytes": self._noted_box_bytes,
            "pattern_bytes": 16 if self.swizzle is Swizzle.NONE else self.swizzle.alignment,
        }
        for d in range(MAX_RANK):
            used = d < self.rank
            values[f"size{d}"] = self.shape[-1 - d] if used else 1
            values[f"box{d}"] = self.box[-1 - d] if used else 1
            values[f"step{d}"] = self.element_strides[-1 - d] if used else 1
            stride = self.strides[-1 - d] if used else 0
            values[f"stride_low{d}"] = stride % _LOW_STRIDE_LIMIT
            values[f"stride_high{d}"] = stride - stride % _LOW_STRIDE_LIMIT
        return LAYOUT.pack(values).to_bytes(TENSOR_MAP_BYTES, "little")

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """The map that 128 bytes describe, whether `pack`, the driver or `tensormap.replace` wrote them."""
        return cls.decode(data).strict()

    @classmethod
    def decode(cls, data: bytes) -> Decoding[Self]:
        """Like `unpack`, but reports what is wrong with the bytes instead of raising."""
        if isinstance(data, int | str) or len(data := bytes(data)) != TENSOR_MAP_BYTES:
            raise DescriptorError(f"a tensor map is {TENSOR_MAP_BYTES} bytes, not {data!r}")
        return LAYOUT.decode(int.from_bytes(data, "little"), cls._from_fields)

    @classmethod
    def _from_fields(cls, **fields: Any) -> Self:
        stored_types = {(row.stored_code, row.rounds_to_tf32): name for name, row in TMA_TYPES.items()}
        dtype = stored_types.get((fields["element_code"], fields["rounds_to_tf32"]))
        if dtype is None:
            raise DescriptorError(f"element_code = {fields['element_code']} is not a known element type")
        if fields["rank"] > MAX_RANK:
            raise DescriptorError(f"rank = {fields['rank']} must be from 1 to {MAX_RANK}")
        span = fields["swizzle_bytes"]
        chunk = fields["swizzle_chunk"] if span == 128 else 16
        axes = range(fields["rank"])[::-1]
        return cls(
            fields["address"],
            dtype,
            tuple(fields[f"size{d}"] for d in axes),
            (*(fields[f"stride_low{d}"] + fields[f"stride_high{d}"] for d in axes[:-1]), TMA_TYPES[dtype].bits // 8),
            tuple(fields[f"box{d}"] for d in axes),
            next(swizzle for swizzle in Swizzle if swizzle.value == (span, chunk)),
            element_strides=tuple(fields[f"step{d}"] for d in axes),
            **{name: fields[name] for name in ("interleave", "l2_promotion", "oob_fill")},
        )

    def _check_modes(self) -> None:
        for name, legal in (
            ("dtype", TMA_TYPES),
            ("swizzle", SWIZZLE_CODES),
            ("interleave", INTERLEAVE_CODES),
            ("l2_promotion", L2_PROMOTION_CODES),
            ("oob_fill", FILL_CODES),
        ):
            if getattr(self, name) not in legal:
                raise DescriptorError(f"{name} must be {one_of(legal)}, not {getattr(self, name)!r}")
        element = TMA_TYPES[self.dtype]
        if self.oob_fill == "nan" and not element.is_float:
            raise DescriptorError(f"oob_fill = 'nan' needs a float of 16 bits or more, not dtype = {self.dtype}")
        # cuda.h also says that interleave = 32 needs the 32-byte swizzle, but the driver takes any.
        if self.interleave and self.rank < 3:
            raise DescriptorError(f"interleave = {self.interleave} needs rank 3 or more, not {self.rank}")
        if self.interleave and element.bits == 6:
            raise DescriptorError(f"dtype = {self.dtype} needs interleave = 0, not {self.interleave}")
        if self._padded and self.swizzle in (Swizzle.B32, Swizzle.B64):
            raise DescriptorError(f"dtype = {self.dtype} needs a 128-byte swizzle or none, not {self.swizzle}")

    def _check_tensor(self) -> None:
        alignment = 32 if self.interleave == 32 or self._padded else 16
        for axis, size in enumerate(self.shape):
            if not 1 <= size <= 1 << 32:
                raise DescriptorError(f"shape[{axis}] = {size} must be from 1 to 2**32")
        multiple = 128 if self._padded else 2 if self.element_bits == 4 else 1
        if self.shape[-1] % multiple:
            raise DescriptorError(f"shape[-1] = {self.shape[-1]} must be a multiple of {multiple} for {self.dtype}")
        if self.strides[-1] != self.element_bits // 8:
            raise DescriptorError(
                f"strides[-1] = {self.strides[-1]} must be {self.element_bits // 8} for {self.dtype}: TMA needs the "
                "last axis to be contiguous. Pass a transposed view, or a contiguous copy"
            )
        for axis, stride in enumerate(self.strides[:-1]):
            if not 0 <= stride < _STRIDE_LIMIT:
                raise DescriptorError(f"strides[{axis}] = {stride} bytes must be at least 0 and below 2**40")
            if stride % alignment:
                raise DescriptorError(
                    f"strides[{axis}] = {stride} bytes must be a multiple of {alignment}; "
                    f"pad that axis to a stride of {round_up(stride, alignment)} bytes"
                )
        if not 0 <= self.address < 1 << 57:
            raise DescriptorError(f"address = {self.address:#x} must be at least 0 and below 2**57")
        if self.address % alignment:
            raise DescriptorError(
                f"address = {self.address:#x} must be a multiple of {alignment} bytes; "
                "map the whole array and offset the coordinates, or copy the slice"
            )

    def _check_box(self) -> None:
        for name, limit in (("box", MAX_BOX), ("element_strides", 8)):
            for axis, value in enumerate(getattr(self, name)):
                if not 1 <= value <= limit:
                    raise DescriptorError(f"{name}[{axis}] = {value} must be from 1 to {limit}")
        inner = self.box[-1]
        if self._padded and inner != 128:
            raise DescriptorError(f"box[-1] = {inner} must be 128 for {self.dtype}")
        bits = TMA_TYPES[self.dtype].container_bits
        if inner * bits % 128:
            raise DescriptorError(
                f"box[-1] = {inner} must cover a multiple of 16 bytes, which is {128 // bits} {self.dtype} elements"
            )
        if self.swizzle is not Swizzle.NONE and not self.interleave and inner * bits > 8 * self.swizzle.bytes:
            raise DescriptorError(
                f"box[-1] = {inner} covers {inner * bits // 8} bytes, but a row of swizzle = {self.swizzle} has "
                f"{self.swizzle.bytes}; use at most {8 * self.swizzle.bytes // bits} elements and several copies"
            )
        if self._noted_box_bytes > _MAX_BOX_BYTES:
            raise DescriptorError(
                f"box = {self.box} has {self._noted_box_bytes} bytes, but must fit in the {_MAX_BOX_BYTES} of an "
                "SM's shared memory; use a smaller box and several copies"
            )

    @property
    def _noted_box_bytes(self) -> int:
        """The size that the driver checks and stores. Unlike a copy, it rounds strided axes down."""
        return prod(map(floordiv, self.box, self.element_strides)) * self.element_bits // 8

    @property
    def _padded(self) -> bool:
        element = TMA_TYPES[self.dtype]
        return element.bits != element.container_bits


def _integers(name: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple([integer(name, value) for value in values])
    except TypeError:
        raise DescriptorError(f"{name} must be a tuple of integers, not {values!r}") from None
