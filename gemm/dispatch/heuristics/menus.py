"""A fixed list of kernels, which the time model puts in order for each problem."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from descriptors.integers import ceil_div
from gemm.dispatch.heuristics import model
from gemm.dispatch.heuristics.costs import costs_for
from gemm.dispatch.heuristics.request import Request
from gemm.kernels.configs.base import MAX_GRID_Y, MAX_SPLITS
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.configs.tiled import TiledConfig
from gemm.launches import Choice

_SPLITS = range(2, MAX_SPLITS + 1)
_LOW_BAND = 4  # CTAs
_LEAST_STEPS_IN_A_SLICE = 4


class Estimate(NamedTuple):
    cycles: float
    choice: Choice
    slices: int = 1


class Menu:
    """A clustered split-K kernel is on it once for each number of splits."""

    def __init__(self, configs: Iterable[TiledConfig]) -> None:
        self.configs = list(configs)
        self._choices = [Choice(cfg, count) for cfg in self.configs for count in (_SPLITS if cfg.clustered else [1])]
        self._kernels = model.Kernels.of(self._choices) if self._choices else None

    def ranked(self, request: Request, sm_count: int, count: int | None = None) -> list[Estimate]:
        """The first `count` that can compute the request, quickest first. Sliced ones get the slices to fill a wave."""
        if (kernels := self._kernels) is None:
            return []
        first, sizes = self.configs[0], model.Sizes.of(request)
        steps = np.ceil(sizes.k / kernels.tile_k)
        down, across = model.tile_counts(kernels, sizes)
        slices = np.ones_like(steps)
        if first.sliced:
            slices = np.minimum(sm_count // (down * across * kernels.cluster_m), steps // _LEAST_STEPS_IN_A_SLICE)
            possible = slices > 1
        else:
            fits_a_grid = np.maximum(down, across) <= MAX_GRID_Y
            possible = (kernels.splits <= steps) & ((kernels.persistent > 0) | fits_a_grid)
        sizes = sizes._replace(slices=np.maximum(slices, 1))
        cycles = model.cycles(kernels, sizes, sm_count, costs_for(first.arch, request.gpu))
        order = [index for index in np.argsort(cycles, kind="stable") if possible[index]][:count]
        return [Estimate(cycles[i], with_band(self._choices[i], request, sm_count), int(slices[i])) for i in order]


def tiles(tile_m: int, *widths: int, **options: Any) -> list[dict[str, Any]]:
    """The options of a row of tiles that differ only in their widths."""
    return [{"tile_m": tile_m, "tile_n": width, **options} for width in widths]


def with_band(choice: Choice, request: Request, sm_count: int) -> Choice:
    """Set how many clusters tall the bands of a persistent kernel's tile order are.

    CTAs with neighbouring numbers have their requests to L2 merged, so it pays to have them share the weights: they
    lie down a low band, or, in a swapped kernel, along a still lower one. But a wave in low bands reaches far across
    the result, so on a wide one the bands are made tall enough for a square patch, which needs least from DRAM.
    """
    cfg = choice.config
    if not isinstance(cfg, PersistentConfig):
        return choice
    m, n = cfg.oriented(request.m, request.n)
    down, across = ceil_div(m, cfg.cover_m), ceil_div(n, cfg.cover_n)
    side = math.sqrt(sm_count * cfg.tile_m * cfg.tile_n)
    if down * across > sm_count and n * cfg.tile_n / cfg.cover_n > side * (2 if cfg.swapped else 1):
        ctas = round(side / cfg.tile_m)
    elif cfg.swapped:
        ctas = 1 if across <= _LOW_BAND else 2
    else:
        ctas = down if _LOW_BAND < down < 2 * _LOW_BAND else _LOW_BAND  # a second band would read the weights again
    return Choice(cfg, band=max(1, ceil_div(ctas, cfg.cluster_size)))
