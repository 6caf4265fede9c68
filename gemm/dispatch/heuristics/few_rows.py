"""Offers the direct and warp split-K kernels, which run on every architecture, for a few rows."""

from gemm.dispatch.heuristics.request import Request, stock_fusions
from gemm.kernels.configs import DirectConfig, WarpSplitKConfig
from gemm.kernels.configs.base import MAX_GRID_Y, VECTOR, Config
from gemm.launches import Choice

MOST_ROWS = 32

_DIRECT_ROWS = 2
_TILES = (8, MOST_ROWS)


def applies(request: Request) -> bool:
    """Whether it is one matrix with few rows, and no more tiles than a grid's y can count."""
    return request.m <= MOST_ROWS and request.batches == 1 and request.n <= MAX_GRID_Y * WarpSplitKConfig.TILE_N


def rank(request: Request, arch: str) -> list[Choice]:
    """Nothing, unless both operands have whole vectors along K."""
    if not applies(request) or request.k % VECTOR or "mn" in (request.a_major, request.b_major):
        return []
    return [Choice(cfg) for cfg in _configs(arch, request) if request.m <= cfg.tile_m]


def stock_configs(arch: str, dtype: str) -> list[Config]:
    return [cfg for fusion in stock_fusions(dtype) for cfg in _configs(arch, Request(1, 1, 1, dtype, fusion=fusion))]


def _configs(arch: str, request: Request) -> list[DirectConfig | WarpSplitKConfig]:
    direct = DirectConfig(arch=arch, dtype=request.dtype, fusion=request.fusion, tile_m=_DIRECT_ROWS)
    return [
        direct,
        *(WarpSplitKConfig(arch=arch, dtype=request.dtype, fusion=request.fusion, tile_m=m) for m in _TILES),
    ]
