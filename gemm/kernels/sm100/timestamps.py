"""Records when each role of the production Blackwell kernel reaches each tile, to show which one waits."""

from typing import Any

from cutlass import Uint64

from descriptors.integers import ceil_div
from gemm.kernels.configs import TIMESTAMPS, Shape, Sm100Config
from gemm.kernels.parts.scheduler import Tile
from tcgen05.ptx import Handle, memory, threads


class Timestamps(Handle):
    """Writes nanoseconds to an array of (batches, tiles down, tiles across, events), if the configuration asks."""

    def __init__(self, cfg: Sm100Config, records: Any, shape: Shape) -> None:
        self._cfg, self._records = cfg, records
        self._shape = shape.seen_by(cfg)

    def mark(self, tile: Tile, event: str, when: Any = True) -> None:
        """A whole warp calls."""
        cfg, shape = self._cfg, self._shape
        if not cfg.timestamps:
            return
        row = tile.batch * ceil_div(shape.m, cfg.tile_m) + tile.row // cfg.tile_m
        record = Uint64(row * ceil_div(shape.n, cfg.cover_n) + tile.column // cfg.cover_n)
        place = memory.global_address(self._records) + (record * len(TIMESTAMPS) + TIMESTAMPS.index(event)) * 8
        exists = (tile.row < shape.m) & (tile.column < shape.n)  # a cluster may hang over an edge
        memory.store_global(place, [threads.nanoseconds()], when=exists & (threads.lane_index() == 0) & when)
