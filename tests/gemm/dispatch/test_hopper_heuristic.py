"""Which Hopper kernel a problem gets. Speed itself is for `tcgen05-gemm bench`."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from descriptors.integers import ceil_div
from gemm.dispatch.heuristics import Request, rank, stock_configs
from gemm.dispatch.heuristics.menus import with_band
from gemm.kernels.configs import ClusterSplitKConfig, DirectConfig, Fusion, HopperConfig, WarpSplitKConfig
from gemm.launches import Choice, compile_config

SMS = 132
STOCK = stock_configs("sm_90a", "bf16")


def best(m, n, k, sm_count=SMS, **options):
    return rank(Request(m, n, k, **options), "sm_90a", sm_count)[0]


@pytest.mark.parametrize(
    ("shape", "kernel"),
    [
        ((1, 8192, 8192), DirectConfig),
        ((4, 64, 4096), WarpSplitKConfig),
        ((24, 2048, 8192), ClusterSplitKConfig),
        ((256, 256, 32768), ClusterSplitKConfig),
        ((3333, 5000, 2048), HopperConfig),
    ],
)
def test_each_kernel_has_its_place(shape, kernel):
    assert type(best(*shape).config) is kernel


@settings(max_examples=50)
@given(st.integers(2000, 9000), st.integers(32, 200), st.sampled_from([78, 114, 132]))
def test_large_problems_fill_their_waves_on_any_card(m, blocks, sm_count):
    n = 128 * blocks
    cfg = best(m, n, 4096, sm_count).config
    rows, columns = cfg.oriented(m, n)
    tiles = ceil_div(rows, cfg.tile_m * cfg.cluster_m) * cfg.cluster_m * ceil_div(columns, cfg.tile_n)
    assert m * n / (ceil_div(tiles, sm_count) * sm_count * cfg.tile_m * cfg.tile_n) > 0.87


@pytest.mark.parametrize("weights", [(4096, 4096), (14336, 4096), (256, 7168)])
def test_a_growing_batch_keeps_to_a_bounded_set_of_kernels(weights):
    assert len({best(m, *weights).config for m in range(1, 513, 3)}) <= 32
    assert len({best(m, *weights).config for m in range(513, 16385, 61)}) <= 48


@pytest.mark.parametrize("m", [258, 300, 405, 530])
def test_the_tile_is_chosen_for_the_real_m(m):
    cfg = best(m, 28672, 3584).config
    height, _ = cfg.oriented(cfg.tile_m * cfg.cluster_m, cfg.tile_n)
    assert ceil_div(m, height) * height < 1.1 * m


@settings(max_examples=100)
@given(st.integers(1, 64) | st.integers(1, 5000), st.integers(1, 64) | st.integers(1, 4000), st.integers(1, 2000))
def test_a_bundle_holds_the_first_choice_for_any_linear_layer(m, n, k):
    for fusion in (Fusion(), Fusion(bias="bf16", activation="silu")):
        assert best(m, 8 * n, 8 * k, fusion=fusion).config in STOCK


def test_a_ragged_m_is_cut_into_heights_that_fit_it():
    cfg = best(3 * 208, 5632, 4096).config
    assert (cfg.swapped, cfg.tile_m, cfg.tile_n) == (True, 128, 208)


def test_thin_tiles_serve_few_waves_only():
    few, many = best(692, 5760, 8192).config, best(6150, 19456, 8192).config
    assert (few.tile_m, few.tile_n) == (64, 256)
    assert min(many.tile_m, many.tile_n) >= 128
    stacked = best(64, 64, 64, batches=50000).config  # many waves, but no tile shares an operand with another
    assert (stacked.tile_m, stacked.tile_n) == (64, 64)


def test_bands_are_low_unless_a_wave_covers_only_part_of_the_width():
    def band(m, n, **tile):
        return with_band(Choice(HopperConfig(**tile)), Request(m, n, 4096), SMS).band

    assert band(1400, 1024) == 4
    assert band(600, 1024) == 5  # all its rows of tiles, so that no second band reads the weights again
    assert band(400, 28672, tile_n=208, swapped=True) == 1
    assert band(8192, 8192, cluster_m=2) * 256 == pytest.approx(2080, rel=0.1)


def test_stacks_go_to_the_persistent_kernel():
    assert {type(choice.config) for choice in rank(Request(1, 4096, 4096, batches=3), "sm_90a", SMS)} == {HopperConfig}


HEAVIEST = Fusion("bf16", scaled=True, bias="f32", activation="gelu")


@pytest.mark.parametrize(
    "config",
    [
        HopperConfig(cluster_m=2, fusion=HEAVIEST),
        HopperConfig(tile_n=208, fusion=Fusion(bias="bf16", activation="silu")),
        HopperConfig(tile_m=192, tile_n=160, staging_buffers=1, fusion=HEAVIEST),
        best(8, 14336, 4096).config,
        HopperConfig(tile_n=224, swapped=True, fusion=HEAVIEST),
        HopperConfig(tile_n=184, swapped=True, store_rows=184, staging_buffers=1, fusion=HEAVIEST),
    ],
    ids=["widest", "most chunks", "fewest registers", "one split", "swapped", "one store"],
)
def test_the_assembler_neither_spills_nor_makes_wgmmas_wait_for_each_other(config):
    pytest.importorskip("cutlass")
    sass = compile_config(config).sass()
    assert not re.search(r"\b(STL|LDL)\b", sass)
    assert sass.count("WARPGROUP.DEPBAR") == 2
