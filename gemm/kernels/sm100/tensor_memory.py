"""What the production Blackwell kernel keeps in tensor memory: two accumulators, and two slots for block scales."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cutlass
from cutlass import Float32, Uint32, cute

import tcgen05
import tmem
from gemm.kernels.configs import Sm100Config
from gemm.kernels.configs.base import CHUNK_ROWS
from gemm.kernels.parts.ring import Ring, Stage
from tcgen05 import mma
from tcgen05.ptx import Handle, SharedMemory, Variable, threads

Slab = tuple[Uint32, list[Float32]]
"""A chunk's first row in the tile, and its sums."""


class Accumulators(Handle):
    """Tiles take the two in turn, and each goes back to the MMA warp as soon as its sums are in registers.

    Where scales leave too little room, the end of the first is the start of the second. The epilogue then reads those
    columns first, and the ring has one stage, which stands for them.
    """

    def __init__(self, cfg: Sm100Config, shared: SharedMemory) -> None:
        self._cfg, self._ring = cfg, Ring(shared, "accumulators")
        self._turn = Variable(Uint32(0))
        self._leader = threads.block_index() % cfg.cluster_size // cfg.cta_group * cfg.cta_group

    def init(self) -> None:
        """One warp calls. In a pair, both CTAs' epilogues arrive on the leader's barrier."""
        self._ring.init(consumers=self._cfg.epilogue_warps * self._cfg.cta_group)

    @contextmanager
    def writing(self, columns: Uint32) -> Iterator[Uint32]:
        """MMA warp: the next accumulator's address. The epilogue gets it when the MMAs issued inside have finished."""
        stage, group = self._ring.acquire(), self._cfg.cta_group
        yield self._take(columns)
        mma.commit(stage.full, cta_group=group, multicast=Uint32(0b11) << self._leader if group == 2 else None)

    def reading_order(self) -> list[Any]:
        """Epilogue warp: the columns of the next accumulator's chunks, any shared ones first."""
        forwards = list(self._cfg.chunk_columns)
        if not self._cfg.overlap:
            return forwards
        pairs = zip(forwards[::-1], forwards, strict=True)
        return [Uint32(cutlass.select_(self._turn.value == 0, *map(Uint32, pair))) for pair in pairs]

    def read(self, columns: Uint32, warp: Uint32, offsets: Sequence[Any]) -> Iterator[list[Slab]]:
        """Epilogue warp: wait for the next accumulator, and give this warp's chunks at each of the `offsets`."""
        cfg, stage = self._cfg, self._ring.wait_full()
        tcgen05.fence_after_thread_sync()  # orders the loads after the MMAs that the wait saw finish
        own_lanes, rows = tmem.for_warp(self._take(columns), warp), cfg.tile_m // cfg.epilogue_warps
        for count, column in enumerate(offsets, 1):
            slabs = [
                (warp * rows + lane, tmem.load(own_lanes + tmem.address(lane, column), "16x256b", cfg.chunk_n // 8))
                for lane in range(0, rows, CHUNK_ROWS)
            ]
            tmem.wait_load()
            if count == cfg.chunks_before_release:
                self._release(stage)
            yield slabs

    def _take(self, columns: Uint32) -> Uint32:
        turn = self._turn.value
        self._turn.value = turn ^ 1
        return columns + turn * (self._cfg.tile_n - self._cfg.overlap)

    def _release(self, stage: Stage) -> None:
        tcgen05.fence_before_thread_sync()  # orders the loads before the MMAs that this arrival lets in
        if self._cfg.cta_group == 2:
            stage.empty.arrive_at(self._leader)
        else:
            stage.empty.arrive()


class ScaleSlots(Handle):
    """Carries each stage's scales from shared memory to the MMA. For plain operands it does nothing.

    The ISA orders an MMA after an earlier copy, but not a copy after an earlier MMA. Hence two slots: the next
    stage's scales go into one while MMAs still read the other.
    """

    def __init__(self, cfg: Sm100Config, shared: SharedMemory) -> None:
        self._cfg, self._ring = cfg, Ring(shared, "scale_slots") if cfg.block_scaled else None

    def init(self) -> None:
        if self._ring:
            self._ring.init(consumers=1)

    @contextmanager
    def of(self, stage: Stage, columns: Uint32) -> Iterator[dict[str, Any]]:
        """MMA warp: the options with which the MMAs inside use the scales of this full stage."""
        if not self._ring:
            yield {}
            return
        cfg, slot = self._cfg, self._ring.acquire()
        tcgen05.fence_after_thread_sync()  # orders the copies after the MMAs that last read the slot
        places = {name: columns + cfg.columns[name].at(slot.index) for name in cfg.scale_tiles}
        with cute.arch.elect_one():
            for name, layout in cfg.scale_tiles.items():
                arrangement = tmem.ScaleColumns(cfg.instruction, name[0])
                tmem.copy_scales(places[name], stage.address(name), layout, arrangement, elect=False)
        yield {"scale_a": places["a_scales"], "scale_b": places["b_scales"]}
        mma.commit(slot.empty, cta_group=cfg.cta_group)
