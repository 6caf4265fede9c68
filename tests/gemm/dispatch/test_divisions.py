"""Products in several launches: slices of K, and a head of whole waves before the rest."""

from dataclasses import replace

import numpy as np
import pytest

from gemm.dispatch.divisions import Division, Head
from gemm.kernels.configs import ConfigError, Fusion, HopperConfig, Sm100Config
from gemm.launches import Choice
from gemm.problem import Problem
from tests.gemm.operands import aligned, guarded_result, small_integers

FUSED = Fusion("bf16", scaled=True, bias="f32", activation="relu")


def check(executor, division, m, n, k):
    a, b = aligned(small_integers((m, k))), aligned(small_integers((n, k), seed=1))
    with guarded_result(HopperConfig(fusion=FUSED), a, b) as rest:
        problem = Problem(a, b, *rest)
        shape = division.partials_shape(problem)
        partials = shape and np.full(shape, np.nan, np.float32)
        executor.run(*division.launches(problem, partials, executor, pdl=False))


def sliced(config):
    return Choice(replace(config, sliced=True, fusion=Fusion("f32")))


@pytest.mark.parametrize(("m", "n", "k", "slices"), [(70, 40, 1000, 3), (5, 21, 64 * 37 + 3, 37)])
def test_slices_on_hopper(hopper, m, n, k, slices):
    check(hopper, Division(sliced(HopperConfig(tile_m=64, tile_n=32, tma_store=n % 4 == 0)), slices), m, n, k)


def test_slices_on_blackwell(blackwell):
    check(blackwell, Division(sliced(Sm100Config(arch=blackwell.arch, tile_n=128)), 5), 130, 72, 700)


@pytest.mark.parametrize("axis", ["rows", "columns"])
@pytest.mark.parametrize("slices", [1, 2])
def test_a_head_and_the_rest_cover_the_result(hopper, axis, slices):
    tile = HopperConfig(tile_m=64, tile_n=32, fusion=FUSED)
    check(
        hopper,
        Division(sliced(tile) if slices > 1 else Choice(tile), slices, Head(Choice(tile), axis, 64)),
        70,
        88,
        200,
    )


def test_a_slice_with_no_step_is_refused(hopper):
    with pytest.raises(ConfigError, match="K = 100 is 2 steps, too few for 3 splits"):
        check(hopper, Division(sliced(HopperConfig(tile_m=64, tile_n=32)), 3), 8, 8, 100)
