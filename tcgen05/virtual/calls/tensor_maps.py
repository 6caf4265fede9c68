"""Encoding tensor maps."""

import contextlib
import ctypes
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from descriptors import DescriptorError, Im2colMap, TensorMap
from descriptors.tensor_map_bits import (
    FILL_CODES,
    INTERLEAVE_CODES,
    L2_PROMOTION_CODES,
    MAX_RANK,
    SWIZZLE_CODES,
    TMA_TYPES,
)
from tcgen05.virtual.calls.arguments import Int, OutWord, Unsigned, Word, array_at, write_bytes
from tcgen05.virtual.calls.table import call
from tcgen05.virtual.device.errors import CudaError, require
from tcgen05.virtual.device.gpu import Gpu

T = TypeVar("T")

_TYPE_CODES = {name: row.driver_code for name, row in TMA_TYPES.items()}


@call("cuTensorMapEncodeTiled")
def encode_tiled(
    gpu: Gpu,
    result: Word,
    data_type: Int,
    rank: Unsigned,
    address: Word,
    sizes: Word,
    strides: Word,
    box: Word,
    element_strides: Word,
    interleave: Int,
    swizzle: Int,
    l2_promotion: Int,
    oob_fill: Int,
) -> None:
    with _encoding(gpu):
        tensor = _tensor(data_type, rank, address, sizes, strides, element_strides)
        modes = _modes(interleave, swizzle, l2_promotion, oob_fill)
        tensor_map = TensorMap(box=_axes(box, ctypes.c_uint32, rank), **tensor, **modes)
        tensor_map.check(gpu.model.architecture)
        write_bytes(result, tensor_map.pack())


@call("cuTensorMapEncodeIm2col")
def encode_im2col(
    gpu: Gpu,
    result: Word,
    data_type: Int,
    rank: Unsigned,
    address: Word,
    sizes: Word,
    strides: Word,
    lower_corner: Word,
    upper_corner: Word,
    channels: Unsigned,
    pixels: Unsigned,
    element_strides: Word,
    interleave: Int,
    swizzle: Int,
    l2_promotion: Int,
    oob_fill: Int,
) -> None:
    with _encoding(gpu):
        tensor = _tensor(data_type, rank, address, sizes, strides, element_strides)
        modes = _modes(interleave, swizzle, l2_promotion, oob_fill)
        one_pixel = TensorMap(box=(*[1] * (rank - 1), channels), **tensor, **modes)
        one_pixel.check(gpu.model.architecture)
        lower, upper = (_axes(corner, ctypes.c_int32, max(rank - 2, 0)) for corner in (lower_corner, upper_corner))
        write_bytes(result, Im2colMap(one_pixel, lower, upper, pixels).pack())


@call("cuTensorMapReplaceAddress")
def replace_address(gpu: Gpu, tensor_map: OutWord, address: Word) -> None:
    require(address and address % 16 == 0, f"the address {address:#x} must be a multiple of 16, and not null")
    tensor_map.set(address)  # every kind of map begins with it


@contextlib.contextmanager
def _encoding(gpu: Gpu) -> Iterator[None]:
    require(gpu.model.architecture.has_tma, f"{gpu.model.arch} has no TMA", "NOT_SUPPORTED")
    try:
        yield
    except DescriptorError as error:
        raise CudaError("INVALID_VALUE", f"{error} (axes are counted from the outermost)") from None


def _tensor(data_type: int, rank: int, address: int, sizes: int, strides: int, element_strides: int) -> dict[str, Any]:
    require(1 <= rank <= MAX_RANK, f"the rank must be from 1 to {MAX_RANK}, not {rank}")
    dtype = _decoded("data type", data_type, _TYPE_CODES)
    return {
        "address": address,
        "dtype": dtype,
        "shape": _axes(sizes, ctypes.c_uint64, rank),
        "strides": (*_axes(strides, ctypes.c_uint64, rank - 1), TMA_TYPES[dtype].bits // 8),
        "element_strides": _axes(element_strides, ctypes.c_uint32, rank),
    }


def _modes(interleave: int, swizzle: int, l2_promotion: int, oob_fill: int) -> dict[str, Any]:
    return {
        "interleave": _decoded("interleave", interleave, INTERLEAVE_CODES),
        "swizzle": _decoded("swizzle", swizzle, SWIZZLE_CODES),
        "l2_promotion": _decoded("L2 promotion", l2_promotion, L2_PROMOTION_CODES),
        "oob_fill": _decoded("fill", oob_fill, FILL_CODES),
    }


def _axes(address: int, c_type: Any, count: int) -> tuple[int, ...]:
    """The driver lists the contiguous axis first, and `descriptors` lists it last."""
    return tuple(reversed(array_at(address, c_type, count)))


def _decoded(what: str, code: int, codes: Mapping[T, int]) -> T:
    require(code in codes.values(), f"{code} is no {what} that the virtual GPU knows")
    return next(meaning for meaning, number in codes.items() if number == code)
