"""What the Hopper and Blackwell split-K kernels share: a cluster has one tile, and each of its CTAs a range of K.

The grid is (splits, tiles across the result, tiles down it), with clusters along x.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from cutlass import Float32, Uint32

from descriptors.integers import ceil_div
from gemm.kernels.configs import Shape
from gemm.kernels.configs.tiled import TiledConfig
from gemm.kernels.parts.reduction import ClusterSum
from gemm.kernels.parts.scheduler import Tile, share_of
from tcgen05.ptx import threads


def own_tile(cfg: TiledConfig, shape: Shape) -> Tile:
    """This CTA's tile, with its range of K."""
    steps = share_of(ceil_div(shape.k, cfg.tile_k), threads.block_index(0), threads.block_count(0))
    down, across = cfg.oriented(threads.block_index(2), threads.block_index(1))
    return Tile(Uint32(0), down * cfg.cover_m, across * cfg.cover_n, *steps)


def finished_fragments(
    cfg: TiledConfig, sums: Sequence[Float32], partials: ClusterSum | None, warp: Uint32
) -> Iterable[tuple[Uint32, Uint32, Sequence[Float32]]]:
    """A warp with the `sums` of 16 rows hands them round, and gets its share of the totals with their corners.

    A gate's sums follow the others: here, and in each fragment.
    """
    across = cfg.cover_n // 8
    fours = [sums[start : start + 4] for start in range(0, len(sums), 4)]
    fragments: Iterable[Any] = [(warp * across + index, [*chain(*fours[index::across])]) for index in range(across)]
    if partials is not None:
        for fragment, values in fragments:
            partials.send(fragment, values)
        fragments = partials.totals(warp, cfg.cover_m // 16)
    for fragment, totals in fragments:
        yield fragment // across * 16, fragment % across * 8, totals
