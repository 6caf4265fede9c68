"""Chooses among the kernels for GPUs that have TMA, but neither tcgen05 nor wgmma."""

from typing import Any

from gemm.dispatch.heuristics import few_rows
from gemm.dispatch.heuristics.request import Request, stock_requests
from gemm.dispatch.heuristics.waves import by_cost
from gemm.kernels.configs import Sm120Config
from gemm.kernels.configs.base import Config
from gemm.launches import Choice
from gemm.problem.formats import FORMATS

_PRODUCTS_PER_CLOCK = 512

_TILES: tuple[dict[str, Any], ...] = (
    {"warp_m": 32},
    {"tile_m": 64, "tile_n": 64, "tile_k": 64, "warp_m": 32, "warp_n": 32},
    {"tile_m": 32, "tile_n": 32, "tile_k": 64, "warp_m": 16, "warp_n": 16},
)
_SCALED_TILES: tuple[dict[str, Any], ...] = ({"warp_m": 32, "tile_k": 128},)


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    tiled = by_cost(_configs(request, arch), request, sm_count, _PRODUCTS_PER_CLOCK)
    return tiled if request.block_scaled else [*few_rows.rank(request, arch), *tiled]


def stock_configs(arch: str, dtype: str) -> list[Config]:
    tiled: list[Config] = [cfg for request in stock_requests(dtype) for cfg in _configs(request, arch)]
    return tiled if dtype in FORMATS else [*few_rows.stock_configs(arch, dtype), *tiled]


def _configs(request: Request, arch: str) -> list[Sm120Config]:
    tiles = _SCALED_TILES if request.block_scaled else _TILES
    return [Sm120Config(arch=arch, b_dtype=request.b_dtype, **request.persistent_options, **tile) for tile in tiles]
