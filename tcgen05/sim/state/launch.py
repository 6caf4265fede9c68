"""The shape of a launch, and what each of its CTAs is given."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from descriptors.integers import ceil_div
from tcgen05.sim.lanes import WARP_SIZE, Dim3
from tcgen05.sim.ptx.names import Names
from tcgen05.sim.ptx.target import Target

_RESERVED_SHARED_BYTES = 1024  # by the driver, for each CTA
_MAX_RESIDENT_CTAS = 32


@dataclass(frozen=True)
class Launch:
    target: Target
    multiprocessors: int
    grid: Dim3
    block: Dim3
    cluster: Dim3
    explicit_cluster: bool
    registers_per_thread: int
    shared_bytes: int  # the dynamic part
    shared_end: int
    local_bytes: int
    ctas_by_registers: int  # that a multiprocessor can hold, at the most
    names: Names

    @cached_property
    def clusters(self) -> tuple[int, ...]:
        return tuple(size // part for size, part in zip(self.grid, self.cluster, strict=True))

    @cached_property
    def threads(self) -> int:
        return math.prod(self.block)

    @cached_property
    def warps(self) -> int:
        return ceil_div(self.threads, WARP_SIZE)

    @cached_property
    def ctas_per_multiprocessor(self) -> int:
        """At the most. Tensor memory has no part in it: a CTA starts, and then waits for its columns."""
        each = self.shared_end - self.target.shared_start + _RESERVED_SHARED_BYTES
        by_shared = (self.target.architecture.shared_bytes + _RESERVED_SHARED_BYTES) // each
        return max(
            1, min(_MAX_RESIDENT_CTAS, self.target.resident_warps // self.warps, by_shared, self.ctas_by_registers)
        )

    @cached_property
    def resident_clusters(self) -> int:
        """How many clusters the GPU could hold at once, at the most."""
        return max(1, self.multiprocessors * self.ctas_per_multiprocessor // math.prod(self.cluster))

    def first_cta(self, cluster_number: int) -> Dim3:
        (x, y, z), (across, down, _) = self.cluster, self.clusters
        return cluster_number % across * x, cluster_number // across % down * y, cluster_number // (across * down) * z
