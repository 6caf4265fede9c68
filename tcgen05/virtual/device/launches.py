"""A kernel launch, checked as the driver checks it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tcgen05.virtual import models
from tcgen05.virtual.device.errors import require
from tcgen05.virtual.device.modules import Kernel


class Dim3(NamedTuple):
    x: int
    y: int
    z: int

    def __str__(self) -> str:
        return str(tuple(self))


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: Dim3
    block: Dim3
    shared_bytes: int
    arguments: tuple[bytes, ...]
    cluster: Dim3 | None = None
    is_cooperative: bool = False
    is_dependent: bool = False
    """Whether it may start before the kernel ahead of it in its stream has ended."""

    def __post_init__(self) -> None:
        self._check_shape()
        self._check_cluster()
        if self.is_cooperative:
            resident = self.kernel.module.model.sms * self.kernel.resident_ctas(
                math.prod(self.block), self.shared_bytes
            )
            reason = f"all of the grid {self.grid} must be resident at once, but only {resident} CTAs can be"
            require(math.prod(self.grid) <= resident, reason, "COOPERATIVE_LAUNCH_TOO_LARGE")

    def _check_shape(self) -> None:
        threads, attributes = math.prod(self.block), self.kernel.attributes
        for name, sizes, limits in (("grid", self.grid, models.MAX_GRID), ("block", self.block, models.MAX_BLOCK)):
            fits = all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True))
            reason = f"the {name} is {sizes}, but its sizes must be from 1 to {limits}"
            require(fits, reason)
        reason = f"the block {self.block} has {threads} threads, but a CTA may have {models.MAX_THREADS}"
        require(threads <= models.MAX_THREADS, reason)

        directives, most = self.kernel.info.directives, attributes["MAX_THREADS_PER_BLOCK"]
        if required := directives.get("reqntid"):
            require(
                self.block == (*required, 1, 1)[:3], f"the block is {self.block}, but the kernel requires {required}"
            )
        reason = f"the block has {threads} threads, but the kernel's launch bounds and registers allow {most}"
        require(threads <= most, reason, "INVALID_VALUE" if "maxntid" in directives else "LAUNCH_OUT_OF_RESOURCES")

        allowed = attributes["MAX_DYNAMIC_SHARED_SIZE_BYTES"]
        require(
            self.shared_bytes <= allowed,
            f"the launch asks for {self.shared_bytes} bytes of dynamic shared memory, but the kernel allows {allowed}: "
            "raise its attribute MaxDynamicSharedMemorySize first",
        )

    def _check_cluster(self) -> None:
        required, status = self.kernel.required_cluster, "INVALID_CLUSTER_SIZE"
        cluster = self.cluster or required
        if cluster is None:
            is_needed = self.kernel.attributes["CLUSTER_SIZE_MUST_BE_SET"]
            return require(not is_needed, "the kernel must be launched with a cluster size", status)
        require(required in (None, cluster), f"the cluster is {cluster}, but the kernel requires {required}", status)
        require(
            1 <= math.prod(cluster) <= self.kernel.largest_cluster,
            f"the cluster {cluster} must have from 1 to {self.kernel.largest_cluster} CTAs; "
            "more than 8 need the kernel's attribute NonPortableClusterSizeAllowed",
            status,
        )
        divides = all(size % part == 0 for size, part in zip(self.grid, cluster, strict=True))
        require(divides, f"the grid {self.grid} must be a multiple of the cluster {cluster}", status)
