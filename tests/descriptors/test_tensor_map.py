"""Tensor maps made from arrays, and the messages for those that TMA cannot take."""

import re
from dataclasses import replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given

from descriptors import DescriptorError, Swizzle, TensorMap, strategies
from descriptors.tensor_map_bits import LAYOUT

X = np.zeros((256, 128), ml_dtypes.bfloat16)


@given(strategies.tensor_maps())
def test_round_trip_and_reserved_bits(tensor_map):
    data = tensor_map.pack()
    assert len(data) == 128
    assert TensorMap.unpack(data) == tensor_map
    assert int.from_bytes(data, "little") & LAYOUT.reserved_mask == 0


def test_an_array_is_described_in_its_own_axis_order():
    view = np.zeros((3, 40, 128), np.float16)[:, 8:, :64]
    tensor_map = TensorMap.for_array(view, box=[1, 16, 32], swizzle=Swizzle.B64)
    assert tensor_map == TensorMap(view.ctypes.data, "f16", (3, 32, 64), (10240, 256, 2), (1, 16, 32), Swizzle.B64)
    assert tensor_map.array is view
    assert tensor_map.driver_arguments()[:6] == (6, 3, view.ctypes.data, (64, 32, 3), (256, 10240), (32, 16, 1))
    assert len({tensor_map, replace(tensor_map, array=None)}) == 1


@pytest.mark.parametrize(
    "array",
    [
        SimpleNamespace(address=4096, shape=(8, 32), strides=(128, 4), dtype=np.dtype(np.float32)),
        SimpleNamespace(__cuda_array_interface__={"data": (4096, False), "shape": (8, 32), "typestr": "<f4"}),
    ],
)
def test_device_arrays(array):
    assert TensorMap.for_array(array, (8, 32)) == TensorMap(4096, "f32", (8, 32), (128, 4), (8, 32))


def test_types_that_tma_only_moves_and_types_that_are_packed():
    assert TensorMap.for_array(np.zeros(64, ml_dtypes.float8_e5m2), [16]).dtype == "u8"
    packed = SimpleNamespace(address=4096, shape=(8, 192), strides=(192, 1), dtype=np.uint8)
    for dtype, k, moved, covered in (
        ("b4x16", 384, 512, 512),
        ("b4x16_p64", 384, 512, 1024),
        ("b6x16_p32", 256, 768, 1024),
    ):
        tensor_map = TensorMap.for_array(packed, (8, 128), dtype=dtype)
        assert (tensor_map.shape, tensor_map.box_bytes, tensor_map.shared_bytes) == ((8, k), moved, covered)
        with pytest.raises(DescriptorError, match="sm_90a does not have 4-bit and 6-bit"):
            tensor_map.check("sm_90a")


def test_box_sizes_with_element_strides_and_a_narrow_swizzled_row():
    tensor_map = TensorMap.for_array(X, (7, 16), Swizzle.B128, element_strides=(2, 1))
    assert (tensor_map.copied_shape, tensor_map.box_bytes, tensor_map.shared_bytes) == ((4, 16), 128, 512)


def test_the_stride_of_an_axis_of_one_element_does_not_matter():
    assert TensorMap.for_array(np.zeros((1, 3420), np.float16), (1, 64)).shape == (1, 3420)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros((8, 3420), np.float16), {}, "strides[0] = 6840 bytes must be a multiple of 16"),
        (np.zeros((8, 50257), np.float16), {}, "strides[0] = 100514 bytes must be a multiple of 16"),
        (np.zeros((2, 4, 3), np.float16), {"box": (1, 1, 8)}, "strides[0] = 24 bytes must be a multiple of 16"),
        (X[:, 1:65], {}, "must be a multiple of 16 bytes; map the whole array"),
        (X.T, {}, "last axis to be contiguous"),
        (X[::-1], {}, "strides[0] = -256 bytes must be at least 0"),
        (X[:0], {}, "shape[0] = 0 must be from 1"),
        (np.zeros(()), {"box": ()}, "rank 0"),
        (np.zeros((1, 1, 1, 1, 1, 16)), {"box": (1,) * 6}, "ranks 1 to 5"),
        (X, {"box": 64}, "box must be a tuple"),
        (X, {"box": (64,)}, "one entry for each axis"),
        (X, {"box": (257, 64)}, "box[0] = 257 must be from 1 to 256"),
        (X, {"box": (8, 12)}, "box[-1] = 12 must cover a multiple of 16 bytes"),
        (X, {"box": (8, 128), "swizzle": Swizzle.B128}, "use at most 64 elements"),
        (np.zeros((8, 256), np.float32), {"box": (256, 256)}, "262144 bytes"),
        (X, {"swizzle": 128}, "swizzle must be"),
        (X, {"l2_promotion": 32}, "0, 64, 128 or 256"),
        (X, {"dtype": "u16", "oob_fill": "nan"}, "needs a float"),
        (X, {"dtype": "bfloat16"}, "dtype must be u8"),
        (np.zeros((8, 64), ml_dtypes.float4_e2m1fn), {}, "pack them into uint8"),
        (np.zeros((8, 64), np.complex64), {}, "unknown element type"),
        (np.zeros((8, 64), ">f4"), {}, "big-endian"),
        ([[1.0]], {}, "cannot map a list"),
    ],
)
def test_what_tma_cannot_take_is_named(array, options, message):
    with pytest.raises(DescriptorError, match=re.escape(message)):
        TensorMap.for_array(array, **{"box": (8, 64)} | options)


def test_bytes_that_are_not_a_map():
    with pytest.raises(DescriptorError, match="128 bytes"):
        TensorMap.unpack(bytes(64))
    with pytest.raises(DescriptorError, match="reserved bits"):
        TensorMap.unpack(TensorMap.for_array(X, (8, 64)).pack()[:-1] + b"\x01")
