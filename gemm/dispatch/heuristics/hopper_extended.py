"""Chooses Hopper's tile for FP8, for groups and for a gate, by an estimate of the time that each would take."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

from descriptors.integers import ceil_div, round_up
from gemm.dispatch.heuristics.menus import tiles
from gemm.dispatch.heuristics.request import Request, buildable
from gemm.kernels.configs import HopperConfig
from gemm.launches import Choice

# `tile_k` is given for 16-bit elements, and is twice that for FP8. A swapped tile's width counts the result's rows.
_FP8 = [
    *tiles(128, 64, 96, 128, 160, 192, 256),
    *tiles(128, 256, cluster_m=2),
    *tiles(64, 128),
    *tiles(64, 32, 64, tile_k=128),
    *tiles(64, 16, 32, tile_k=128, swapped=True),
]
_GATED = [
    *tiles(128, 128, 192, 256),
    *tiles(128, 256, cluster_m=2),
    *tiles(64, 64, 128, tile_k=128),
    *tiles(128, 16, 64, swapped=True, slabs=2),
]
_GROUPED = [*tiles(128, 256), *tiles(128, 16, 64, swapped=True)]
_GROUPED_GATED = [*tiles(128, 256), *tiles(128, 16, 64, swapped=True, slabs=2)]

_MACS_PER_CYCLE = 2048  # of 16-bit elements, in one SM
_SPREAD = (0.7, 0.9, 1.0, 1.1, 1.3)  # of the groups' sizes round their mean, which is all that the host knows


@dataclass(frozen=True)
class Costs:
    """In cycles. They are fitted to put tiles in order, not to describe the chip."""

    shared_line: float = 1.6
    tile: float = 500
    stored_element: float = 0.04
    dram_bytes_per_cycle: float = 1900


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    tiles = sorted(configs(request, arch), key=lambda cfg: estimate(request, cfg, sm_count))
    return [Choice(cfg, band=_band(cfg, sm_count)) for cfg in tiles]


def configs(request: Request, arch: str) -> list[HopperConfig]:
    return _configs(replace(request, m=0, n=0, k=0, batches=1, groups=0), arch)


@functools.lru_cache(maxsize=256)
def _configs(request: Request, arch: str) -> list[HopperConfig]:
    def options(tile: dict[str, Any]) -> dict[str, Any]:
        seen = request.transposed() if tile.get("swapped") else request
        depth = tile.get("tile_k", 64) * (2 if request.fp8 else 1)
        return seen.persistent_options | {"arch": arch, "b_dtype": seen.b_dtype} | tile | {"tile_k": depth}

    if request.grouping:
        return buildable(HopperConfig, map(options, _GROUPED_GATED if request.fusion.gated else _GROUPED))
    return buildable(HopperConfig, map(options, _GATED if request.fusion.gated else _FP8))


def estimate(request: Request, cfg: HopperConfig, sm_count: int, costs: Costs = Costs()) -> float:
    height, width = cfg.oriented(cfg.cover_m * cfg.cluster_m, cfg.cover_n * cfg.cluster_n)
    sizes = [math.ceil(request.m / request.groups * x) for x in _SPREAD] if request.grouping else [request.m]
    down = sum(ceil_div(size, height) for size in sizes) / len(sizes) * (request.groups or request.batches)
    waves = math.ceil(down * ceil_div(request.n, width) / max(sm_count // cfg.cluster_size, 1))
    lines = round_up(request.k, cfg.tile_k) * (1 if request.fp8 else 2) / 128
    area = cfg.tile_m * cfg.tile_n
    line = max(area * 64 / _MACS_PER_CYCLE, costs.shared_line * (cfg.tile_m + cfg.tile_n))
    return waves * (lines * line + costs.tile + costs.stored_element * area)


def _band(cfg: HopperConfig, sm_count: int) -> int:
    """A wave needs the fewest operand rows from DRAM if its patch of the result is square."""
    return (
        8 if cfg.grouping else max(1, round(math.sqrt(sm_count * cfg.tile_m * cfg.tile_n) / cfg.tile_m / cfg.cluster_m))
    )
