"""The special registers that keep one value for a warp's whole life."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .lanes import ALL_LANES, LANE, WARP_SIZE

if TYPE_CHECKING:
    from .warp import Warp


def _thread_index(warp: Warp) -> tuple[Any, Any, Any]:
    x, y, _ = warp.launch.block
    thread = warp.index * WARP_SIZE + LANE
    return thread % x, thread // x % y, thread // (x * y)


_VECTORS: dict[str, Callable[[Warp], Any]] = {
    "%tid": _thread_index,
    "%ntid": lambda warp: warp.launch.block,
    "%ctaid": lambda warp: warp.cta.index,
    "%nctaid": lambda warp: warp.launch.grid,
    "%clusterid": lambda warp: np.floor_divide(warp.cta.index, warp.launch.cluster),
    "%nclusterid": lambda warp: warp.launch.clusters,
    "%cluster_ctaid": lambda warp: np.remainder(warp.cta.index, warp.launch.cluster),
    "%cluster_nctaid": lambda warp: warp.launch.cluster,
}


def _component(vector: Callable[[Warp], Any], axis: int) -> Callable[[Warp], Any]:
    return lambda warp: vector(warp)[axis]


SPECIAL_REGISTERS: dict[str, Callable[[Warp], Any]] = {
    **{f"{name}.{x}": _component(vector, axis) for name, vector in _VECTORS.items() for axis, x in enumerate("xyz")},
    "WARP_SZ": lambda warp: WARP_SIZE,
    "%laneid": lambda warp: LANE,
    "%warpid": lambda warp: warp.index,
    "%nwarpid": lambda warp: 64,
    "%smid": lambda warp: (warp.actor.cluster * len(warp.cluster.ctas) + warp.cta.rank) % warp.launch.multiprocessors,
    "%nsmid": lambda warp: warp.launch.multiprocessors,
    "%gridid": lambda warp: 0,
    "%lanemask_eq": lambda warp: 1 << LANE,
    "%lanemask_lt": lambda warp: (1 << LANE) - 1,
    "%lanemask_le": lambda warp: (2 << LANE) - 1,
    "%lanemask_gt": lambda warp: ALL_LANES ^ ((2 << LANE) - 1),
    "%lanemask_ge": lambda warp: ALL_LANES ^ ((1 << LANE) - 1),
    "%cluster_ctarank": lambda warp: warp.cta.rank,
    "%cluster_nctarank": lambda warp: math.prod(warp.launch.cluster),
    "%is_explicit_cluster": lambda warp: warp.launch.explicit_cluster,
    "%dynamic_smem_size": lambda warp: warp.launch.shared_bytes,
    "%total_smem_size": lambda warp: warp.cta.shared.end - warp.cta.shared.start,
}
