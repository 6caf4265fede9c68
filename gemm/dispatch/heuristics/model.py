"""Estimates how long a launch of a wgmma or tcgen05 kernel takes.

The tiles run in waves. Within a wave four things go on side by side, and the slowest decides: the busiest SM's steps
along K, the bytes that leave L2, the bytes that leave DRAM, and the energy, since a busy GPU is at its power limit.
Every quantity is a NumPy array with an entry for each launch, so one call weighs all the candidates.

Depths count 16-bit elements, so FP8's are halved. A gate doubles the weights' rows, as it does a tile's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from descriptors import architecture
from gemm.dispatch.heuristics.costs import Costs
from gemm.dispatch.heuristics.request import Request
from gemm.kernels.configs import HopperConfig
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.configs.tiled import TiledConfig
from gemm.launches import Choice
from tcgen05.pipeline.tile_store import CHUNK_ROWS

_LINE_BYTES, _LINE_DEPTH = 128, 64
_SECTOR_ELEMENTS = 16
_HARMLESS_ZEROS = 24  # lines: with more, a ragged tile falls behind the CTAs that share its weights
_SHARPNESS = 9  # the power of the norm within an SM, whose units hardly get in each other's way

# A cluster stays within one group of SMs, so all sizes but 1 and 2 leave some idle. Measured on an H100, by size.
_USABLE_SMS = np.array([0, 1, 1, 0.89, 0.91, 0.8, 0.8, 0.8, 0.91])


class Kernels(NamedTuple):
    """What the model knows of each candidate. The tile is the kernel's own, so a swapped one's width counts rows."""

    tile_m: Any
    tile_n: Any
    tile_k: Any
    swapped: Any
    persistent: Any
    cluster_m: Any
    splits: Any
    blocks_per_sm: Any
    stages: Any
    b_rows: Any
    """Those that a CTA holds, which is half the tile's width in a pair."""
    multiplying: Any
    """The cycles of one step's MMAs."""
    column_step: Any
    """A ragged tile slides back inside the operand by multiples of this."""
    stored_rows: Any
    """In all the TMA stores of one tile."""
    exposed: Any
    """The elements of a tile that the tensor cores must wait for the consumers to store."""
    waiting: Any
    """The cycles of a step for which an FP8 consumer waits for its own MMAs, before it can promote their sums."""
    parts: Any
    """How many times it does so in a step. This and the next two are zero for 16-bit operands."""
    scales: Any
    """The scales that each of its threads loads in a step."""
    promoters: Any
    """How many such consumers there are."""

    @classmethod
    def of(cls, choices: Sequence[Choice]) -> "Kernels":
        return cls(*np.array([_facts(choice) for choice in choices], np.float64).T)


class Sizes(NamedTuple):
    """What the model knows of the problem."""

    m: Any
    n: Any
    k: Any
    batches: Any
    slices: Any
    a_pitch: Any
    """The elements from one of A's lines to the next, if it is dense."""
    b_pitch: Any

    @classmethod
    def of(cls, request: Request, slices: Any = 1) -> "Sizes":
        m, n, k = request.m, request.n, request.k / (2 if request.fp8 else 1)
        pitches = k if request.a_major == "k" else m, k if request.b_major == "k" else n
        return cls(m, n * request.fusion.products, k, request.batches, slices, *pitches)


def tile_counts(kernels: Kernels, sizes: Sizes) -> tuple[Any, Any]:
    """How many clusters' tiles cover one result: down and across it, as the kernel sees it."""
    m, n = _oriented(kernels, sizes.m, sizes.n)
    return np.ceil(m / (kernels.tile_m * kernels.cluster_m)), np.ceil(n / kernels.tile_n)


def cycles(kernels: Kernels, sizes: Sizes, sm_count: int, costs: Costs) -> np.ndarray:
    """Of each launch, and of the one that adds up its slices if it has any."""
    down, across = tile_counts(kernels, sizes)
    clusters, cluster_size = sizes.batches * sizes.slices * down * across, kernels.cluster_m * kernels.splits
    room = sm_count * kernels.blocks_per_sm * _USABLE_SMS[cluster_size.astype(int)]
    resident = np.minimum(clusters, np.maximum(room // cluster_size, 1))
    steps = np.ceil(np.ceil(sizes.k / kernels.tile_k) / (kernels.splits * sizes.slices))

    step = _Step.of(kernels, sizes, costs)
    all_steps, dram_bytes = clusters * cluster_size * steps, _dram_bytes(kernels, sizes, steps, costs)
    energy = (all_steps * step.energy + costs.dram_energy * dram_bytes / _LINE_BYTES) / sm_count
    shared_limits = (
        all_steps * step.l2_lines * _LINE_BYTES / costs.l2_bytes_per_cycle,
        dram_bytes / costs.dram_bytes_per_cycle,
        energy / (1 + costs.headroom / (1 + energy / costs.warming)),
    )

    storing = costs.tile + costs.stored_row * kernels.stored_rows + costs.exposed_element * kernels.exposed

    def wave(count: Any) -> Any:
        ctas_on_an_sm = np.ceil(count * cluster_size / sm_count)
        pace = _slowest(_SHARPNESS, step.busy * ctas_on_an_sm, costs.load_latency / (kernels.stages - 1))
        on_an_sm = steps * pace + storing
        return _slowest(costs.overlap, on_an_sm, *(limit * count / clusters for limit in shared_limits))

    earlier_waves = np.ceil(clusters / resident) - 1
    running = earlier_waves * wave(resident) + wave(clusters - earlier_waves * resident)
    starting = costs.launch + costs.cluster * (cluster_size - 1)
    starting += costs.relaunch * earlier_waves * (1 - kernels.persistent)
    ending = kernels.tile_m * kernels.tile_n * (costs.last_tile + costs.reduction * (kernels.splits > 1))
    adding = costs.slice_sum + 4.0 * sizes.slices * sizes.m * sizes.n / costs.slice_bytes_per_cycle
    return starting + running + ending + adding * (sizes.slices > 1)


class _Step(NamedTuple):
    """What one CTA spends on one stage."""

    busy: Any
    l2_lines: Any
    energy: Any

    @classmethod
    def of(cls, kernels: Kernels, sizes: Sizes, costs: Costs) -> "_Step":
        tile_m, tile_n, depth = kernels.tile_m, kernels.tile_n, kernels.tile_k / _LINE_DEPTH
        m, n = _oriented(kernels, sizes.m, sizes.n)
        a_straddles, b_straddles = (
            pitch % _SECTOR_ELEMENTS > 0 for pitch in _oriented(kernels, sizes.a_pitch, sizes.b_pitch)
        )

        zeros = np.maximum(tile_m - m, 0) + np.maximum(tile_n - n, 0)
        ragged = (m > tile_m) * (-m % CHUNK_ROWS) + (n > tile_n) * (-n % tile_n % kernels.column_step)
        zeros += np.maximum(ragged - _HARMLESS_ZEROS, 0)
        filling = costs.line * (tile_m + kernels.b_rows) + costs.zero_line * zeros + costs.ragged_line * ragged
        a_lines = tile_m * (1 + costs.straddling * a_straddles)
        b_lines = tile_n / kernels.cluster_m * (1 + costs.straddling * b_straddles)  # a cluster fetches B once
        l2_lines = depth * (a_lines + b_lines)
        read_lines = depth * (tile_m + tile_m / 64 * kernels.b_rows)  # all of B is read for each 64 rows of A
        promoting = costs.part * kernels.parts + costs.scale * kernels.scales
        units = kernels.multiplying, depth * filling, costs.operand_line * read_lines, kernels.waiting + promoting
        busy = _slowest(_SHARPNESS, *units)
        energy = costs.multiply_energy * kernels.multiplying + costs.operand_energy * read_lines
        energy += costs.promotion_energy * kernels.promoters * promoting
        return cls(busy, l2_lines, energy + costs.l2_energy * l2_lines)


def _dram_bytes(kernels: Kernels, sizes: Sizes, steps: Any, costs: Costs) -> Any:
    """Each operand once, and some of it again for each further tile that needs it.

    CTAs that share an operand drift apart along K, until L2 no longer holds for one what the other has fetched. The
    split-K kernels also let L2 drop the weights first, so a line that two steps share is often fetched for both.
    """
    row_tiles, column_tiles = _oriented(kernels, *tile_counts(kernels, sizes))
    drifted = (sizes.slices > 1) * -np.expm1(-steps * kernels.tile_k / costs.drifting_depth)
    dropped = (1 - kernels.persistent) * costs.dropped
    weights = sizes.n * (1 + (drifted + dropped) * (row_tiles - 1) + dropped * (sizes.b_pitch % _LINE_DEPTH > 0))
    inputs = sizes.m * (1 + drifted * (column_tiles - 1))
    return 2.0 * sizes.batches * sizes.k * (weights + inputs)


def _facts(choice: Choice) -> Kernels:
    cfg = choice.config
    assert isinstance(cfg, TiledConfig)
    # A tcgen05 MMA of 64 rows leaves half of the tensor core idle.
    rows, rate = (max(cfg.tile_m, 128), 4096) if architecture(cfg.arch).has_tcgen05 else (cfg.tile_m, 2048)
    fp8 = cfg if isinstance(cfg, HopperConfig) and cfg.fp8 else None
    tile_k = cfg.tile_k // (2 if fp8 else 1)
    multiplying = rows * cfg.tile_n * tile_k / rate
    return Kernels(
        tile_m=cfg.tile_m,
        tile_n=cfg.tile_n,
        tile_k=tile_k,
        swapped=cfg.swapped,
        persistent=isinstance(cfg, PersistentConfig),
        cluster_m=cfg.cluster_size,
        splits=choice.splits,
        blocks_per_sm=cfg.blocks_per_sm,
        stages=cfg.stages,
        b_rows=cfg.b_tile.rows,
        multiplying=multiplying,
        column_step=fp8.column_step if fp8 else cfg.chunk_n if isinstance(cfg, PersistentConfig) else 8,
        stored_rows=cfg.cover_m * cfg.cover_n / cfg.staging_tile.k if isinstance(cfg, PersistentConfig) else 0,
        exposed=_exposed(cfg) if isinstance(cfg, HopperConfig) else 0,
        waiting=multiplying / fp8.consumers / fp8.parts_in_flight if fp8 else 0,
        parts=fp8.parts if fp8 else 0,
        scales=fp8.scales_in_a_step if fp8 else 0,
        promoters=fp8.consumers if fp8 else 0,
    )


def _exposed(cfg: HopperConfig) -> int:
    return cfg.fusion.products * cfg.cover_m * (cfg.cover_n - cfg.deferred_chunks * cfg.chunk_n)


def _oriented(kernels: Kernels, for_a: Any, for_b: Any) -> tuple[Any, Any]:
    return np.where(kernels.swapped, for_b, for_a), np.where(kernels.swapped, for_a, for_b)


def _slowest(power: float, *times: Any) -> Any:
    return sum(time**power for time in times) ** (1 / power)
