"""What configurations derive, what they refuse, and which problems a launch refuses them for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from descriptors import architecture
from gemm import GemmError
from gemm.kernels.configs import (
    AmpereConfig,
    BlackwellConfig,
    ConfigError,
    DirectConfig,
    Fusion,
    HopperConfig,
    Sm100Config,
    Sm100SplitKConfig,
    Sm120Config,
    WarpSplitKConfig,
)
from gemm.launches import Choice, gemm_launch
from gemm.problem import Problem
from gemm.problem.formats import FORMATS
from tcgen05.runtime import Simulator
from tests.gemm.kernels.variants import PAIR
from tests.gemm.operands import small_integers


def test_a_pair_halves_b_and_so_has_more_stages():
    alone, pair = Sm100Config(), Sm100Config(**PAIR)
    assert (alone.stage_bytes, alone.stages, alone.instruction.m) == (49_152, 4, 128)
    assert (pair.stage_bytes, pair.stages, pair.instruction.m) == (32_768, 6, 256)
    assert pair.columns.columns == 512 and Sm100Config(tile_n=48).columns.columns == 128


def test_tma_counts_narrow_elements_without_their_padding():
    cfg = Sm100Config(dtype="mxfp6", b_dtype="mxfp4", tile_n=128, tile_k=128)
    assert (cfg.stage_bytes, cfg.loaded_bytes) == (2 * 128 * 128 + 1024, 128 * 96 + 128 * 64 + 1024)


@settings(max_examples=300)
@given(
    dtype=st.sampled_from(["bf16", *FORMATS]),
    tile_m=st.sampled_from([64, 128]),
    tile_n=st.sampled_from([16, 24, 48, 64, 128, 192, 256]),
    tile_k=st.sampled_from([16, 40, 64, 128, 256, 512, 2048]),
    cluster_m=st.sampled_from([1, 2, 3, 4]),
    cluster_n=st.sampled_from([1, 2]),
    cta_group=st.sampled_from([1, 2]),
    b_major=st.sampled_from(["k", "k", "mn"]),
    swapped=st.booleans(),
)
def test_a_configuration_fits_the_chip_or_says_what_to_change(**options):
    try:
        cfg = Sm100Config(**options)
    except ConfigError as error:
        assert "use " in str(error) or str(error).endswith((" it", " up"))
        return
    assert cfg.stages >= 2 and cfg.plan.nbytes <= architecture(cfg.arch).shared_bytes
    assert cfg.columns.used <= 512 and cfg.chunks_before_release * cfg.chunk_n >= cfg.overlap
    assert cfg.b_share.rows * cfg.cluster_m == cfg.tile_n and cfg.tile_n % cfg.chunk_n == 0


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (Sm100Config, {"arch": "sm_120a"}, "does not have tcgen05"),
        (Sm100Config, {"cta_group": 2}, "use cluster_m = 2"),
        (Sm100Config, PAIR | {"tile_m": 64}, "tile_m is 64"),
        (Sm100Config, {"tile_n": 264}, "tile_n is 264"),
        (Sm100Config, {"cluster_m": 4, "cluster_n": 4}, "at most 8"),
        (Sm100Config, {"cluster_m": 4, "tile_n": 16}, "would load 4 rows"),
        (Sm100Config, {"tile_k": 256}, "two stages"),
        (Sm100Config, {"scheduler": "clc"}, "'dynamic' or 'static'"),
        (Sm100Config, {"dtype": "f32"}, "use f16 or bf16"),
        (Sm100Config, {"dtype": "mxfp8"}, "scales come 128 deep"),
        (Sm100Config, {"dtype": "nvfp4", "b_dtype": "mxfp4"}, "one type of scale"),
        (Sm100Config, {"dtype": "nvfp4", "tile_n": 192}, "128 rows at a time"),
        (Sm100Config, {"dtype": "nvfp4", "b_major": "mn"}, "blocks run along K"),
        (Sm100SplitKConfig, {"tile_n": 12}, "tile_n is 12"),
        (Sm120Config, {"arch": "sm_80"}, "does not have TMA"),
        (Sm120Config, {"arch": "sm_90a", "dtype": "nvfp4"}, "does not have block-scaled mma.sync"),
        (Sm120Config, {"tile_n": 256}, "registers"),
        (Sm120Config, {"cluster_m": 2}, "works alone"),
        (AmpereConfig, {"warp_n": 48}, "warp_n is 48"),
        (AmpereConfig, {"a_alignment": 6}, "alignment is 6"),
        (AmpereConfig, {"tile_k": 48}, "cannot share"),
        (AmpereConfig, {"dtype": "mxfp8"}, "no scales"),
        (AmpereConfig, {"tile_m": 0}, "tile_m is 0"),
        (AmpereConfig, {"tile_k": 32.0}, "tile_k is 32.0"),
        (BlackwellConfig, {"arch": "sm_90a"}, "does not have tcgen05"),
        (BlackwellConfig, {"raster": "k"}, "raster is 'k'"),
        (BlackwellConfig, {"tile_n": 272}, "n = 272"),
        (HopperConfig, {"arch": "sm_100a"}, "does not have wgmma"),
        (HopperConfig, {"cluster_m": 3}, "powers of two"),
        (HopperConfig, {"tile_k": 24}, "16 deep"),
        (DirectConfig, {"arch": "sm_80", "warps": 33}, "at most 32"),
        (WarpSplitKConfig, {"arch": "sm_80", "clustered": True}, "does not have thread-block clusters"),
        (Fusion, {"dtype": "fp16"}, "dtype is 'fp16'.*'f16'"),
        (Fusion, {"activation": "tanh"}, "activation is 'tanh'.*'silu'"),
        (Choice, {"config": HopperConfig(), "band": 0}, "band is 0"),
        (Choice, {"config": HopperConfig(), "splits": 2}, "clustered"),
        (Choice, {"config": Sm100SplitKConfig(), "splits": 9}, "1 to 8"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)[:40]),
)
def test_refused_configurations(kind, options, message):
    with pytest.raises(ConfigError, match=message):
        kind(**options)


@pytest.mark.parametrize(
    ("cfg", "k", "n", "message"),
    [
        (AmpereConfig(), 12, 8, "no 16-byte k-major loads"),
        (Sm120Config(), 12, 8, "no aligned k-major rows"),
        (Sm100Config(), 8, 5, "do not start and end on 16 bytes"),
        (Sm100Config(dtype="f16"), 8, 8, "the kernel is for"),
        (Sm100Config(dtype="nvfp4"), 8, 8, "the kernel is for"),
        (Sm100Config(fusion=Fusion("f32")), 8, 8, "change its fusion"),
        (Sm100Config(fusion=Fusion(activation="relu")), 8, 8, "activation is None"),
        (AmpereConfig(), 8, 0, "cannot be empty"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_refused_problems(cfg, k, n, message):
    a, b = small_integers((4, k)), small_integers((n, k))
    with pytest.raises(ConfigError, match=message):
        gemm_launch(Problem(a, b, np.empty((4, 8), a.dtype)[:, :n]), Choice(cfg), Simulator(cfg.arch))


@pytest.mark.parametrize(("b", "message"), [([[1.0]], "DeviceArray.of"), (small_integers((8,)), "two matrices")])
def test_a_problem_holds_matrices(b, message):
    a = small_integers((8, 8))
    with pytest.raises(GemmError, match=message):
        Problem(a, b, np.empty_like(a))
