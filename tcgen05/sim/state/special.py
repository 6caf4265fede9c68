"""The special registers that keep one value for a warp's whole life."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tcgen05.sim.lanes import ALL_LANES, LANE, STORAGE, WARP_SIZE, Array, Dim3, splat
from tcgen05.sim.state.warp import Warp


@lru_cache(maxsize=256)
def _thread_indices(warp: int, block: Dim3) -> tuple[Array, ...]:
    thread, (x, y, _) = warp * WARP_SIZE + LANE, block
    return thread % x, thread // x % y, thread // (x * y)


# Each value is an integer, or an array of one for each lane.
_VECTORS: dict[str, Callable[[Warp], Any]] = {
    "%tid": lambda warp: _thread_indices(warp.index, warp.launch.block),
    "%ntid": lambda warp: warp.launch.block,
    "%ctaid": lambda warp: warp.cta.index,
    "%nctaid": lambda warp: warp.launch.grid,
    "%clusterid": lambda warp: [at // size for at, size in zip(warp.cta.index, warp.launch.cluster, strict=True)],
    "%nclusterid": lambda warp: warp.launch.clusters,
    "%cluster_ctaid": lambda warp: [at % size for at, size in zip(warp.cta.index, warp.launch.cluster, strict=True)],
    "%cluster_nctaid": lambda warp: warp.launch.cluster,
}
_SCALARS: dict[str, Callable[[Warp], Any]] = {
    "WARP_SZ": lambda warp: WARP_SIZE,
    "%laneid": lambda warp: LANE,
    "%nwarpid": lambda warp: 64,
    "%gridid": lambda warp: 0,
    "%lanemask_eq": lambda warp: 1 << LANE,
    "%lanemask_lt": lambda warp: (1 << LANE) - 1,
    "%lanemask_le": lambda warp: (2 << LANE) - 1,
    "%lanemask_gt": lambda warp: ALL_LANES ^ ((2 << LANE) - 1),
    "%lanemask_ge": lambda warp: ALL_LANES ^ ((1 << LANE) - 1),
    "%warpid": lambda warp: warp.index,
    "%smid": lambda warp: (warp.actor.cluster * len(warp.cluster.ctas) + warp.cta.rank) % warp.launch.multiprocessors,
    "%nsmid": lambda warp: warp.launch.multiprocessors,
    "%cluster_ctarank": lambda warp: warp.cta.rank,
    "%cluster_nctarank": lambda warp: math.prod(warp.launch.cluster),
    "%is_explicit_cluster": lambda warp: warp.launch.explicit_cluster,
    "%envreg1": lambda warp: warp.machine.memory.grid_workspace >> 32,
    "%envreg2": lambda warp: warp.machine.memory.grid_workspace & 0xFFFFFFFF,
    "%dynamic_smem_size": lambda warp: warp.launch.shared_bytes,
    "%total_smem_size": lambda warp: warp.cta.shared.end - warp.cta.shared.start,
}
SPECIAL_REGISTERS = frozenset((*(f"{name}.{axis}" for name in _VECTORS for axis in "xyz"), *_SCALARS))


def special_register(warp: Warp, name: str, bits: int) -> Array:
    value = _SCALARS[name](warp) if name in _SCALARS else _VECTORS[name[:-2]](warp)["xyz".index(name[-1])]
    return splat(value, bits) if isinstance(value, int) else value.astype(STORAGE[bits])
