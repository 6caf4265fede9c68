"""TMA boxes and wgmma descriptors, derived from a layout, give exact products."""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16

from descriptors import Swizzle, TensorMap, TileLayout, WgmmaDescriptor
from tcgen05 import runtime

KERNELS = "tests.descriptors.hopper_kernels"
SWIZZLES = (Swizzle.NONE, Swizzle.B32, Swizzle.B64, Swizzle.B128)


def two_atoms_each_way(swizzle, a_major, b_major):
    size = max(swizzle.bytes, 32)  # two rows of the swizzle, in bf16
    return TileLayout(128, size, "bf16", a_major, swizzle), TileLayout(size, size, "bf16", b_major, swizzle)


PAIRS = (
    *itertools.starmap(two_atoms_each_way, itertools.product(SWIZZLES, ("k", "mn"), ("k", "mn"))),
    *((TileLayout(64, 128, "bf16"), TileLayout(n, 128, "bf16", "mn", Swizzle.NONE)) for n in (24, 40, 56, 72)),
    (TileLayout(320, 64, "bf16"), TileLayout(8, 64, "bf16", "k", Swizzle.B32)),
)


def small_integers(rng, shape):
    return rng.integers(-4, 5, shape).astype(bfloat16)


def describe(pair):
    return "-".join(f"{layout.rows}{layout.major}-{layout.swizzle.name}" for layout in pair)


@pytest.mark.parametrize("pair", PAIRS, ids=describe)
def test_wgmma_through_derived_descriptors_is_exact(hopper, pair):
    kernel = runtime.compile(f"{KERNELS}:from_tiles", PAIRS, arch="sm_90a", block=128, shared_bytes=66 * 1024)
    rng = np.random.default_rng(0)
    a, b = (small_integers(rng, (layout.rows, layout.k)) for layout in pair)
    maps = [
        TensorMap.for_array(matrix if layout.major == "k" else matrix.T.copy(), layout.box, layout.swizzle)
        for matrix, layout in zip((a, b), pair, strict=True)
    ]
    d = np.full((64, len(b)), np.nan, np.float32)
    hopper.run(runtime.Launch(kernel, [PAIRS.index(pair), *maps, d]))
    np.testing.assert_array_equal(d, a[-64:].astype(float) @ b.astype(float).T)


@pytest.mark.parametrize("swizzle", SWIZZLES)
def test_address_of_is_what_the_tensor_core_reads(hopper, swizzle):
    """With arbitrary starts, strides and base offsets, which no `TileLayout` would give."""
    kernel = runtime.compile(f"{KERNELS}:from_words", arch="sm_90a", block=128, shared_bytes=32 * 1024)
    rng = np.random.default_rng(0)
    image = small_integers(rng, 16 * 1024)
    for base_offset in range(8):
        words, operands = [], []
        for _ in "ab":
            start = 128 * rng.integers(32) + 32 * rng.integers(max(swizzle.bytes // 32, 1))
            leading, stride = 128 * rng.integers(1, 17, 2)
            descriptor = WgmmaDescriptor(start, leading, stride, swizzle, base_offset * (swizzle is not Swizzle.NONE))
            words.append(descriptor.pack())
            operands.append(image[descriptor.address_of(*np.indices((64, 16)), bits=16) // 2].astype(float))
        d = np.full((64, 64), np.nan, np.float32)
        hopper.run(runtime.Launch(kernel, [image, *words, d]))
        np.testing.assert_array_equal(d, operands[0] @ operands[1].T, err_msg=f"base_offset = {base_offset}")
