"""A consumer warpgroup's loop along K for FP8, whose wgmma keeps only about 13 bits of a sum.

So the loop goes in parts, each 128 of K for one slab and up to `cfg.part_n` columns. A part starts from zero, and
threads then promote it: they add it to fp32 totals, with its scales. One consumer does that while the other's part
keeps the tensor cores busy, which leaves it little time for anything else.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import cutlass
from cutlass import Float32, Int32, Uint32

from gemm.kernels.configs import HopperConfig
from gemm.kernels.parts.factors import column_scales, factors_of, products, promoted, row_scales, scaled
from gemm.kernels.parts.scheduler import Tile
from gemm.kernels.sm90.consumer import Slabs, slab_of
from gemm.problem.formats import FP8_BLOCK
from tcgen05.pipeline import Stage
from tcgen05.pipeline.tile_store import CHUNK_ROWS
from tcgen05.ptx import Handle, Variable, assembly, loop, only_if, threads, wgmma

_FIRST_TURN = 8  # of two named barriers that no role uses


class _Part(NamedTuple):
    block: int
    slab: int
    column: int


class Promotion(Handle):
    """Make one in the consumers' function, and `close` it at the end."""

    def __init__(self, cfg: HopperConfig, warp: Uint32) -> None:
        self._cfg, self._warp, self._consumer = cfg, warp, warp // 4
        self._totals = [[Variable(Float32(0)) for _ in range(cfg.tile_n // 2)] for _ in range(cfg.slabs)]
        self._partials = [wgmma.Accumulator(cfg.part_n) for _ in range(cfg.parts_in_flight)]
        starts = range(cfg.tile_k // FP8_BLOCK), range(cfg.slabs), range(0, cfg.tile_n, cfg.part_n)
        self._parts = list(itertools.starmap(_Part, itertools.product(*starts)))
        self._scales = [Variable(Float32(0)) for _ in range(cfg.scales_in_a_step)]
        if cfg.starts_in_turn:
            with only_if(self._consumer == 1):
                self._pass_turn()

    def multiply(self, tile: Tile, meanwhile: Callable[[], None]) -> Iterator[tuple[int, Slabs]]:
        """Give the tile's scaled sums as soon as each run of columns is complete, with the first of those columns.

        `meanwhile` is called once the first part is under way, before the totals take up their registers.
        """
        cfg = self._cfg
        if cfg.parts_in_flight > 1:  # the assembler lets only one part be in flight where a loop turns
            meanwhile()
            self._clear()
            for _ in loop(0, cutlass.max(Int32(tile.k_steps), 1)):
                self._begin()
                list(self._add_stage(is_last=True))
            yield from self._finished([0])
            return
        self._begin()
        assembly("", tile.batch, tile.row, tile.column)  # so that their divisions are done now, not in the epilogue
        meanwhile()
        self._clear()
        for _ in loop(1, tile.k_steps):
            list(self._add_stage(is_last=False))
        yield from self._finished(self._add_stage(is_last=True))

    def close(self) -> None:
        """Take the turn that the last part passed on, so that no barrier is left half full."""
        if self._cfg.starts_in_turn:
            with only_if(self._consumer == 0):
                self._wait_for_turn()

    def _clear(self) -> None:
        for total in itertools.chain(*self._totals):
            total.value = 0

    def _begin(self) -> None:
        stage = self._take_stage()
        for index in range(len(self._partials)):
            self._start(stage, index)

    def _add_stage(self, is_last: bool) -> Iterator[int]:
        """Promote each part of the present stage, and start a later one in its place. Give each run that is done."""
        cfg, count, in_flight = self._cfg, len(self._parts), len(self._partials)
        stage = next_stage = cfg.operands.consumed()
        scales = [scale.value for scale in self._scales]
        takes_next_before = count - 1 if cfg.part_n < cfg.tile_n else count  # of two halves, the second hides the wait
        releases_late = not (is_last or cfg.starts_in_turn)  # starting the next part is more urgent
        for index, part in enumerate(self._parts):
            later, partial, factors = index + in_flight, self._partials[index % in_flight], self._factors(scales, part)
            wgmma.wait(partial, pending=min(later, count) - index - 1 if is_last else 0)
            if index == count - 1 and not releases_late:
                stage.release()
            totals = self._totals[part.slab][part.column // 2 :]
            for total, value, factor in zip(totals, partial.values, factors, strict=False):
                total.value = promoted(total.value, value, factor)
            if later == takes_next_before and not is_last:
                next_stage = self._take_stage()
            if later < count or not is_last:
                self._start(stage if later < count else next_stage, later % count)
            if index == count - 1 and releases_late:
                stage.release()
            if part[:2] == self._parts[-1][:2] and (part.column + cfg.part_n) % cfg.finished_n == 0:
                yield part.column + cfg.part_n - cfg.finished_n

    def _finished(self, columns: Iterable[int]) -> Iterator[tuple[int, Slabs]]:
        """The totals of these runs, with any scales that are the same all along K."""
        cfg, width = self._cfg, self._cfg.finished_n
        scales = None if cfg.scales_each_block else cfg.factors.consume()
        for column in columns:
            slabs = [[total.value for total in slab[column // 2 : (column + width) // 2]] for slab in self._totals]
            if scales is not None:
                factors = (factors_of(cfg, scales, self._row(slab), column, width) for slab in range(cfg.slabs))
                slabs = [list(map(scaled, slab, own)) for slab, own in zip(slabs, factors, strict=True)]
            yield column, slabs
        if scales is not None:
            scales.release()

    def _take_stage(self) -> Stage:
        """Wait for it, and load its scales. Each block has those of each slab's rows, then those of the columns."""
        cfg, stage, values = self._cfg, self._cfg.operands.consume(), []
        for block in range(cfg.factor_blocks * cfg.scales_each_block):
            values += [x for slab in range(cfg.slabs) for x in row_scales(cfg, stage, self._row(slab), block)]
            values += column_scales(cfg, stage, 0, cfg.tile_n, block)
        for variable, value in zip(self._scales, values, strict=True):
            variable.value = value
        if values:
            threads.sync_warp()  # orders every lane's loads before the one arrival that releases the stage
        return stage

    def _start(self, stage: Stage, index: int) -> None:
        part, partial = self._parts[index], self._partials[index % len(self._partials)]
        a, b = slab_of(self._cfg, stage, self._consumer, part.slab), stage.b.slice(row=part.column)
        k = part.block * FP8_BLOCK
        if self._cfg.starts_in_turn:
            self._wait_for_turn()
        wgmma.fence()
        wgmma.ss(partial, a.slice(k=k), b.slice(k=k), k=FP8_BLOCK, accumulate=False)
        wgmma.commit()
        if self._cfg.starts_in_turn:
            self._pass_turn()

    def _factors(self, scales: list[Float32], part: _Part) -> Iterable[Float32 | None]:
        cfg = self._cfg
        if not cfg.scales_each_block:
            return itertools.repeat(None)
        each = len(scales) // cfg.factor_blocks
        block = scales[part.block * each : (part.block + 1) * each]
        return products(block[2 * part.slab :], block[2 * cfg.slabs :], cfg.tile_n)[part.column // 2 :]

    def _wait_for_turn(self) -> None:
        threads.sync(_FIRST_TURN + self._consumer, 32 * self._cfg.consumer_warps)

    def _pass_turn(self) -> None:
        threads.arrive(_FIRST_TURN + 1 - self._consumer, 32 * self._cfg.consumer_warps)

    def _row(self, slab: int) -> Uint32:
        return self._warp * CHUNK_ROWS + slab * self._cfg.consumers * wgmma.M
