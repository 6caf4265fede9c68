"""Estimates how long a wgmma kernel takes, from its waves and its bytes.

Three things run side by side, and the slowest decides: the busiest SM's stages, the bytes that leave L2, and the bytes
that leave DRAM. Only the order of the estimates matters, and that is much the same on every Hopper card.
"""

import math
from dataclasses import dataclass

from descriptors.integers import ceil_div
from gemm.dispatch.heuristics.request import Request
from gemm.kernels.configs import ClusterSplitKConfig, HopperConfig

WgmmaConfig = HopperConfig | ClusterSplitKConfig

_MACS_PER_CYCLE = 2048  # of one SM's tensor cores
_LOW_BAND = 4  # CTAs
_ROWS_KEPT_IN_L2 = 512  # an operand this short is at hand however far the CTAs drift
_WAVES_IN_STEP, _WAVES_TO_DRIFT = 10, 50  # CTAs keep together for ten waves, and are fully apart fifty later


@dataclass(frozen=True)
class Costs:
    """In cycles of a loaded SM. They are fitted to put tiles in order on H100 and H200, not to describe the chip."""

    shared_line: float = 1.6
    """For each 128 bytes that TMA writes into an SM."""
    missing_line: float = 2.4
    """For each line of zeros that it writes instead, where an operand is shorter than one tile."""
    load_latency: float = 1400
    stage: float = 15
    tile: float = 470
    stored_row: float = 0.65
    """For each row of each TMA store. Narrow and swapped chunks have more of them."""
    neighbours: float = 8
    """How many clusters with neighbouring numbers have their requests to L2 merged."""
    split_traffic: float = 4.0
    """CTAs that split K drift apart, so fewer of their requests are merged."""
    drift: float = 0.002
    """Persistent CTAs drift apart too. A 128 x 128 tile loses this share of its time for each wave of drift."""
    l2_bytes_per_cycle: float = 20000
    dram_bytes_per_cycle: float = 2800
    last_tile: float = 0.043
    """For each element of the last tile, whose store nothing hides."""
    reduction: float = 0.3
    """For each element of a tile that a cluster sums."""
    cluster: float = 170
    """For each further CTA of a cluster, to launch it and bring it into step."""
    relaunch: float = 1400
    """For each further wave of a kernel that is not persistent."""
    overlap: float = 2.3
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
    storing = costs.tile + (costs.stored_row * area / cfg.staging_tile.k if isinstance(cfg, HopperConfig) else 0)
    on_sm = waves * (steps * max(busy * sharing, costs.load_latency / (cfg.stages - 1)) + storing)

    # Neighbours cover a patch of tiles, and fetch each operand tile that it needs once.
    patch = max(costs.neighbours / splits, 1)
    band = band_height(request, cfg, sm_count) if persistent else rows if cfg.swapped else 1
    down = min(rows, patch, max(band, patch / columns))
    fetched = (down * height + patch / down * cfg.tile_n) / patch  # operand rows for each cluster
    from_l2 = clusters * splits * steps * 2 * cfg.tile_k * fetched / costs.l2_bytes_per_cycle
    from_l2 *= costs.split_traffic if splits > 1 else 1
    from_dram = 2 * request.batches * request.k * (m + n) / costs.dram_bytes_per_cycle

    slowest = sum(part**costs.overlap for part in (on_sm, from_l2, from_dram)) ** (1 / costs.overlap)
    if persistent and min(m, n) > _ROWS_KEPT_IN_L2:
        apart = min(max(waves // request.batches - _WAVES_IN_STEP, 0), _WAVES_TO_DRIFT)
        thinness = 64 / height + 64 / cfg.tile_n  # operand rows for each product, against a 128 x 128 tile's
        slowest *= 1 + costs.drift * apart * thinness**2
    ending = area * (costs.last_tile + costs.reduction * (splits > 1))
    return slowest + ending + costs.cluster * (size - 1) + costs.relaunch * (waves - 1) * (not persistent)


def band_height(request: Request, cfg: WgmmaConfig, sm_count: int) -> int:
    """How many clusters tall the bands of the tile order are.

    A wave needs the fewest operand rows from DRAM if its patch of the result is square. Where it covers the whole
    width anyway, low bands are better: CTAs with neighbouring numbers have their requests to L2 merged.
    """
    m, n = cfg.oriented(request.m, request.n)
    side, height = math.sqrt(sm_count * cfg.tile_m * cfg.tile_n), cfg.tile_m * cfg.cluster_size
    one_wave = ceil_div(m, cfg.tile_m) * ceil_div(n, cfg.tile_n) <= sm_count
    return _LOW_BAND // cfg.cluster_size if one_wave or n <= side else max(1, round(side / height))


def _resident_clusters(size: int, slots: int) -> int:
    """A cluster stays within one group of SMs. Pairs always fit; other sizes leave some SMs idle, as measured."""
    usable = 1.0 if size <= 2 else 0.89 if size in (3, 4, 8) else 0.78
    return max(1, math.floor(slots * usable / size))
