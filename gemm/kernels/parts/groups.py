"""The tiles of a product in groups of rows, whose sizes only the GPU knows.

Every warp works them out for itself, 32 groups at a time: each lane reads one group's end, and two scans across the
warp give every group its rows and its tiles. The first is a running maximum within the result, so offsets that fall or
pass the end only make groups shorter.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import cutlass
from cutlass import Int32, Int64, Uint32, Uint64

from descriptors.integers import ceil_div
from gemm.kernels.configs import Shape
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.parts.scheduler import PersistentTiles, Rows, Tile
from tcgen05.pipeline import in_bands
from tcgen05.ptx import Handle, Out, Variable, emit, loop, memory, threads


class GroupedTiles(Handle):
    """Like `PersistentTiles`, with a tile's group as its `batch`. `shape` is as the kernel sees it.

    Within a group, the tiles that need the same weights are neighbours, so those come from DRAM once.
    """

    def __init__(self, cfg: PersistentConfig, shape: Shape, band: Uint32) -> None:
        self._cfg, self._shape, self._band = cfg, shape, band
        self._rows, columns = cfg.oriented(shape.m, shape.n)
        self._height, width = cfg.oriented(cfg.cover_m * cfg.cluster_m, cfg.cover_n * cfg.cluster_n)
        self._across = ceil_div(columns, width)
        self._end = Variable(Uint32(0))

    @property
    def end(self) -> Uint32:
        """After the loop: the first row that is in no group."""
        return self._end.value

    def __iter__(self) -> Iterator[Tile]:
        size, lane = self._cfg.cluster_size, threads.lane_index()
        own, clusters = Variable(threads.block_index() // size), threads.block_count() // size
        for first_group in loop(0, self._shape.batches, 32):
            ends = _scan(cutlass.max, cutlass.max(end_of(self._shape, first_group + lane, self._rows), self.end))
            tiles = _scan(operator.add, self._tiles_down(_previous(ends, lane, self.end), ends) * self._across)
            count = threads.shuffle(tiles, 31)
            for index in loop(own.value, count, clusters):
                member = _count_lanes(tiles <= index)
                rows = Rows(_previous(ends, member, self.end), threads.shuffle(ends, member))
                yield self._tile(first_group + member, rows, index - _previous(tiles, member, Uint32(0)))
                own.value = index + clusters
            own.value -= count  # tiles are numbered afresh in the next 32 groups
            self._end.value = threads.shuffle(ends, 31)

    def _tiles_down(self, start: Uint32, end: Uint32) -> Uint32:
        return ceil_div(end - self._aligned(start), self._height) * Uint32(end > start)

    def _aligned(self, start: Uint32) -> Uint32:
        return start // self._cfg.row_step * self._cfg.row_step

    def _tile(self, group: Uint32, rows: Rows, index: Uint32) -> Tile:
        cfg, rank = self._cfg, threads.block_index() % self._cfg.cluster_size
        tiles_down, height = self._tiles_down(*rows), self._height
        down, across = in_bands(index, tiles_down, self._across, self._band)
        if cfg.width_step:  # the kernel can do narrow tiles in less time, so the group is shared out evenly
            height = ceil_div(ceil_div(rows.end - rows.first, tiles_down), cfg.width_step) * cfg.width_step
        first = self._aligned(rows.first) + down * height
        _, width = cfg.oriented(cfg.cover_m * cfg.cluster_m, cfg.cover_n * cfg.cluster_n)
        row, column = cfg.oriented(first, across * width)
        corner = row + rank % cfg.cluster_m * cfg.cover_m, column + rank // cfg.cluster_m * cfg.cover_n
        own_rows = Rows(rows.first, cutlass.min(rows.end, first + height))
        return Tile(group, *corner, ceil_div(self._shape.k, cfg.tile_k), rows=own_rows)


Tiles = PersistentTiles | GroupedTiles


def make_tiles(cfg: PersistentConfig, shape: Shape, band: Uint32) -> Tiles:
    return (GroupedTiles if cfg.grouping == "m" else PersistentTiles)(cfg, shape, band)


def end_of(shape: Shape, group: Uint32, extent: Uint32) -> Uint32:
    """The group's offset, held within 0 and `extent`. For a group that does not exist it is 0."""
    place = memory.global_address(shape.offsets.data) + Uint64(Int64(group) * shape.offsets.stride)
    (offset,) = memory.load_global(place, Int32, when=group < shape.batches)
    return cutlass.min(Uint32(cutlass.max(offset, Int32(0))), extent)


def _scan(combine: Callable[[Any, Any], Any], value: Uint32) -> Uint32:
    """Each lane's value, combined with those of all the lanes before it."""
    lane = threads.lane_index()
    for distance in (1, 2, 4, 8, 16):
        value = combine(value, threads.shuffle(value, lane - distance) * Uint32(lane >= distance))
    return value


def _previous(value: Uint32, lane: Uint32, before_first: Uint32) -> Uint32:
    return Uint32(cutlass.select_(lane > 0, threads.shuffle(value, lane - 1), before_first))


def _count_lanes(condition: Any) -> Uint32:
    lanes = emit("vote.sync.ballot.b32", Out(Uint32), condition, "0xffffffff")
    return emit("popc.b32", Out(Uint32), lanes, pure=True)
