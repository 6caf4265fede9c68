"""Hopper's menus for FP8 and for a gate. As those of `hopper.py`, they bound how many kernels can ever be compiled."""

import functools
from collections.abc import Iterable
from typing import Any

from gemm.dispatch.heuristics.menus import Menu, tiles
from gemm.dispatch.heuristics.request import Request, buildable
from gemm.kernels.configs import ClusterSplitKConfig, HopperConfig
from gemm.kernels.configs.tiled import TiledConfig
from gemm.launches import Choice
from gemm.problem.formats import FP8_FORMATS

Options = dict[str, Any]

# `tile_k` is given for 16-bit elements, and is twice that for FP8. A swapped tile's width counts the result's rows.
_FP8 = [
    *tiles(64, 16, 32, 48, 64, 80, 96, 128, tile_k=128),
    *tiles(64, 160),
    *tiles(128, 64, 80, 96, tile_k=128),
    *tiles(128, 96, 144, 160, 224, 256),
    *tiles(128, 128, 192, staging_buffers=1),
    *tiles(64, 16, 32, tile_k=256, swapped=True),
    *tiles(64, 48, tile_k=128, swapped=True),
    *tiles(128, 32, swapped=True),
]
_FP8_BY_ROWS = tiles(128, 80, 96, swapped=True)  # by blocks, these would load a scale for every column in every step
_FP8_SLICED = [*tiles(64, 64, tile_k=128), *tiles(64, 128), *tiles(128, 128)]

# Half of the weights' side of a tile is the gate.
_GATED_FP8 = [*tiles(64, 64, 96, 128, tile_k=128), *tiles(64, 192, 256), *tiles(128, 128, 192, 256)]
_GATED = [
    *tiles(64, 64, 96, 128, 160, tile_k=128),
    *tiles(64, 192, 224, 256),
    *tiles(128, *range(128, 257, 32)),
    *tiles(128, 224, 256, cluster_m=2),
    *tiles(192, 128, 160, 192, staging_buffers=1),
    *tiles(128, 16, 32, tile_k=128, slabs=2, swapped=True),
    *tiles(128, 32, 80, 96, 112, 144, slabs=2, swapped=True),
    *tiles(256, 16, 80, 96, 144, 160, slabs=2, swapped=True),
]
_GATED_FOR_FEW_ROWS = [
    *tiles(128, 8, 16, 32, blocks_per_sm=2, max_stages=5, swapped=True),
    *tiles(128, 8, 16, 32, tile_k=128, swapped=True),
]


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    return [estimate.choice for estimate in menu(request, arch).ranked(request, sm_count)]


def menu(request: Request, arch: str) -> Menu:
    return _menu(request.without_sizes(), arch)


def sliced_menu(request: Request, arch: str) -> Menu:
    """The kernel that adds up slices takes no gate."""
    return Menu([]) if request.fusion.gated else _sliced_menu(request.as_slices().without_sizes(), arch)


def persistent_configs(kind: Request, arch: str, listed: Iterable[Options]) -> list[HopperConfig]:
    """Those of the tiles that can be built for this kind of request."""
    return [cfg for tile in listed for cfg in _persistent(kind, arch, **tile)]


@functools.lru_cache(maxsize=256)
def _menu(kind: Request, arch: str) -> Menu:
    if kind.fp8:
        listed = _FP8 if FP8_FORMATS[kind.dtype].depth else _FP8 + _FP8_BY_ROWS
        return Menu(persistent_configs(kind, arch, _GATED_FP8 if kind.fusion.gated else listed))
    configs: list[TiledConfig] = [*persistent_configs(kind, arch, _GATED)]
    if kind.batches == 1:
        options = kind.transposed().persistent_options | {"arch": arch}
        del options["tma_store"]
        candidates = (options | tile | {"clustered": split} for tile in _GATED_FOR_FEW_ROWS for split in (False, True))
        configs += buildable(ClusterSplitKConfig, candidates)
    return Menu(configs)


@functools.lru_cache(maxsize=256)
def _sliced_menu(kind: Request, arch: str) -> Menu:
    return Menu(persistent_configs(kind, arch, (tile | {"sliced": True} for tile in _FP8_SLICED)))


@functools.lru_cache(maxsize=1024)
def _persistent(kind: Request, arch: str, **tile: Any) -> list[HopperConfig]:
    seen = kind.transposed() if tile.get("swapped") else kind
    depth = tile.get("tile_k", 64) * (2 if kind.fp8 else 1)
    return buildable(
        HopperConfig, [seen.persistent_options | tile | {"arch": arch, "b_dtype": seen.b_dtype, "tile_k": depth}]
    )
