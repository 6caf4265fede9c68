"""How the production Blackwell kernel applies FP8's float32 scales: its epilogue warps do, as they read the sums."""

from collections.abc import Iterator

from cutlass import Float32, Uint32

from gemm.kernels.configs import Sm100Config
from gemm.kernels.parts.factors import factors_of, promoted, scaled
from gemm.kernels.parts.scheduler import Tile
from gemm.kernels.sm100.tensor_memory import Accumulators, Slab
from tcgen05.pipeline import Stage
from tcgen05.pipeline.tile_store import CHUNK_ROWS
from tcgen05.ptx import Variable, loop


def scaled_chunks(cfg: Sm100Config, accumulators: Accumulators, tile: Tile, warp: Uint32) -> Iterator[list[Slab]]:
    """`Accumulators.read` with the scales applied. If they change along K, the totals build up in registers."""
    columns = cfg.chunk_columns
    if not cfg.scales_each_block:
        with cfg.factors.consume() as stage:
            for column, slabs in zip(columns, accumulators.read(warp, columns), strict=True):
                yield [(row, list(map(scaled, sums, _factors(cfg, stage, row, column)))) for row, sums in slabs]
        return

    rows, count = cfg.tile_m // cfg.store.role.warps, cfg.chunk_n // 2 * cfg.tile_n // cfg.cover_n
    totals = [[[Variable(Float32(0)) for _ in range(count)] for _ in range(0, rows, CHUNK_ROWS)] for _ in columns]
    for _ in loop(0, tile.k_steps):
        with cfg.factors.consume() as stage:
            for column, chunk, slabs in zip(columns, totals, accumulators.read(warp, columns), strict=True):
                for own, (row, sums) in zip(chunk, slabs, strict=True):
                    for total, value, factor in zip(own, sums, _factors(cfg, stage, row, column), strict=True):
                        total.value = promoted(total.value, value, factor)
    for chunk in totals:
        yield [(warp * rows + i * CHUNK_ROWS, [total.value for total in own]) for i, own in enumerate(chunk)]


def _factors(cfg: Sm100Config, stage: Stage, row: Uint32, column: int) -> Iterator[Float32]:
    for half in range(0, cfg.tile_n, cfg.cover_n):
        yield from factors_of(cfg, stage, row, column + half, cfg.chunk_n)
