"""Chooses among the kernels for GPUs without TMA, and on any GPU for operands that TMA cannot take."""

from dataclasses import replace
from typing import Any

from gemm.dispatch.heuristics import few_rows
from gemm.dispatch.heuristics.request import Request, stock_requests
from gemm.dispatch.heuristics.waves import by_cost
from gemm.kernels.configs import AmpereConfig
from gemm.kernels.configs.base import Config
from gemm.launches import Choice

_PRODUCTS_PER_CLOCK = 1024  # of an A100's SM

_SQUARE: dict[str, Any] = {"blocks_per_sm": 2}
_SMALL: dict[str, Any] = {"tile_m": 64, "tile_n": 64, "tile_k": 64, "warp_m": 32, "warp_n": 32, "blocks_per_sm": 2}
_FLAT: dict[str, Any] = {"tile_m": 32, "tile_n": 32, "tile_k": 128, "warp_m": 16, "warp_n": 16}


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    tiled = by_cost(_configs(request, arch), request, sm_count, _PRODUCTS_PER_CLOCK)
    return [*few_rows.rank(request, arch), *tiled] if request.aligned else [*tiled, Choice(universal(request, arch))]


def stock_configs(arch: str, dtype: str) -> list[Config]:
    tiled = [cfg for request in stock_requests(dtype) for cfg in _configs(request, arch)]
    return [*few_rows.stock_configs(arch, dtype), *tiled]


def universal(request: Request, arch: str) -> AmpereConfig:
    """The one kernel that takes operands and results of any strides."""
    return _config(replace(request, a_major="k", b_major="k", a_alignment=2, b_alignment=2), arch, _SMALL)


def _configs(request: Request, arch: str) -> list[AmpereConfig]:
    tiles = [_SQUARE, _SMALL, _FLAT] if request.aligned else [_SQUARE, _SMALL]
    return [_config(request, arch, tile) for tile in tiles]


def _config(request: Request, arch: str, tile: dict[str, Any]) -> AmpereConfig:
    options: dict[str, Any] = request.persistent_options | tile | {"tma_store": False}
    return AmpereConfig(arch=arch, a_alignment=request.a_alignment, b_alignment=request.b_alignment, **options)
