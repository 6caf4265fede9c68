"""Fills a stage by TMA, for the persistent kernels: operands, their scales, multicast and CTA pairs.

The CTAs across a cluster need the same rows of A, and those down it the same rows of B (in pairs, every other one
does). Each loads only its share of such a tile, and multicasts it to the rest.
"""

from functools import partial
from typing import Any, NamedTuple

from cutlass import Uint32

from descriptors import ScaleLayout, TileLayout
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.parts.ring import Stage
from gemm.kernels.parts.scheduler import Tile
from tcgen05.ptx import Handle, TensorMapParameter, threads, tma
from tcgen05.tile import SharedTile


class Operand(NamedTuple):
    """The maps of (batches, rows, k) elements, and of their scales as (batches, blocks down, blocks across, words)."""

    elements: TensorMapParameter
    scales: TensorMapParameter


class Loader(Handle):
    """A whole warp calls each method."""

    def __init__(self, cfg: PersistentConfig, a: Operand, b: Operand) -> None:
        self._cfg, self._a, self._b = cfg, a, b
        rank = threads.block_index() % cfg.cluster_size
        self._down, self._across = rank % cfg.cluster_m, rank // cfg.cluster_m

    def prefetch_maps(self) -> None:
        for operand in (self._a, self._b):
            for tensor_map in operand if self._cfg.scale_tiles else [operand.elements]:
                tma.prefetch_map(tensor_map)

    def fill(self, stage: Stage, tile: Tile, step: Uint32, eviction: Any = None) -> None:
        """Start the loads that complete `stage.full`. A pair has one such barrier, its leader's, for both CTAs.

        `eviction` is for the problem's B, the weights.
        """
        cfg, down, across, group = self._cfg, self._down, self._across, self._cfg.cta_group
        half, k = down % group, step * cfg.tile_k
        stage.full.arrive_expecting(cfg.loaded_bytes * group, when=True if group == 1 else half == 0)

        same_rows = _ranks(first=down, count=cfg.cluster_n, step=cfg.cluster_m)
        same_columns = _ranks(first=across * cfg.cluster_m + half, count=cfg.cluster_m // group, step=group)
        column = tile.column + half * cfg.b_tile.rows
        a_eviction, b_eviction = cfg.oriented(None, eviction)
        load_a = partial(tma.load, barrier=stage.full, multicast=same_rows, eviction=a_eviction, cta_group=group)
        load_b = partial(load_a, multicast=same_columns, eviction=b_eviction)
        _load_share(load_a, stage.a, cfg.a_share, across, self._a, (tile.batch, tile.row, k))
        _load_share(load_b, stage.b, cfg.b_share, down // group, self._b, (tile.batch, column, k))

        if cfg.scale_tiles:
            for name, operand, row in (("a_scales", self._a, tile.row), ("b_scales", self._b, tile.column)):
                block = tile.batch, row // ScaleLayout.BLOCK_ROWS, step * cfg.scale_tiles[name].blocks[1], 0
                tma.load(stage.address(name), operand.scales, block, stage.full, cta_group=group)


def _load_share(load: Any, whole: SharedTile, share: TileLayout, index: Uint32, operand: Operand, corner: Any) -> None:
    """Load share number `index` of the tile at `corner`."""
    batch, row, k = corner
    start = whole.band(index, share.rows).address
    for box in share.boxes:
        at = row + index * share.rows + box.row, k + box.k
        at = at if share.major == "k" else at[::-1]
        load(start + whole.layout.offset(box.row, box.k), operand.elements, (batch, *at))


def _ranks(first: Uint32, count: int, step: int) -> Uint32 | None:
    """The multicast mask of `count` evenly spaced ranks, or None for just one."""
    return Uint32(sum(1 << i * step for i in range(count))) << first if count > 1 else None
