"""Chooses among the kernels for GPUs with wgmma."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from descriptors.integers import ceil_div
from gemm.dispatch.heuristics.hopper_model import WgmmaConfig, band_height, estimate
from gemm.dispatch.heuristics.request import TYPICAL_SM_COUNT, Request, stock_fusions
from gemm.kernels.configs import ClusterSplitKConfig, DirectConfig, HopperConfig, WarpSplitKConfig
from gemm.kernels.configs.base import MAX_GRID_Y, MAX_SPLITS, VECTOR, Config
from gemm.launches import Choice

# Every tile from about 128 x 96 up runs the tensor cores flat out, so widths are many: the one that best fills the
# last wave wins. A lone consumer takes deeper stages, which spread its waits over more work.
_PERSISTENT: list[dict[str, Any]] = [
    *({"tile_m": 64, "tile_n": n, "tile_k": 128} for n in (32, 48, 64, 80, 96, 112, 128)),
    *({"tile_m": 64, "tile_n": n} for n in (192, 256)),
    *({"tile_m": 128, "tile_n": n} for n in range(64, 257, 16)),
    {"tile_m": 128, "tile_n": 256, "cluster_m": 2},
    *({"tile_m": 192, "tile_n": n, "staging_buffers": 1} for n in (96, 128, 160, 192)),
]
# Swapped, `tile_n` counts the result's rows, so these have the heights that 64-row consumers cannot make.
_PERSISTENT_SWAPPED: list[dict[str, Any]] = [
    *({"tile_m": 64, "tile_n": n, "tile_k": 128} for n in (80, 112)),
    *({"tile_m": 128, "tile_n": n} for n in (80, 96, 112, 144, 160, 176, 208, 224)),
    *({"tile_m": 192, "tile_n": n, "staging_buffers": 1} for n in (80, 112, 144)),
]
_SPLIT: list[dict[str, Any]] = [
    *({"tile_m": 64, "tile_n": n, "tile_k": 128} for n in (32, 64, 128)),
    *({"tile_m": 128, "tile_n": n} for n in (64, 128)),
]
_SPLIT_SWAPPED = {"tile_m": 64, "tile_k": 128, "swapped": True, "blocks_per_sm": 2, "max_stages": 5}

_FEW_ROWS = (8, 16, 32)
_ROW_BUCKETS = (1, *_FEW_ROWS, 64, 128, 256, 384, 512)  # a batch size that varies then compiles only a few kernels


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    fewest, most = (replace(request, m=rows) for rows in _bucket(request.m))
    weights = {fewest: 1, most: 2}  # batches are often padded to the round number that ends a bucket
    times = {
        _choice(most, cfg, splits, sm_count): sum(w * estimate(r, cfg, splits, sm_count) for r, w in weights.items())
        for cfg in _wgmma_configs(replace(most, m=min(most.m, _ROW_BUCKETS[-1]), n=most.n % 2, k=0), arch)
        for splits in _splits(most, cfg)
    }
    return [*_without_tma(most, arch, sm_count), *sorted(times, key=times.__getitem__)]


def stock_configs(arch: str, dtype: str) -> list[Config]:
    """Every kernel for `a @ b.T`, as linear layers have it, and the plain ones for a row-major `b`."""
    plain = Request(0, 0, 0, dtype, fusion=stock_fusions(dtype)[0])
    kinds = [*(replace(plain, fusion=fusion) for fusion in stock_fusions(dtype)), replace(plain, b_major="mn")]
    configs: list[Config] = []
    for request in (replace(kind, m=rows) for kind in kinds for rows in _ROW_BUCKETS):
        configs += _wgmma_configs(request, arch)
        for n, k in ((128, 2048), (128, 256), (4096, 4096)):  # one size for each rule of `_without_tma`
            configs += (choice.config for choice in _without_tma(replace(request, n=n, k=k), arch, TYPICAL_SM_COUNT))
    return list(dict.fromkeys(configs))


def _choice(request: Request, cfg: WgmmaConfig, splits: int, sm_count: int) -> Choice:
    if isinstance(cfg, HopperConfig):
        return Choice(cfg, band=band_height(request, cfg, sm_count))
    return Choice(cfg, splits)


def _bucket(m: int) -> tuple[int, int]:
    """The fewest and the most rows that get the same kernel as `m`."""
    return next(((low + 1, high) for low, high in itertools.pairwise((0, *_ROW_BUCKETS)) if m <= high), (m, m))


def _without_tma(request: Request, arch: str, sm_count: int) -> Iterator[Choice]:
    """The kernels that save a microsecond of setting up, where that is more than they lose afterwards."""
    m, n, k = request.m, request.n, request.k
    if (request.a_major, request.b_major, request.batches, k % VECTOR) != ("k", "k", 1, 0) or m > _FEW_ROWS[-1]:
        return
    common: dict[str, Any] = {"arch": arch, "dtype": request.dtype, "fusion": request.fusion}
    if m == 1 and n >= 4 * sm_count - 16 and k >= 2048:  # a warp for each SM's schedulers, and full loads for each
        yield Choice(DirectConfig(**common))
    tile_m = max(m, _FEW_ROWS[0])
    if n * k * tile_m**2 <= (160 * 2**20 if tile_m == 8 else 512 * 2**20):  # each CTA reads all of `a`
        splits = min(MAX_SPLITS, 2 * sm_count // ceil_div(n, WarpSplitKConfig.TILE_N), k // 256)
        if splits > 1:
            yield Choice(WarpSplitKConfig(tile_m=tile_m, warps=4, clustered=True, **common), splits)
        elif tile_m == 8:
            yield Choice(WarpSplitKConfig(**common))


@functools.lru_cache(maxsize=256)
def _wgmma_configs(request: Request, arch: str) -> list[WgmmaConfig]:
    """The tiles that suit the request's layouts and rows. Of `n`, only the parity counts."""
    options: dict[str, Any] = request.persistent_options | {"arch": arch}

    def suits(tile: dict[str, Any]) -> bool:
        """An N-major tile, and each CTA's share of one, is made of whole 128-byte lines."""
        return request.b_major == "k" or tile["tile_n"] // tile.get("cluster_m", 1) % 64 == 0

    configs: list[WgmmaConfig] = [HopperConfig(**tile, **options) for tile in _PERSISTENT if suits(tile)]
    if request.m > 2 * _FEW_ROWS[-1] and request.a_major == "k":
        swapped: dict[str, Any] = request.transposed().persistent_options | {"arch": arch, "swapped": True}
        configs += [HopperConfig(**tile, **swapped) for tile in _PERSISTENT_SWAPPED]
    if request.batches > 1:
        return configs
    paired = options.pop("tma_store") and request.n % 2 == 0
    if request.m > _FEW_ROWS[-1] or request.a_major == "mn":
        configs += [ClusterSplitKConfig(**tile, **options, paired=paired) for tile in _SPLIT if suits(tile)]
    if request.m <= 2 * _FEW_ROWS[-1] and request.a_major == "k":
        options |= _SPLIT_SWAPPED | {"a_major": request.b_major, "b_major": "k"}
        rows = min(max(request.m, _FEW_ROWS[0]), _FEW_ROWS[-1])
        configs += [ClusterSplitKConfig(tile_n=rows, clustered=clustered, **options) for clustered in (False, True)]
    return configs


def _splits(request: Request, cfg: WgmmaConfig) -> range:
    if isinstance(cfg, HopperConfig):
        return range(1, 2)
    if max(request.m, request.n) > MAX_GRID_Y * min(cfg.tile_m, cfg.tile_n):
        return range(0)
    return range(2, min(MAX_SPLITS, ceil_div(request.k, cfg.tile_k)) + 1) if cfg.clustered else range(1, 2)
