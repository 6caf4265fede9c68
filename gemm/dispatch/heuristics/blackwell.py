"""Chooses among the kernels for GPUs with tcgen05. Nothing here has been timed on one."""

import functools
from dataclasses import replace
from typing import Any

from descriptors import KINDS
from descriptors.integers import ceil_div
from gemm.dispatch.heuristics import few_rows
from gemm.dispatch.heuristics.menus import Menu
from gemm.dispatch.heuristics.request import Request, buildable, stock_requests
from gemm.dispatch.heuristics.waves import by_cost
from gemm.kernels.configs import BlackwellConfig, Sm100Config, Sm100SplitKConfig
from gemm.kernels.configs.base import MAX_SPLITS, Config
from gemm.launches import Choice
from gemm.problem.formats import FORMATS, scaled_kind

_BITS_PER_CLOCK = 16 * 4096  # an SM multiplies 4096 pairs of 16-bit elements, and narrower ones in proportion
_LINE_BITS = 1024  # a stage is one 128-byte line deep
_SMALL_WEIGHTS = 2**21  # elements, below which the time to start outweighs the time to stream

_PAIR: dict[str, Any] = {"cta_group": 2, "cluster_m": 2}  # two CTAs share each MMA, which is 256 rows tall
_TILES: tuple[dict[str, Any], ...] = ({"tile_n": 128}, {"tile_n": 128, **_PAIR}, {"tile_n": 256, **_PAIR})
_SHORT_TILE: dict[str, Any] = {"tile_m": 64, "tile_n": 128}  # not for block scales, which come 128 rows at a time
_SWAPPED_ROWS = 64  # up to this many rows can be the MMA's N


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    tiled = _tiled_choices(request, arch, sm_count)
    if request.block_scaled or not few_rows.applies(request):
        return tiled
    without_tma, split_k = few_rows.rank(request, arch), _split_k(request, arch, sm_count)
    if request.n * request.k <= _SMALL_WEIGHTS:
        return [*without_tma, split_k, *tiled]
    return [split_k, *without_tma, *tiled]


def menu(request: Request, arch: str) -> Menu:
    """The kernels for the time model to choose from, for 16-bit operands."""
    return _menu(_kind(request), arch, with_split_k=few_rows.applies(request))


def sliced_menu(request: Request, arch: str) -> Menu:
    return _menu(_kind(request.as_slices()), arch, sliced=True, scheduler="static")


def stock_configs(arch: str, dtype: str) -> list[Config]:
    requests = stock_requests(dtype)
    tiled: list[Config] = [cfg for request in requests for cfg in _configs(request, arch)]
    if dtype in FORMATS:
        return tiled
    split = [_split_k_config(request, arch, clustered) for request in requests for clustered in (False, True)]
    return [*few_rows.stock_configs(arch, dtype), *split, *tiled]


def _tiled_choices(request: Request, arch: str, sm_count: int) -> list[Choice]:
    """The production kernel's tiles by their estimated cost, then the best one's variations, then the reference."""
    if request.block_scaled:
        products_per_clock = _BITS_PER_CLOCK // _element_bits(request)
        choices = by_cost(_configs(request, arch), request, sm_count, products_per_clock, least_rows=128)
    else:
        choices = [estimate.choice for estimate in _menu(_kind(request), arch).ranked(request, sm_count)]
    choices += map(Choice, _worth_timing(choices[0].config))
    return choices + [Choice(cfg) for cfg in buildable(BlackwellConfig, [{"arch": arch, **request.persistent_options}])]


def _kind(request: Request) -> Request:
    """All that `_configs` depends on."""
    return replace(request.without_sizes(), m=0 if request.m <= _SWAPPED_ROWS else _SWAPPED_ROWS + 1)


@functools.lru_cache(maxsize=256)
def _menu(kind: Request, arch: str, with_split_k: bool = False, **options: Any) -> Menu:
    splitting = [_split_k_config(kind, arch, clustered) for clustered in (False, True) if with_split_k]
    return Menu([*(replace(cfg, **options) for cfg in _configs(kind, arch)), *splitting])


def _configs(request: Request, arch: str) -> list[Sm100Config]:
    def config(seen: Request, **tile: Any) -> Sm100Config:
        tile_k = _LINE_BITS // _element_bits(request)
        return Sm100Config(arch=arch, b_dtype=seen.b_dtype, tile_k=tile_k, **seen.persistent_options, **tile)

    configs = []
    if request.m <= _SWAPPED_ROWS:
        configs.append(config(request.transposed(), tile_n=_SWAPPED_ROWS, swapped=True))
    if not request.block_scaled:
        configs.append(config(request, **_SHORT_TILE))
    return configs + [config(request, **tile) for tile in _TILES]


def _element_bits(request: Request) -> int:
    """As it lies in shared memory."""
    kind = scaled_kind(request.dtype, request.b_dtype or request.dtype) if request.block_scaled else "f16"
    return KINDS[kind].container_bits


def _worth_timing(best: Config) -> list[Sm100Config]:
    """Variations whose worth only a GPU can tell, for the autotuner."""
    assert isinstance(best, Sm100Config)
    variations = [replace(best, scheduler="static")]
    if best.cta_group == 2:
        variations.append(replace(best, cluster_n=2))
        if not best.block_scaled:
            variations.append(replace(best, tile_k=2 * best.tile_k))
    return variations


def _split_k(request: Request, arch: str, sm_count: int) -> Choice:
    """As many splits as keep to one wave. Clusters pack best onto the GPU in powers of two."""
    cfg = _split_k_config(request, arch, clustered=True)
    tiles, k_steps = ceil_div(request.n, cfg.tile_m), ceil_div(request.k, cfg.tile_k)
    most = min(sm_count // tiles, k_steps)
    splits = next(count for count in (MAX_SPLITS, 4, 2, 1) if count <= max(most, 1))
    return Choice(replace(cfg, clustered=splits > 1), splits)


def _split_k_config(request: Request, arch: str, clustered: bool) -> Sm100SplitKConfig:
    options = request.transposed().persistent_options
    del options["tma_store"]
    return Sm100SplitKConfig(arch=arch, tile_n=few_rows.MOST_ROWS, clustered=clustered, **options)
