"""A first-order cost of a tiled kernel: waves of tiles, each bound by its MMAs or by its loads.

The rates come from peak figures, and have been fitted to no GPU. They only have to put a few tiles in order.
"""

from collections.abc import Iterable

from descriptors.integers import ceil_div
from gemm.dispatch.heuristics.request import Request
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.launches import Choice

_BYTES_PER_CLOCK = 48  # from L2 to one SM
_UNHIDDEN = 0.5  # of the lesser cost, since loads and MMAs both need shared memory


def by_cost(
    configs: Iterable[PersistentConfig], request: Request, sm_count: int, products_per_clock: int, least_rows: int = 1
) -> list[Choice]:
    """The cheapest first, and in a tie the earliest. A tile with fewer than `least_rows` is no quicker to multiply."""

    def clocks(cfg: PersistentConfig) -> float:
        m, n = cfg.oriented(request.m, request.n)
        clusters = request.batches * ceil_div(m, cfg.cover_m * cfg.cluster_m) * ceil_div(n, cfg.cover_n * cfg.cluster_n)
        waves = ceil_div(clusters, max(1, sm_count // cfg.cluster_size))
        multiplying = max(cfg.tile_m, least_rows) * cfg.tile_n / products_per_clock
        lesser, greater = sorted([multiplying, cfg.stage_bytes / cfg.tile_k / _BYTES_PER_CLOCK])
        return waves * (greater + _UNHIDDEN * lesser)

    return [Choice(cfg) for cfg in sorted(configs, key=clocks)]
