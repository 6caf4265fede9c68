"""The special registers that keep one value for a warp's whole life."""

from __future__ import annotations

import math
from typing import Any

from tcgen05.sim.lanes import ALL_LANES, LANE, WARP_SIZE
from tcgen05.sim.state.warp import Warp

_VECTORS = ("%tid", "%ntid", "%ctaid", "%nctaid", "%clusterid", "%nclusterid", "%cluster_ctaid", "%cluster_nctaid")
_CONSTANTS = {
    "WARP_SZ": WARP_SIZE,
    "%laneid": LANE,
    "%nwarpid": 64,
    "%gridid": 0,
    "%lanemask_eq": 1 << LANE,
    "%lanemask_lt": (1 << LANE) - 1,
    "%lanemask_le": (2 << LANE) - 1,
    "%lanemask_gt": ALL_LANES ^ ((2 << LANE) - 1),
    "%lanemask_ge": ALL_LANES ^ ((1 << LANE) - 1),
}
_SCALARS = (
    *("%warpid", "%smid", "%nsmid", "%cluster_ctarank", "%cluster_nctarank", "%is_explicit_cluster"),
    *("%dynamic_smem_size", "%total_smem_size", "%envreg1", "%envreg2"),
)
SPECIAL_REGISTERS = frozenset((*(f"{name}.{axis}" for name in _VECTORS for axis in "xyz"), *_CONSTANTS, *_SCALARS))


def special_values(warp: Warp) -> dict[str, Any]:
    """Each is an integer, or an array of one for each lane."""
    launch, cta, thread = warp.launch, warp.cta, warp.index * WARP_SIZE + LANE
    (x, y, _), ctas = launch.block, math.prod(launch.cluster)
    cluster_index, within_cluster = zip(*map(divmod, cta.index, launch.cluster), strict=True)
    vectors = {
        "%tid": (thread % x, thread // x % y, thread // (x * y)),
        "%ntid": launch.block,
        "%ctaid": cta.index,
        "%nctaid": launch.grid,
        "%clusterid": cluster_index,
        "%nclusterid": launch.clusters,
        "%cluster_ctaid": within_cluster,
        "%cluster_nctaid": launch.cluster,
    }
    return {
        **{f"{name}.{axis}": vectors[name][index] for name in _VECTORS for index, axis in enumerate("xyz")},
        **_CONSTANTS,
        "%warpid": warp.index,
        "%smid": (warp.actor.cluster * ctas + cta.rank) % launch.multiprocessors,
        "%nsmid": launch.multiprocessors,
        "%cluster_ctarank": cta.rank,
        "%cluster_nctarank": ctas,
        "%is_explicit_cluster": launch.explicit_cluster,
        "%envreg1": warp.machine.memory.grid_workspace >> 32,
        "%envreg2": warp.machine.memory.grid_workspace & 0xFFFFFFFF,
        "%dynamic_smem_size": launch.shared_bytes,
        "%total_smem_size": cta.shared.end - cta.shared.start,
    }
