"""FP8, groups, a gate and a residual, in each family of kernels. Between them the samples set every option."""

import random
from dataclasses import replace

import numpy as np
import pytest

from gemm.kernels.configs import (
    AmpereConfig,
    ClusterSplitKConfig,
    ConfigError,
    Fusion,
    HopperConfig,
    Sm100Config,
    Sm120Config,
)
from gemm.launches import Choice
from tests.assembling import with_cubin
from tests.gemm.kernels.test_variants import local_accesses
from tests.gemm.kernels.variants import PAIR, SMALL, chosen, crossed
from tests.gemm.products import Product, by_place

GATED = {"fusion": Fusion(scaled=True, bias="bf16", activation="relu", gated=True, residual="bf16")}
PLACED = {"fusion": Fusion("f32", scaled=True, bias="f32", activation=by_place, residual="f16")}
SCALED = {"fusion": Fusion(scaled=True), "tile_k": 128}
BLOCKS = SCALED | {"dtype": "fp8_1x128", "b_dtype": "fp8_128x128"}
SWAPPED_BLOCKS = SCALED | {"dtype": "fp8_128x128", "b_dtype": "fp8_1x128", "swapped": True}
ROWS = SCALED | {"dtype": "fp8_row", "b_dtype": "fp8_row_e5m2"}
STRIPS = SCALED | {"dtype": "fp8_1x128"}
GROUPS = {"grouping": "m"}
STATIC_GROUPS = GROUPS | {"scheduler": "static"}

HOPPER = chosen(
    [
        BLOCKS | {"cluster_m": 2},
        ROWS | GATED | GROUPS | {"tile_n": 128},
        SWAPPED_BLOCKS | GATED | {"tile_n": 16, "tile_k": 256, "slabs": 2},
        GATED | {"cluster_m": 2, "b_major": "mn"},
        PLACED | GROUPS | {"swapped": True, "tile_m": 256, "tile_n": 48, "slabs": 2, "width_step": 16, "cluster_m": 2},
    ],
    crossed([BLOCKS, ROWS, STRIPS], [{}, GATED, PLACED | GROUPS], [{"tile_n": 160}, {"tile_m": 64, "tile_n": 32}]),
    crossed([GROUPS], [{}, GATED, PLACED], [{"tile_n": 128}, {"tile_n": 128, "cluster_n": 2, "tma_store": False}]),
)
GATED_SPLIT_K = [
    ({"tile_m": 64, "tile_n": 32, "paired": True}, 3),
    ({"tile_m": 128, "tile_n": 16, "swapped": True, "a_major": "mn"}, 2),
    ({"tile_m": 128, "tile_n": 8, "swapped": True}, 1),
]
SM100 = chosen(
    [
        BLOCKS | GATED | PAIR | STATIC_GROUPS | {"tile_n": 128},
        ROWS | PLACED | {"swapped": True, "tile_n": 32},
        SCALED | GATED | STATIC_GROUPS | {"dtype": "mxfp8"},
    ],
    crossed([{}, ROWS, SCALED | {"dtype": "nvfp4", "tile_k": 256}], [GATED, PLACED | STATIC_GROUPS], [{}, PAIR]),
    crossed([SWAPPED_BLOCKS | {"tile_n": 32}, STRIPS | {"tile_m": 64, "tile_n": 64}], [{}, STATIC_GROUPS]),
)
SM120 = chosen(
    [BLOCKS | GATED | GROUPS, SCALED | PLACED | GROUPS | {"dtype": "nvfp4"}],
    crossed([{}, ROWS, STRIPS], [GATED, PLACED | GROUPS]),
)
AMPERE = chosen([SMALL | GATED | GROUPS | {"b_major": "mn", "tile_k": 64}], [PLACED, GATED, SMALL | PLACED | GROUPS])


def label(options):
    fusion = options.get("fusion", Fusion())
    names = [f"{name}={value}" for name, value in options.items() if name != "fusion"]
    return ",".join([*names, *["gated"] * fusion.gated, *["placed"] * fusion.sees_place])


def check(executor, cfg):
    """A ragged product of several tiles each way. Its groups are empty, of one row, and of more than a tile."""
    numbers = random.Random(repr(cfg.oriented(cfg.tile_m, cfg.tile_n)))
    height, width = cfg.oriented(cfg.cover_m * cfg.cluster_m, cfg.cover_n * cfg.cluster_n)
    sizes = (0, 1, 0, height + numbers.randint(1, 20), numbers.randint(2, 40), 0) if cfg.grouping else None
    m, n = sum(sizes) + 3 if sizes else height + numbers.randint(1, 60), width + 8 * numbers.randint(1, 7)
    k = 2 * cfg.tile_k + 32
    layout = {"formats": cfg.oriented(*cfg.formats), "majors": cfg.oriented(cfg.a_major, cfg.b_major)}
    storing = {"in_place": cfg.fusion.residual == cfg.fusion.dtype, "odd_rows": not cfg.tma_store}
    Product(m, n, k, fusion=cfg.fusion, sizes=sizes, **layout, **storing).run_kernel(executor, Choice(cfg, band=2))


@pytest.mark.parametrize("options", HOPPER, ids=label)
def test_hopper(hopper, options):
    check(hopper, HopperConfig(**options))


@pytest.mark.parametrize(("options", "splits"), GATED_SPLIT_K, ids=["upright", "swapped", "one split"])
def test_a_gate_in_hoppers_split_k(hopper, options, splits):
    cfg = ClusterSplitKConfig(**GATED, **options, clustered=splits > 1)
    m, n = cfg.oriented(cfg.cover_m + 5, cfg.cover_n + 6)
    layout = {"majors": cfg.oriented(cfg.a_major, cfg.b_major), "in_place": True}
    Product(m, n, 3 * cfg.tile_k + 8, fusion=cfg.fusion, **layout).run_kernel(hopper, Choice(cfg, splits))


@pytest.mark.parametrize("options", SM100, ids=label)
def test_sm100(blackwell, options):
    check(blackwell, Sm100Config(arch=blackwell.arch, **options))


@pytest.mark.parametrize("options", SM120, ids=label)
def test_sm120(scaled_sm120, options):
    check(scaled_sm120, Sm120Config(arch=scaled_sm120.arch, warp_m=32, **options))


@pytest.mark.parametrize("options", AMPERE, ids=label)
def test_ampere(ampere, options):
    check(ampere, AmpereConfig(arch=ampere.arch, **options))


@pytest.mark.parametrize("m", [132, 5], ids=["whole fours", "a part of one"])
def test_scales_that_lie_column_by_column_are_copied_in_fours_up_to_their_end(hopper, m):
    cfg = HopperConfig(**HOPPER[0])
    product = Product(m, 136, 256, formats=cfg.formats, fusion=cfg.fusion)
    pitch = -(-m // 4) * 4
    unpadded = np.full(pitch + m, np.nan, np.float32)  # the last column ends with its last scale
    scales = np.lib.stride_tricks.as_strided(unpadded, (m, 2), (4, 4 * pitch))
    scales[...] = product.a.scales
    product.a = replace(product.a, scales=scales)
    product.run_kernel(hopper, Choice(cfg))


def test_hoppers_widest_fp8_tile_does_not_spill():
    assert local_accesses(HopperConfig(**HOPPER[0])) == []


def test_the_scale_warp_runs_no_fence_that_would_wait_for_its_copies():
    sass = with_cubin(HopperConfig(**HOPPER[0]).compile()).sass()
    after_its_copies = sass[sass.index("LDGSTSBAR") :]
    assert "MEMBAR" not in after_its_copies[: after_its_copies.index("SYNCS.ARRIVE")]


@pytest.mark.parametrize(
    ("offsets", "sizes"),
    [
        ([20, 5, 30, -7], (20, 0, 10, 0)),
        ([-(2**31), 9, 2**31 - 1, 12], (0, 9, 31, 0)),
        ([0] * 33 + [3] + [1] * 31 + [38], (0,) * 33 + (3,) + (0,) * 31 + (35,)),
    ],
    ids=["falling", "past the ends", "many groups"],
)
def test_offsets_that_the_host_cannot_see_are_clamped(ampere, offsets, sizes):
    cfg = AmpereConfig(arch=ampere.arch, **AMPERE[0])
    product = Product(40, 24, 16, fusion=cfg.fusion, sizes=sizes, majors=("k", "mn"))
    product.offsets = np.int32(offsets)
    plan, arrays = product.prepared(ampere, Choice(cfg))
    plan._enqueue(product.out, plan._addresses_of(arrays), 0)
    product.check()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (HopperConfig, GATED | {"swapped": True}, "use slabs=2"),
        (ClusterSplitKConfig, GATED | {"swapped": True, "tile_m": 64, "tile_n": 8}, "is no whole MMA"),
        (HopperConfig, BLOCKS | {"tile_k": 64}, "FP8 is summed 128 deep"),
        (HopperConfig, BLOCKS | {"b_dtype": "bf16"}, "use two fp8 formats"),
        (HopperConfig, {"width_step": 16}, "for swapped 16-bit groups"),
        (Sm100Config, GROUPS, "scheduler='static'"),
        (Sm100Config, BLOCKS, "must fit in registers"),
        (Sm120Config, SCALED | GATED | {"dtype": "mxfp8", "warp_m": 32}, "each bring 128 rows of scales"),
    ],
)
def test_what_cannot_be_built_is_refused(kind, options, message):
    with pytest.raises(ConfigError, match=message):
        kind(**options)
