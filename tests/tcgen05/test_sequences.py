"""Several intrinsics together, where the addresses between them are easy to get wrong."""

from dataclasses import dataclass

import numpy as np
import pytest

import tmem
from descriptors import InstructionDescriptor, ScaleLayout, SharedMemoryPlan, TileLayout, element_type
from tcgen05 import SharedTile, mma
from tests.tmem import rig
from tests.tmem.forms import blank_scene


@dataclass(frozen=True)
class ScaledBands:
    """FP8 256 x 128 x 256 of ones, where A's scales are 1 and 2 by 128-row band."""

    cta_group, every_warp = 1, False
    INSTRUCTION = InstructionDescriptor("mxf8f6f4", 128, 128, "e4m3", "e4m3")
    A_SCALES, B_SCALES = ScaleLayout(256, 8), ScaleLayout(128, 8)

    def plan(self):
        plan = SharedMemoryPlan()
        plan.tile("ones", TileLayout(256, 256, "e4m3"))
        plan.raw("a_scales", self.A_SCALES.nbytes)
        plan.raw("b_scales", self.B_SCALES.nbytes)
        return plan

    def emit(self, shared, base):
        ones, a_scales, b_scales = self.plan()
        tile, scale_b = SharedTile(ones.layout, shared), base + 256
        tmem.copy_scales(scale_b, shared + b_scales.offset, self.B_SCALES, tmem.ScaleColumns(self.INSTRUCTION, "b"))
        for band, row in enumerate((0, 128)):
            scale_a, columns = base + 264 + 8 * band, tmem.ScaleColumns(self.INSTRUCTION, "a")
            tmem.copy_scales(scale_a, shared + a_scales.offset, self.A_SCALES, columns, first_row=row)
            options = {"k": 256, "accumulate": False, "scale_a": scale_a, "scale_b": scale_b}
            mma.ss(self.INSTRUCTION, base + row, tile.slice(row), tile, **options)

    def scene(self, rng):
        scene, scales = blank_scene(rng, 256), np.repeat([1.0, 2.0], 128 * 8).reshape(256, 8)
        scales = scales.astype(element_type("ue8m0").numpy)
        parts = (
            np.ones(256 * 256, element_type("e4m3").numpy),
            self.A_SCALES.to_blocked(scales),
            self.B_SCALES.to_blocked(scales[:128]),
        )
        scene.shared = np.concatenate([part.view(np.uint8).ravel() for part in parts])[None]
        scene.expected[:] = np.repeat(np.float32([256, 512]), 128).view(np.uint32)
        return scene


@dataclass(frozen=True)
class InterleavedHalves:
    """Two M = 64 accumulators share their columns, the second from lane 16."""

    cta_group, every_warp = 1, False
    INSTRUCTION = InstructionDescriptor("f16", 64, 32, "f16", "f16")
    TILE = TileLayout(128, 64, "f16")

    def emit(self, shared, base):
        tile = SharedTile(self.TILE, shared)
        for half in range(2):
            mma.ss(
                self.INSTRUCTION, base + tmem.address(16 * half), tile.slice(64 * half), tile, k=64, accumulate=False
            )

    def scene(self, rng):
        scene, values = blank_scene(rng, 32), rng.integers(-4, 5, (128, 64))
        scene.shared = self.TILE.image(values.astype(np.float16))[None]
        cta, lane, column = tmem.AccumulatorLayout(self.INSTRUCTION).cell(*np.indices((64, 32)))
        for half, product in enumerate(np.split(values @ values[:32].T, 2)):
            scene.expected[cta, lane + 16 * half, column] = product.astype(np.float32).view(np.uint32)
        return scene


FORMS = (ScaledBands(), InterleavedHalves())


@pytest.mark.parametrize("form", FORMS, ids=repr)
def test_values(blackwell, form):
    rig.check(blackwell, FORMS, form)
