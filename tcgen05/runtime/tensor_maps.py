"""Encodes and moves tensor maps in the form that a GPU reads.

The driver does the encoding, since the bytes are opaque and may differ between GPUs. We touch them in two places, and
only here: to clear a bit that old drivers set wrongly, and to write a new address where the driver is seen to write it.
"""

import ctypes
import functools

from descriptors import TensorMap
from descriptors.tensor_map_bits import TENSOR_MAP_BYTES
from tcgen05.runtime import driver

# With bit 85 set, Blackwell may touch any of the 128 KiB from a tensor's start, and faults if they are not all mapped.
# Drivers up to CUDA 13.1 set it for smaller tensors too. CUTLASS clears it on these same conditions, in
# copy_traits_sm90_tma.hpp.
_LARGE_TENSOR_BIT = 85
_LARGE_TENSOR_BYTES = 128 * 1024
_LAST_FAULTY_DRIVER = 13010

_ADDRESS_BYTES = 8
_TRIAL_BITS = 2**47 - 32  # every bit in which two maps' addresses are likely to differ


def encode(tensor_map: TensorMap) -> bytes:
    """The 128 bytes that a kernel takes. A context must be current."""
    return _corrected(encode_arguments(*tensor_map.driver_arguments()), tensor_map)


def address_field(place: int, tensor_map: TensorMap) -> "ctypes.c_uint64 | _MovedByDriver":
    """What moves the encoded map at host address `place`: assign the tensor's new address to its `value`.

    `cuTensorMapReplaceAddress` is the documented way, but costs each launch a driver call for each map. So we try it
    on two addresses, and if all that it changes is the map's first word, that word is the field.
    """
    by_driver, rest = _MovedByDriver(place, tensor_map), _bytes_at(place)[_ADDRESS_BYTES:]
    only_first_word = True
    for address in (tensor_map.address ^ _TRIAL_BITS, tensor_map.address):  # the second puts it back
        by_driver.move(address)
        only_first_word &= _bytes_at(place) == address.to_bytes(_ADDRESS_BYTES, "little") + rest
    return ctypes.c_uint64.from_address(place) if only_first_word else by_driver


class _MovedByDriver:
    def __init__(self, place: int, tensor_map: TensorMap) -> None:
        self._place, self._map = place, tensor_map
        self._handle, self._is_small = driver.api().CUtensorMap(_ptr=place), _is_small(tensor_map)

    def move(self, address: int) -> None:
        driver.call("cuTensorMapReplaceAddress", self._handle, address)
        if self._is_small:  # the driver may have set the bit again
            ctypes.memmove(self._place, _corrected(_bytes_at(self._place), self._map), TENSOR_MAP_BYTES)

    value = property(fset=move)


def _corrected(encoded: bytes, tensor_map: TensorMap) -> bytes:
    bits, flag = int.from_bytes(encoded, "little"), 1 << _LARGE_TENSOR_BIT
    if bits & flag and _is_small(tensor_map) and driver.call("cuDriverGetVersion") <= _LAST_FAULTY_DRIVER:
        return (bits & ~flag).to_bytes(TENSOR_MAP_BYTES, "little")
    return encoded


def _is_small(tensor_map: TensorMap) -> bool:
    """Judged by the bytes from its first element to its last, which for a broadcast tensor are few."""
    *outer, columns = tensor_map.shape
    last_row = sum((size - 1) * stride for size, stride in zip(outer, tensor_map.strides, strict=False))
    return last_row + columns * tensor_map.element_bits // 8 < _LARGE_TENSOR_BYTES


def _bytes_at(place: int) -> bytes:
    return ctypes.string_at(place, TENSOR_MAP_BYTES)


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
    """Just what `cuTensorMapEncodeTiled` gives."""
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
    return _bytes_at(encoded.getPtr())
