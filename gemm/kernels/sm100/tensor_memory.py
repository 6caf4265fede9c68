"""What the production Blackwell kernel keeps in tensor memory: two accumulators, and two slots for block scales."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cutlass
from cutlass import Float32, Uint32, cute

import tmem
from gemm.kernels.configs import Sm100Config
from tcgen05.pipeline import Stage
from tcgen05.pipeline.tile_store import CHUNK_ROWS
from tcgen05.ptx import Handle, Variable

Slab = tuple[Uint32, list[Float32]]
"""A chunk's first row in the tile, and its sums, followed by any gate's."""


class Accumulators(Handle):
    """Tiles take the two in turn, and each goes back to the MMA warp as soon as its sums are in registers.

    Where scales leave too little room, the end of the first is the start of the second. The epilogue then reads those
    columns first, and the ring has one stage, which stands for them.
    """

    def __init__(self, cfg: Sm100Config, columns: Uint32) -> None:
        self._cfg, self._ring, self._columns = cfg, cfg.pipeline.rings["accumulators"], columns
        self._turn = Variable(Uint32(0))

    @contextmanager
    def writing(self) -> Iterator[Uint32]:
        """MMA warp: the next accumulator's address. The epilogue gets it when the MMAs issued inside have finished."""
        with self._ring.produce():
            yield self._take()

    def reading_order(self) -> list[Any]:
        """Epilogue warp: the columns of the next accumulator's chunks, any shared ones first."""
        forwards = list(self._cfg.chunk_columns)
        if not self._cfg.overlap:
            return forwards
        pairs = zip(forwards[::-1], forwards, strict=True)
        return [Uint32(cutlass.select_(self._turn.value == 0, *map(Uint32, pair))) for pair in pairs]

    def read(self, warp: Uint32, offsets: Sequence[Any]) -> Iterator[list[Slab]]:
        """Epilogue warp: wait for the next accumulator, and give this warp's chunks at each of the `offsets`."""
        cfg, stage = self._cfg, self._ring.consume()
        own_lanes, rows = tmem.for_warp(self._take(), warp), cfg.tile_m // cfg.store.role.warps
        for count, column in enumerate(offsets, 1):
            slabs = [(warp * rows + lane, self._load(own_lanes, lane, column)) for lane in range(0, rows, CHUNK_ROWS)]
            tmem.wait_load()
            if count == cfg.chunks_before_release:
                stage.release()
            yield slabs

    def _load(self, own_lanes: Uint32, lane: int, column: Any) -> list[Float32]:
        cfg = self._cfg
        places = (own_lanes + tmem.address(lane, column + half) for half in range(0, cfg.tile_n, cfg.cover_n))
        return [value for place in places for value in tmem.load(place, "16x256b", cfg.chunk_n // 8)]

    def _take(self) -> Uint32:
        turn = self._turn.value
        self._turn.value = turn ^ 1
        return self._columns + turn * (self._cfg.tile_n - self._cfg.overlap)


@contextmanager
def scales_of(cfg: Sm100Config, stage: Stage) -> Iterator[dict[str, Any]]:
    """MMA warp: copy a full stage's scales to tensor memory, and give the options with which the MMAs inside use them.

    The ISA orders an MMA after an earlier copy, but not a copy after an earlier MMA. Hence two slots: the next
    stage's scales go into one while MMAs still read the other.
    """
    if not cfg.block_scaled:
        yield {}
        return
    with cfg.pipeline.rings["scale_slots"].consume() as slot:
        places = {name: slot[name] for name in cfg.scale_tiles}
        with cute.arch.elect_one():
            for name, layout in cfg.scale_tiles.items():
                arrangement = tmem.ScaleColumns(cfg.instruction, name[0])
                tmem.copy_scales(places[name], stage[name], layout, arrangement, elect=False)
        yield {"scale_a": places["a_scales"], "scale_b": places["b_scales"]}
