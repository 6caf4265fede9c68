"""The 128 bytes of a tensor map. NVIDIA calls them opaque; docs/descriptors.md says how each field is known."""

from typing import NamedTuple

from descriptors.bits import BitLayout, Field
from descriptors.swizzle import Swizzle

MAX_RANK = 5
MAX_BOX = 256  # elements along one axis
TENSOR_MAP_BYTES = 128


class TmaType(NamedTuple):
    """An element type that TMA knows."""

    driver_code: int
    """Its CUtensorMapDataType."""
    stored_code: int
    bits: int
    """Bits in global memory."""
    container_bits: int
    """Bits in shared memory, padding included."""
    is_float: bool = False
    rounds_to_tf32: bool = False


TMA_TYPES = {
    "u8": TmaType(0, 0, 8, 8),
    "u16": TmaType(1, 1, 16, 16),
    "u32": TmaType(2, 2, 32, 32),
    "s32": TmaType(3, 3, 32, 32),
    "u64": TmaType(4, 4, 64, 64),
    "s64": TmaType(5, 5, 64, 64),
    "f16": TmaType(6, 6, 16, 16, is_float=True),
    "f32": TmaType(7, 7, 32, 32, is_float=True),
    "f64": TmaType(8, 9, 64, 64, is_float=True),
    "bf16": TmaType(9, 10, 16, 16, is_float=True),
    "f32.ftz": TmaType(10, 8, 32, 32, is_float=True),
    "tf32": TmaType(11, 7, 32, 32, is_float=True, rounds_to_tf32=True),
    "tf32.ftz": TmaType(12, 8, 32, 32, is_float=True, rounds_to_tf32=True),
    "b4x16": TmaType(13, 11, 4, 4),
    "b4x16_p64": TmaType(14, 12, 4, 8),
    "b6x16_p32": TmaType(15, 13, 6, 8),
}

# The driver's enumerations, which are also what the map stores, except for the swizzle.
SWIZZLE_CODES = {Swizzle.NONE: 0, Swizzle.B32: 1, Swizzle.B64: 2, Swizzle.B128: 3, Swizzle.B128_ATOM32: 4}
INTERLEAVE_CODES = {0: 0, 16: 1, 32: 2}
L2_PROMOTION_CODES = {0: 0, 64: 1, 128: 2, 256: 3}
FILL_CODES = {"zero": 0, "nan": 1}

# Dimension 0 is the contiguous one: the last axis of the array.
_DIMENSIONS = range(MAX_RANK)
LAYOUT = BitLayout(
    "tensor map",
    8 * TENSOR_MAP_BYTES,
    (
        Field("address", 0, 64, "global address of the first element"),
        Field("rank", 68, 3, "number of dimensions", bias=1),
        Field("element_code", 71, 4, "element type"),
        Field("interleave", 75, 2, "bytes in an interleaved channel group", codes=INTERLEAVE_CODES),
        Field("swizzle_bytes", 77, 2, "row span of the swizzle", codes={16: 0, 32: 1, 64: 2, 128: 3}),
        Field("oob_fill", 79, 1, "what a load gives outside the tensor", codes=FILL_CODES),
        Field("rounds_to_tf32", 80, 1, "loads round f32 to tf32"),
        Field("l2_promotion", 81, 2, "bytes that L2 fetches at once", codes=L2_PROMOTION_CODES),
        Field("swizzle_chunk", 83, 2, "bytes that the swizzle keeps together", codes={16: 0, 32: 1}),
        Field("driver_flag", 85, 1, "a hint that some drivers set; we write 0"),
        *(Field(f"stride_low{d}", 64 + 32 * d, 32, f"bits 4-35 of stride {d}", unit=16) for d in _DIMENSIONS[1:]),
        *(Field(f"stride_high{d}", 220 + 4 * d, 4, f"bits 36-39 of stride {d}", unit=1 << 36) for d in _DIMENSIONS[1:]),
        *(Field(f"size{d}", 256 + 32 * d, 32, f"elements along dimension {d}", bias=1) for d in _DIMENSIONS),
        *(Field(f"step{d}", 416 + 3 * d, 3, f"element stride along dimension {d}", bias=1) for d in _DIMENSIONS),
        *(Field(f"box{d}", 440 + 8 * d, 8, f"box along dimension {d}", bias=1) for d in _DIMENSIONS),
        Field("box_bytes", 512, 32, "the driver's note of the bytes in a box"),
        Field("pattern_bytes", 576, 32, "the driver's note of the swizzle's period"),
    ),
)
