"""The direct, warp split-K and cluster split-K kernels."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemm.kernels.configs import ClusterSplitKConfig, DirectConfig, Fusion, WarpSplitKConfig
from gemm.launches import Choice
from tests.gemm.operands import check_kernel

FUSIONS = [Fusion(), Fusion("f32", scaled=True, bias="bf16", activation="silu")]
vectors = st.integers(1, 200).map(lambda count: 8 * count)


@pytest.mark.parametrize("fusion", FUSIONS, ids=["plain", "fused"])
@settings(max_examples=6)
@given(m=st.integers(1, 5), n=st.integers(1, 30), k=vectors)
def test_direct(executor, fusion, m, n, k):
    check_kernel(executor, Choice(DirectConfig(arch=executor.arch, tile_m=2, fusion=fusion)), m, n, k, pdl=True)


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("fusion", FUSIONS, ids=["plain", "fused"])
@settings(max_examples=6)
@given(m=st.integers(1, 32), n=st.integers(1, 40), k=vectors, splits=st.integers(2, 8))
def test_warp_split_k(executor, fusion, clustered, m, n, k, splits):
    config = WarpSplitKConfig(arch=executor.arch, tile_m=16, warps=4, fusion=fusion, clustered=clustered)
    check_kernel(executor, Choice(config, splits if clustered else 1), m, n, k, pdl=True)


@pytest.mark.parametrize(
    "options",
    [
        {"tile_m": 64, "tile_n": 8, "tile_k": 128, "swapped": True},
        {"tile_m": 64, "tile_n": 32, "swapped": True, "a_major": "mn", "dtype": "f16", "fusion": FUSIONS[1]},
        {"tile_m": 128, "tile_n": 64, "fusion": Fusion(bias="bf16")},
        {"tile_m": 64, "tile_n": 64, "paired": True},
    ],
    ids=["swapped", "swapped and fused", "upright", "paired"],
)
@settings(max_examples=6)
@given(m=st.integers(1, 40), n=st.integers(1, 150), k=st.integers(1, 1200), splits=st.integers(1, 8))
def test_cluster_split_k(hopper, options, m, n, k, splits):
    n += n % 2 * options.get("paired", False)
    splits = min(splits, -(-k // options.get("tile_k", 64)))
    check_kernel(hopper, Choice(ClusterSplitKConfig(clustered=splits > 1, **options), splits), m, n, k, pdl=True)
