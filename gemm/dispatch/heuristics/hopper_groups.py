"""Chooses Hopper's tile for groups, by their mean size: only the GPU knows each one's. The limits are an H100's."""

import math
from typing import Any, NamedTuple

from gemm.dispatch.heuristics.hopper_extended import Options, persistent_configs
from gemm.dispatch.heuristics.request import Request
from gemm.kernels.configs import HopperConfig
from gemm.launches import Choice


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


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    rows = request.m / max(request.groups, 1)
    suited_first = sorted(_entries(request), key=lambda entry: rows > entry.rows or request.k > entry.depth)
    return [Choice(cfg) for cfg in _built(request, arch, suited_first)]


def configs(request: Request, arch: str) -> list[HopperConfig]:
    return _built(request, arch, _entries(request))


def _entries(request: Request) -> list[_ForGroups]:
    if request.fp8:
        return _GROUPED_FP8
    return _GROUPED_GATED if request.fusion.gated else _GROUPED


def _built(request: Request, arch: str, entries: list[_ForGroups]) -> list[HopperConfig]:
    return list(dict.fromkeys(persistent_configs(request.without_sizes(), arch, [entry.tile for entry in entries])))
