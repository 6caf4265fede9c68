"""Tensor maps in the form that a GPU reads. The driver encodes them, since their bytes differ between GPUs."""

import ctypes
import functools

from descriptors import TensorMap
from tcgen05.runtime import driver
from tcgen05.runtime.kernel import TENSOR_MAP_BYTES


def encode(tensor_map: TensorMap) -> bytes:
    """The 128 bytes from `cuTensorMapEncodeTiled`. A context must be current."""
    return encode_arguments(*tensor_map.driver_arguments())


@functools.lru_cache(maxsize=4096)
def encode_arguments(
    data_type: int,
    rank: int,
    address: int,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    box: tuple[int, ...],
    element_strides: tuple[int, ...],
    interleave: int,
    swizzle: int,
    l2_promotion: int,
    oob_fill: int,
) -> bytes:
    api = driver.api()
    encoded = driver.call(
        "cuTensorMapEncodeTiled",
        api.CUtensorMapDataType(data_type),
        rank,
        address,
        [api.cuuint64_t(size) for size in sizes],
        [api.cuuint64_t(stride) for stride in strides or (0,)],  # the driver refuses a null list, even at rank 1
        [api.cuuint32_t(size) for size in box],
        [api.cuuint32_t(step) for step in element_strides],
        api.CUtensorMapInterleave(interleave),
        api.CUtensorMapSwizzle(swizzle),
        api.CUtensorMapL2promotion(l2_promotion),
        api.CUtensorMapFloatOOBfill(oob_fill),
        doing=f"encoding the map of a tensor of sizes {sizes} with box {box}",
    )
    return ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES)
