"""Chooses among the kernels for GPUs with wgmma. The lists of tiles bound how many kernels can ever be compiled."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from descriptors.integers import ceil_div, round_up
from gemm.dispatch.heuristics.menus import Menu, tiles
from gemm.dispatch.heuristics.request import TYPICAL_SM_COUNT, Request, buildable, stock_fusions
from gemm.kernels.configs import ClusterSplitKConfig, DirectConfig, HopperConfig, WarpSplitKConfig
from gemm.kernels.configs.base import MAX_SPLITS, VECTOR, Config
from gemm.kernels.configs.tiled import TiledConfig
from gemm.launches import Choice

Options = dict[str, Any]

# Every tile from about 128 x 96 up runs the tensor cores flat out, so widths are many: the one that best fills the
# last wave wins. A lone consumer takes deeper stages, which spread its waits over more work.
_PERSISTENT = [
    *tiles(64, 32, 48, 64, 80, 96, 112, 128, 160, tile_k=128),
    *tiles(64, 192, 224, 256),
    *tiles(128, *range(64, 257, 16)),
    *tiles(128, 256, cluster_m=2),
    *tiles(192, *range(96, 193, 16), staging_buffers=1),
]
# Swapped, the width counts the result's rows, so these have the heights that 64-row consumers cannot make.
_PERSISTENT_SWAPPED = [
    *tiles(64, 40, 48, 72, 80, 88, 96, 104, 112, 136, 144, tile_k=128),
    *tiles(128, 80, 88, 96, 104, 112, 120, 136, 144, 152, 160, 168, 176, 184, 208, 224),
    *tiles(192, 72, 80, 88, 104, 112, 120, 144, 160, staging_buffers=1),
]
_SPLIT = [*tiles(64, 32, 64, 96, 128, tile_k=128), *tiles(128, 64, 128)]
_SPLIT_SWAPPED = [*tiles(64, 48, 80, tile_k=128), *tiles(128, 112)]
_SPLIT_FOR_FEW_ROWS: list[Options] = [
    {"tile_k": 128, "blocks_per_sm": 2, "max_stages": 5},
    {"tile_k": 128, "blocks_per_sm": 3},
    {"tile_k": 256, "max_stages": 4},  # a deeper ring is slower where DRAM sets the pace
]
_SLICED = [
    *tiles(64, 64, 128, tile_k=128),
    *tiles(64, 256),
    *tiles(128, 64, 128, 160, 192, 256),
    *tiles(128, 128, 160, 256, cluster_m=2),
    *tiles(192, 192, staging_buffers=1),
]
_SLICED_SWAPPED = [*tiles(128, 64, 96, 144, 160, 176), *tiles(128, 144, cluster_m=2)]
_SLICED_NARROW = tiles(64, 32, tile_k=128)
_SLICED_NARROW_SWAPPED = [*tiles(64, 16, 32, tile_k=128), *tiles(128, 32, tile_k=128)]

_FEW_ROWS = (8, 16, 32)


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    if request.m > 1:  # so that the choice does not flicker between neighbours as a batch grows
        request = replace(request, m=next((rows for rows in _FEW_ROWS if request.m <= rows), round_up(request.m, 8)))
    menus = [menu(request, arch)]
    if _has_few_rows(request):  # a tuning file may name a tile of the other kind, or a bundle hold no better one
        menus.append(_tall_tiles(request.without_sizes(), arch))
    elif _has_few_rows(replace(request, m=request.m // 2)):
        menus.append(_flat_tiles(request.without_sizes(), arch, _FEW_ROWS[-1]))
    estimates = (estimate for one in menus for estimate in one.ranked(request, sm_count))
    return [*_without_tma(request, arch, sm_count), *(estimate.choice for estimate in estimates)]


def menu(request: Request, arch: str) -> Menu:
    """The wgmma kernels that suit the request's layouts and rows."""
    if _has_few_rows(request):
        return _flat_tiles(request.without_sizes(), arch, next(rows for rows in _FEW_ROWS if request.m <= rows))
    return _tall_tiles(request.without_sizes(), arch)


def sliced_menu(request: Request, arch: str) -> Menu:
    return _sliced_tiles(request.as_slices().without_sizes(), arch)


def stock_configs(arch: str, dtype: str) -> list[Config]:
    """Every kernel for `a @ b.T`, as linear layers have it, and the plain ones for a row-major `b`."""
    plain = Request(0, 0, 0, dtype, fusion=stock_fusions(dtype)[0])
    kinds = [*(replace(plain, fusion=fusion) for fusion in stock_fusions(dtype)), replace(plain, b_major="mn")]
    configs: list[Config] = []
    for request in (replace(kind, m=rows) for kind in kinds for rows in (1, *_FEW_ROWS, 2 * _FEW_ROWS[-1])):
        configs += menu(request, arch).configs
        for n, k in ((128, 2048), (128, 256), (4096, 4096)):  # one size for each rule of `_without_tma`
            configs += (choice.config for choice in _without_tma(replace(request, n=n, k=k), arch, TYPICAL_SM_COUNT))
    return list(dict.fromkeys(configs))


def _has_few_rows(request: Request) -> bool:
    return request.m <= _FEW_ROWS[-1] and request.a_major == "k" and request.batches == 1


def _without_tma(request: Request, arch: str, sm_count: int) -> Iterator[Choice]:
    """The kernels that save a microsecond of setting up, where that is more than they lose afterwards."""
    m, n, k = request.m, request.n, request.k
    if not _has_few_rows(request) or request.b_major != "k" or k % VECTOR:
        return
    common: Options = {"arch": arch, "dtype": request.dtype, "fusion": request.fusion}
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
def _flat_tiles(kind: Request, arch: str, rows: int) -> Menu:
    options = _split_options(kind.transposed(), arch) | {"swapped": True, "tile_m": 64, "tile_n": rows}
    candidates = (options | tile | {"clustered": split} for tile in _SPLIT_FOR_FEW_ROWS for split in (False, True))
    return Menu(buildable(ClusterSplitKConfig, candidates))


@functools.lru_cache(maxsize=256)
def _tall_tiles(kind: Request, arch: str) -> Menu:
    swappable = kind.a_major == "k"
    configs: list[TiledConfig] = []
    configs += _persistent(kind, arch, _in_whole_lines(_PERSISTENT, kind), _PERSISTENT_SWAPPED * swappable)
    if kind.batches == 1:
        upright = _split_options(kind, arch) | {"paired": kind.tma_store and kind.n % 2 == 0}
        swapped = _split_options(kind.transposed(), arch) | {"swapped": True}
        configs += buildable(ClusterSplitKConfig, (upright | tile for tile in _in_whole_lines(_SPLIT, kind)))
        configs += buildable(ClusterSplitKConfig, (swapped | tile for tile in _SPLIT_SWAPPED * swappable))
    return Menu(configs)


@functools.lru_cache(maxsize=256)
def _sliced_tiles(kind: Request, arch: str) -> Menu:
    upright = [*_SLICED_NARROW, *_in_whole_lines(_SLICED, kind)]
    swapped = [*_SLICED_NARROW_SWAPPED, *_in_whole_lines(_SLICED_SWAPPED, kind.transposed())]
    return Menu(_persistent(kind, arch, upright, swapped, sliced=True))


def _in_whole_lines(options: list[Options], kind: Request) -> list[Options]:
    """The tiles whose B, and each CTA's share of it, TMA loads in lines of 128 bytes. Shorter lines cost it as much."""
    return [tile for tile in options if kind.b_major == "k" or tile["tile_n"] // tile.get("cluster_m", 1) % 64 == 0]


def _persistent(
    kind: Request, arch: str, upright: list[Options], swapped: list[Options], **options: Any
) -> list[HopperConfig]:
    candidates = [kind.persistent_options | tile for tile in upright]
    candidates += [kind.transposed().persistent_options | _swapped_store(tile["tile_n"]) | tile for tile in swapped]
    return buildable(HopperConfig, ({"arch": arch} | candidate | options for candidate in candidates))


def _swapped_store(width: int) -> Options:
    """The usual stores take 16 or 32 rows. Other widths leave in a few equal parts, or else all at once."""
    if width % 16 == 0:
        return {"swapped": True}
    rows = next(rows for rows in (56, 40, width) if width % rows == 0)
    return {"swapped": True, "store_rows": rows, "staging_buffers": 1 if rows == width else 2}


def _split_options(kind: Request, arch: str) -> Options:
    return {name: value for name, value in kind.persistent_options.items() if name != "tma_store"} | {"arch": arch}
