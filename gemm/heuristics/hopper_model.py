"""Estimates how long a wgmma kernel takes, from its waves and its bytes.

Three things run side by side, and the slowest decides: the busiest SM's stages, the bytes that leave L2, and the bytes
that leave DRAM. Only the order of the estimates matters, and that is much the same on every Hopper card.
"""

import math
from dataclasses import dataclass

from descriptors.integers import ceil_div
from gemm.heuristics.request import Request
from gemm.kernels.configs import ClusterSplitKConfig, HopperConfig

WgmmaConfig = HopperConfig | ClusterSplitKConfig

_MACS_PER_CYCLE = 2048  # of one SM's tensor cores


@dataclass(frozen=True)
class Costs:
    """In cycles of a loaded SM. They are fitted to timings of the likely tiles of 460 shapes, on H100 and H200."""

    shared_line: float = 1.2
    """For each 128 bytes that TMA writes into an SM."""
    missing_line: float = 4.0
    """For each line of zeros that it writes instead, where an operand is shorter than one tile."""
    load_latency: float = 1300
    stage: float = 32
    tile: float = 350
    neighbours: float = 18
    """How many SMs have their requests to L2 merged, when they ask for the same lines."""
    split_traffic: float = 1.6
    """CTAs that split K drift apart, so fewer of their requests are merged."""
    l2_bytes_per_cycle: float = 5500
    dram_bytes_per_cycle: float = 2300
    last_tile: float = 0.058
    """For each element of the last tile, whose store nothing hides."""
    reduction: float = 0.14
    """For each element of a tile that a cluster sums."""
    cluster: float = 120
    """For each further CTA of a cluster, to launch it and bring it into step."""
    relaunch: float = 910
    """For each further wave of a kernel that is not persistent."""
    overlap: float = 4.7
    """The power of the norm that stands for "the slowest decides": near-equal costs get in each other's way."""


def estimate(request: Request, cfg: WgmmaConfig, splits: int, sm_count: int, costs: Costs = Costs()) -> float:
    """Cycles, less a part that every kernel pays alike."""
    persistent = isinstance(cfg, HopperConfig)
    m, n = cfg.oriented(request.m, request.n)
    height, size = cfg.tile_m * cfg.cluster_size, cfg.cluster_size * splits  # our clusters lie down the rows
    rows, columns = ceil_div(m, height), ceil_div(n, cfg.tile_n)
    clusters = request.batches * rows * columns
    resident = min(clusters, _resident_clusters(size, sm_count * cfg.blocks_per_sm))
    waves, sharing = ceil_div(clusters, resident), ceil_div(resident * size, sm_count)
    steps, area = ceil_div(ceil_div(request.k, cfg.tile_k), splits), cfg.tile_m * cfg.tile_n

    missing = max(0, cfg.tile_m - m) + max(0, cfg.tile_n - n)
    filling = (costs.shared_line * (cfg.tile_m + cfg.tile_n) + costs.missing_line * missing) * cfg.tile_k / 64
    busy = max(area * cfg.tile_k / _MACS_PER_CYCLE, filling) + costs.stage
    on_sm = waves * (steps * max(busy * sharing, costs.load_latency / (cfg.stages - 1)) + costs.tile)

    # A wave covers a patch of tiles. Each group of neighbours fetches the different operand tiles that it needs.
    patch_rows = min(rows, max(band_height(cfg, sm_count), resident / columns))
    group = costs.neighbours / cfg.cluster_size
    fetched = (
        _distinct(patch_rows * splits, group) * height + _distinct(resident / patch_rows * splits, group) * cfg.tile_n
    )
    from_l2 = clusters * splits / group * steps * 2 * cfg.tile_k * fetched / costs.l2_bytes_per_cycle
    from_l2 *= costs.split_traffic if splits > 1 else 1
    from_dram = 2 * request.batches * request.k * (m + n) / costs.dram_bytes_per_cycle

    slowest = sum(part**costs.overlap for part in (on_sm, from_l2, from_dram)) ** (1 / costs.overlap)
    ending = area * (costs.last_tile + costs.reduction * (splits > 1))
    return slowest + ending + costs.cluster * (size - 1) + costs.relaunch * (waves - 1) * (not persistent)


def band_height(cfg: WgmmaConfig, sm_count: int) -> int:
    """As many clusters down as make one wave's patch of the result square, which needs the fewest operand rows."""
    return max(1, round(math.sqrt(sm_count * cfg.tile_m * cfg.tile_n) / (cfg.tile_m * cfg.cluster_size)))


def _distinct(choices: float, draws: float) -> float:
    """How many different ones there are, on average, among `draws` picks from `choices`."""
    return choices * (1 - (1 - 1 / max(choices, 1)) ** draws)


def _resident_clusters(size: int, slots: int) -> int:
    """A cluster stays within one group of SMs. Pairs always fit; other sizes leave some SMs idle, as measured."""
    usable = 1.0 if size <= 2 else 0.89 if size in (3, 4, 8) else 0.78
    return max(1, math.floor(slots * usable / size))
