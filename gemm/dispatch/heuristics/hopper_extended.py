"""Chooses Hopper's tile for FP8, for a gate and for groups. The figures are fitted to timings on an H100."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from descriptors.integers import ceil_div
from gemm.dispatch.heuristics.menus import tiles
from gemm.dispatch.heuristics.request import Request, buildable
from gemm.kernels.configs import HopperConfig
from gemm.launches import Choice

Options = dict[str, Any]

# `tile_k` is given for 16-bit elements, and is twice that for FP8. A swapped tile's width counts the result's rows.
_FP8 = [
    *tiles(128, 64, 80, 96, 128, 160, 192, 224, 256),
    *tiles(128, 256, cluster_m=2),
    *tiles(64, 96, 128, 192),
    *tiles(64, 32, 48, 64, tile_k=128),
    *tiles(64, 16, 32, tile_k=128, swapped=True),
    *tiles(128, 48, swapped=True),
]
_GATED = [
    *tiles(128, 128, 160, 192, 224, 256),
    *tiles(128, 256, cluster_m=2),
    *tiles(64, 256),
    *tiles(64, 64, 96, 128, tile_k=128),
]


class _ForGroups(NamedTuple):
    """A tile, and the largest mean size of a group and depth for which it is the first choice."""

    tile: Options
    rows: float = math.inf
    depth: float = math.inf


def _swapped(tile_m: int, tile_n: int, **options: Any) -> Options:
    return {"tile_m": tile_m, "tile_n": tile_n, "swapped": True, **options}


_WIDE = {"tile_m": 128, "tile_n": 256}
_GROUPED = [
    _ForGroups(_swapped(64, 16, tile_k=128), rows=12),
    _ForGroups(_swapped(64, 32, tile_k=128), rows=24),
    _ForGroups(_swapped(128, 64, width_step=32), rows=52),
    _ForGroups(_swapped(128, 160, width_step=32, cluster_m=2), rows=144),
    _ForGroups(_swapped(128, 256, width_step=32, cluster_m=2), rows=210),
    _ForGroups(_swapped(256, 160, width_step=16, slabs=2), rows=300, depth=4096),
    _ForGroups(_WIDE, depth=1024),
    _ForGroups(_swapped(128, 256, width_step=32, cluster_m=2)),
]
_GROUPED_GATED = [
    _ForGroups(_swapped(128, 16, slabs=2), rows=12),
    _ForGroups(_swapped(128, 64, slabs=2), rows=52),
    _ForGroups(_swapped(256, 160, width_step=32, slabs=2), rows=300),
    _ForGroups(_WIDE),
]
_GROUPED_FP8 = [
    _ForGroups(_swapped(64, 16, tile_k=128), rows=12),
    _ForGroups({"tile_m": 64, "tile_n": 128}, rows=52),
    _ForGroups(_WIDE),
]


@dataclass(frozen=True)
class Costs:
    """In cycles. They are fitted to put tiles in order, not to describe the chip."""

    loaded_row: float
    """Each row that a CTA asks L2 for, in a line: 128 bytes of K."""
    step: float
    tile: float


_FP8_COSTS = Costs(loaded_row=2.7, step=47, tile=0)
_GATED_COSTS = Costs(loaded_row=0.8, step=236, tile=6500)
_SUMS_PER_CYCLE = 32  # that an SM's tensor cores advance by a line


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    if request.grouping:
        rows = request.m / max(request.groups, 1)
        menu = sorted(_menu_for_groups(request), key=lambda entry: rows > entry.rows or request.k > entry.depth)
        return [Choice(cfg, band=8) for cfg in _built(request, arch, [entry.tile for entry in menu])]
    costs = _FP8_COSTS if request.fp8 else _GATED_COSTS
    ranked = sorted(configs(request, arch), key=lambda cfg: estimate(request, cfg, sm_count, costs))
    return [Choice(cfg, band=_band(cfg, sm_count)) for cfg in ranked]


def configs(request: Request, arch: str) -> list[HopperConfig]:
    if request.grouping:
        return _built(request, arch, [entry.tile for entry in _menu_for_groups(request)])
    return _built(request, arch, _GATED if request.fusion.gated else _FP8)


def estimate(request: Request, cfg: HopperConfig, sm_count: int, costs: Costs) -> float:
    height, width = cfg.oriented(cfg.cover_m * cfg.cluster_m, cfg.cover_n * cfg.cluster_n)
    count = request.batches * ceil_div(request.m, height) * ceil_div(request.n, width)
    waves = ceil_div(count, max(sm_count // cfg.cluster_size, 1))
    rows, lines = cfg.tile_m + cfg.tile_n / cfg.cluster_m, cfg.tile_k / (128 if request.fp8 else 64)
    line = math.hypot(cfg.tile_m * cfg.tile_n / _SUMS_PER_CYCLE, costs.loaded_row * rows)
    return waves * (ceil_div(request.k, cfg.tile_k) * (lines * line + costs.step) + costs.tile)


def _menu_for_groups(request: Request) -> list[_ForGroups]:
    if request.fp8:
        return _GROUPED_FP8
    return _GROUPED_GATED if request.fusion.gated else _GROUPED


def _built(request: Request, arch: str, menu: list[Options]) -> list[HopperConfig]:
    kind = replace(request, m=0, n=0, k=0, batches=1, groups=0)
    return list(dict.fromkeys(cfg for tile in menu for cfg in _config_if_any(kind, arch, **tile)))


@functools.lru_cache(maxsize=1024)
def _config_if_any(request: Request, arch: str, **tile: Any) -> list[HopperConfig]:
    seen = request.transposed() if tile.get("swapped") else request
    depth = tile.get("tile_k", 64) * (2 if request.fp8 else 1)
    options = seen.persistent_options | {"arch": arch, "b_dtype": seen.b_dtype} | tile | {"tile_k": depth}
    return buildable(HopperConfig, [options])


def _band(cfg: HopperConfig, sm_count: int) -> int:
    """A wave needs the fewest operand rows from DRAM if its patch of the result is square."""
    return max(1, round(math.sqrt(sm_count * cfg.cover_m * cfg.cover_n) / (cfg.cover_m * cfg.cluster_m)))
