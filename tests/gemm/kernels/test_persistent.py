"""The reference Blackwell kernel and its Hopper sibling."""

from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gemm.kernels.configs import BlackwellConfig, Fusion, HopperConfig
from gemm.launches import Choice
from tcgen05.runtime import Simulator
from tests.gemm.kernels.variants import MN, SWEEP, TYPES_AND_MAJORS, label
from tests.gemm.operands import check_kernel

shapes = st.tuples(st.integers(1, 700), st.integers(1, 700), st.integers(1, 400))
MANY_TILES = (641, 777, 330)  # several for each of the simulator's CTAs, with more steps than the ring has stages

VARIANTS = {
    "mn-major, fp32 result": {**MN, "tile_n": 128, "fusion": Fusion("f32", True, bias="f32", activation="relu")},
    "silu": {"fusion": Fusion(scaled=True, bias="bf16", activation="silu")},
    "fp16 gelu, narrow chunks": {"dtype": "f16", "tile_n": 48, "fusion": Fusion("f16", True, "f16", "gelu")},
    "unaligned result": {"tile_n": 64, "tma_store": False},
}
if SWEEP:
    VARIANTS |= {label(options): options for options in TYPES_AND_MAJORS}


def seeded(executor, seed):
    return replace(executor, seed=seed) if isinstance(executor, Simulator) else executor


@settings(max_examples=12 if SWEEP else 4)
@given(shapes, st.integers(0, 99), st.integers(1, 4))
@example(MANY_TILES, 0, 2)
def test_blackwell_is_exact(blackwell, shape, seed, band):
    check_kernel(seeded(blackwell, seed), Choice(BlackwellConfig(arch=blackwell.arch), band=band), *shape)


@settings(max_examples=12 if SWEEP else 4)
@given(shapes, st.integers(0, 99), st.integers(1, 4))
@example(MANY_TILES, 0, 2)
def test_hopper_is_exact(hopper, shape, seed, band):
    check_kernel(seeded(hopper, seed), Choice(HopperConfig(cluster_m=2), band=band), *shape)


@pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
def test_blackwell_variants(blackwell, options):
    check_kernel(blackwell, Choice(BlackwellConfig(arch=blackwell.arch, **options)), 151, 277, 150, pdl=True)


@pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
def test_hopper_variants(hopper, options):
    check_kernel(hopper, Choice(HopperConfig(cluster_m=2, **options)), 151, 277, 150, pdl=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster_n": 2, "tile_n": 192},
        {"swapped": True, "tile_m": 64, "tile_n": 88, "store_rows": 88, "staging_buffers": 1},
        {"swapped": True, "tile_n": 120, "store_rows": 40, "fusion": Fusion("f32", bias="bf16")},
        {"cluster_m": 2, "cluster_n": 2, "tile_n": 128},
        {"cluster_m": 2, "cluster_n": 2, "tile_n": 128, "tile_k": 128},  # each multicast share is in two stretches
        {"tile_m": 64, "tile_n": 64},
    ],
    ids=str,
)
@pytest.mark.parametrize("k", [8, 200] if SWEEP else [200])
def test_hopper_tiles_and_clusters(hopper, options, k):
    check_kernel(hopper, Choice(HopperConfig(**options)), 290, 530, k)


@pytest.mark.parametrize(
    "options",
    [
        {"tile_n": 208, "cluster_m": 2, "fusion": VARIANTS["silu"]["fusion"]},
        {"tile_m": 192, "tile_n": 96, "staging_buffers": 1, "a_major": "mn", "dtype": "f16"},
        {"tile_n": 80, "tma_store": False, "fusion": Fusion("f32", bias="f32", activation="relu")},
    ],
    ids=label,
)
def test_hopper_with_swapped_operands(hopper, options):
    config = HopperConfig(swapped=True, **options)
    check_kernel(hopper, Choice(config, band=2), 2 * config.tile_n + 21, 650, 150, pdl=True)
    check_kernel(hopper, Choice(config), 7, 24, 8, batches=2)


def test_more_tiles_than_a_real_gpu_has_ctas(hopper):
    check_kernel(hopper, Choice(HopperConfig(tile_m=64, tile_n=64), band=5), 64 * 12 + 1, 64 * 11 + 1, 24)
