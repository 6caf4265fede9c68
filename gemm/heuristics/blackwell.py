"""Chooses among the kernels for GPUs with tcgen05. Nothing here has been timed on one."""

from dataclasses import replace
from typing import Any

from descriptors import KINDS
from descriptors.integers import ceil_div
from gemm.heuristics import few_rows
from gemm.heuristics.request import Request, stock_requests
from gemm.heuristics.waves import by_cost
from gemm.kernels.configs import BlackwellConfig, Sm100Config, Sm100SplitKConfig
from gemm.kernels.configs.base import MAX_SPLITS, Config
from gemm.kernels.configs.formats import FORMATS, scaled_kind
from gemm.launches import Choice

_BITS_PER_CLOCK = 16 * 4096  # an SM multiplies 4096 pairs of 16-bit elements, and narrower ones in proportion
_LINE_BITS = 1024  # a stage is one 128-byte line deep
_SMALL_WEIGHTS = 2**21  # elements, below which the time to start outweighs the time to stream

_PAIR: dict[str, Any] = {"cta_group": 2, "cluster_m": 2}
_TILES: tuple[dict[str, Any], ...] = ({"tile_n": 128}, _PAIR | {"tile_n": 128}, _PAIR)
_SHORT: dict[str, Any] = {"tile_m": 64, "tile_n": 128}
_SWAPPED: dict[str, Any] = {"tile_n": 64, "swapped": True}


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    configs = _configs(request, arch)
    rate = _BITS_PER_CLOCK // KINDS[configs[0].kind].container_bits
    tiled = by_cost(configs, request, sm_count, rate, least_rows=128)
    tiled += [Choice(cfg) for cfg in _worth_timing(tiled[0].config)]
    if request.block_scaled:
        return tiled
    tiled.append(Choice(BlackwellConfig(arch=arch, **request.persistent_options)))
    if not few_rows.applies(request):
        return tiled
    small, split = few_rows.rank(request, arch), [_split_k(request, arch, sm_count)]
    return (small + split if request.n * request.k <= _SMALL_WEIGHTS else split + small) + tiled


def stock_configs(arch: str, dtype: str) -> list[Config]:
    requests = stock_requests(dtype)
    tiled: list[Config] = [cfg for request in requests for cfg in _configs(request, arch)]
    if dtype in FORMATS:
        return tiled
    split = [_split_k_config(request, arch, clustered) for request in requests for clustered in (False, True)]
    return [*few_rows.stock_configs(arch, dtype), *split, *tiled]


def _configs(request: Request, arch: str) -> list[Sm100Config]:
    formats = request.dtype, request.b_dtype or request.dtype
    kind = scaled_kind(*formats) if request.block_scaled else "f16"
    tiles = [*[_SWAPPED] * (request.m <= _SWAPPED["tile_n"]), *[_SHORT] * (not request.block_scaled), *_TILES]
    configs = []
    for tile in tiles:
        seen = request.transposed() if tile.get("swapped") else request
        depth = _LINE_BITS // KINDS[kind].container_bits
        configs.append(Sm100Config(arch=arch, b_dtype=seen.b_dtype, tile_k=depth, **seen.persistent_options, **tile))
    return configs


def _worth_timing(best: Config) -> list[Sm100Config]:
    """Variations whose worth only a GPU can tell, for the autotuner."""
    assert isinstance(best, Sm100Config)
    variations = [replace(best, scheduler="static")]
    if best.cta_group == 2:
        variations.append(replace(best, cluster_n=2))
        variations += [] if best.block_scaled else [replace(best, tile_k=2 * best.tile_k)]
    return variations


def _split_k(request: Request, arch: str, sm_count: int) -> Choice:
    """As many splits as keep to one wave. Clusters pack best onto the GPU in powers of two."""
    cfg = _split_k_config(request, arch, clustered=True)
    most = min(sm_count // ceil_div(request.n, cfg.tile_m), ceil_div(request.k, cfg.tile_k), MAX_SPLITS)
    splits = 1 << max(most, 1).bit_length() - 1
    return Choice(replace(cfg, clustered=splits > 1), splits)


def _split_k_config(request: Request, arch: str, clustered: bool) -> Sm100SplitKConfig:
    options = request.transposed().persistent_options
    del options["tma_store"]
    return Sm100SplitKConfig(arch=arch, tile_n=few_rows.MOST_ROWS, clustered=clustered, **options)
