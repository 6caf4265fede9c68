"""Hopper's stock kernels for FP8, groups and gates. On a GPU, these tests need only a stock bundle, and no DSL."""

import pytest

from gemm.bench.expert_suites import EXPERT_DRAWS
from gemm.bench.suites import draw
from gemm.cli.workloads import request_of
from gemm.dispatch.bundling import extended_configs, scaled_configs
from gemm.dispatch.divisions import Division, kernels_of
from gemm.dispatch.heuristics import engines
from gemm.kernels.configs import ClusterSplitKConfig, Fusion, HopperConfig
from gemm.launches import Choice
from tests.conftest import StrictSimulator
from tests.gemm.kernels.variants import SWEEP
from tests.gemm.products import Product

ARCH = "sm_90a"
STOCK = [*extended_configs(ARCH, "bf16"), *scaled_configs(ARCH, "fp8_1x128"), *scaled_configs(ARCH, "fp8_row")]
TILES = [
    cfg
    for cfg in dict.fromkeys(STOCK)
    if isinstance(cfg, HopperConfig | ClusterSplitKConfig) and cfg.a_major == cfg.b_major == "k"
]


def choice_of(cfg):
    return Choice(cfg, 3 if cfg.clustered else 1)


def label(cfg):
    options = *cfg.formats, *["gated"] * cfg.fusion.gated, cfg.fusion.dtype
    return f"{choice_of(cfg).name} {' '.join(options)}"


@pytest.mark.parametrize("suite", EXPERT_DRAWS)
def test_a_stock_bundle_holds_each_suites_first_choices(suite):
    for request in map(request_of, draw(suite, 0, 200)):
        assert set(kernels_of(engines(request, ARCH, 132)[0], request.fusion)) <= set(STOCK), request


@pytest.mark.parametrize("cfg", TILES, ids=label)
def test_each_tile_on_a_ragged_product(hopper, cfg):
    if isinstance(hopper, StrictSimulator) and not SWEEP:
        pytest.skip("it compiles over a hundred kernels: set SWEEP=1")
    height, width = cfg.oriented(cfg.cover_m, cfg.cover_n)
    m, n, k = 2 * height + 5, width + 24, 3 * cfg.tile_k + 16
    sizes = (0, 1, height + 2, height) if getattr(cfg, "grouping", None) else None
    engine, fusion = (Division(Choice(cfg), 2), Fusion()) if cfg.sliced else (choice_of(cfg), cfg.fusion)
    Product(m, n, k, cfg.oriented(*cfg.formats), fusion, sizes).run_kernel(hopper, engine)


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n", "k"), [(3, 1032, 4096), (70, 264, 16384), (600, 2056, 1040), (2100, 4104, 528)])
@pytest.mark.parametrize("formats", [("bf16", "bf16"), ("fp8_1x128", "fp8_128x128"), ("fp8_row", "fp8_row")], ids=str)
@pytest.mark.parametrize("gated", [False, True], ids=["plain", "gated"])
def test_whole_calls(gated, formats, m, n, k):
    fusion = Fusion(activation="silu", gated=True) if gated else Fusion()
    Product(m, n, k, formats, fusion).run(backend="generated")
