"""Holds a launch's shape to the kernel's directives and the GPU's limits."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from descriptors import Feature, SharedMemoryPlan
from descriptors.plan_notes import shared_notes
from tcgen05.sim.decode.program import Program
from tcgen05.sim.execution.register_limits import registers_of
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import Dim3
from tcgen05.sim.ptx.names import Names
from tcgen05.sim.state.launch import Launch

Dims = int | Sequence[int]

MAX_WARPS = 1 << 20
_MAX_THREADS = 1024
_MAX_CLUSTER = 16
_MAX_LOCAL_BYTES = 512 * 1024


def checked_launch(
    program: Program,
    grid: Dims,
    block: Dims,
    cluster: Dims | None,
    shared_bytes: int,
    multiprocessors: int | None,
    cooperative: bool,
    plan: SharedMemoryPlan | None,
) -> Launch:
    if multiprocessors is not None and not (isinstance(multiprocessors, int | np.integer) and multiprocessors > 0):
        raise SimulationError("launch", f"multiprocessors must be a positive integer, not {multiprocessors!r}")
    if not isinstance(shared_bytes, int | np.integer) or shared_bytes < 0:
        raise SimulationError("launch", f"shared_bytes must be a whole number of bytes, not {shared_bytes!r}")
    if not isinstance(plan, SharedMemoryPlan | None):
        raise SimulationError("launch", f"plan must be a SharedMemoryPlan, not a {type(plan).__name__}")
    directives, layout = program.entry.directives, program.layout
    required = directives.get("reqnctapercluster")
    grid, block = as_dim3("grid", grid), as_dim3("block", block, (_MAX_THREADS, _MAX_THREADS, 64))
    cluster = as_dim3("cluster", (required or 1) if cluster is None else cluster, (_MAX_CLUSTER,) * 3)
    registers = registers_of(program, min(math.prod(block), _MAX_THREADS))
    launch = Launch(
        program.target,
        multiprocessors or program.target.multiprocessors,
        grid,
        block,
        cluster,
        explicit_cluster=bool(required) or "explicitcluster" in directives or math.prod(cluster) > 1,
        registers_per_thread=registers.per_thread,
        shared_bytes=int(shared_bytes),
        shared_end=layout.dynamic_shared + int(shared_bytes),
        local_bytes=layout.local_bytes,
        ctas_by_registers=registers.resident_ctas,
        names=Names([*program.entry.regions, *shared_notes(plan or SharedMemoryPlan())], layout.dynamic_shared),
    )
    _check_shape(launch, program)
    _check_memory(launch)
    if cooperative and math.prod(launch.clusters) > launch.resident_clusters:
        most = launch.resident_clusters * math.prod(cluster)
        raise SimulationError("launch", f"a cooperative grid must be resident at once, but {grid} is over {most} CTAs")
    return launch


def _check_shape(launch: Launch, program: Program) -> None:
    directives = program.entry.directives
    most = min(_MAX_THREADS, math.prod(directives.get("maxntid") or (_MAX_THREADS,)))
    if launch.threads > most:
        raise SimulationError("launch", f"block = {launch.block} has {launch.threads} threads; at most {most} fit")
    for name, given, directive in (
        ("block", launch.block, "reqntid"),
        ("cluster", launch.cluster, "reqnctapercluster"),
    ):
        if directive in directives and (*directives[directive], 1, 1)[:3] != given:
            message = f"{name} = {given}, but the kernel's .{directive} requires {directives[directive]}"
            raise SimulationError("launch", message)
    ctas = math.prod(launch.cluster)
    most = min(_MAX_CLUSTER, *directives.get("maxclusterrank") or (_MAX_CLUSTER,))
    if ctas > (most := most if launch.target.has(Feature.CLUSTERS) else 1):
        message = f"cluster = {launch.cluster} has {ctas} CTAs, but this kernel on {launch.target.name} allows {most}"
        raise SimulationError("launch", message)
    if any(size % part for size, part in zip(launch.grid, launch.cluster, strict=True)):
        raise SimulationError("launch", f"grid = {launch.grid} must be a multiple of cluster = {launch.cluster}")
    if 2 in program.symbols.cta_groups and ctas % 2:
        message = f"the kernel uses .cta_group::2, so cluster = {launch.cluster} must have an even number of CTAs"
        raise SimulationError("launch", message)
    if (warps := math.prod(launch.grid) * launch.warps) > MAX_WARPS:
        message = f"grid = {launch.grid} has {warps} warps, and the simulator takes {MAX_WARPS}: use a smaller problem"
        raise SimulationError("limit", message)


def _check_memory(launch: Launch) -> None:
    target = launch.target
    total, limit = launch.shared_end - target.shared_start, target.architecture.shared_bytes
    if total > limit:
        message = f"the kernel needs {total} bytes of shared memory, but a CTA on {target.name} has {limit}"
        raise SimulationError("launch", message)
    if launch.local_bytes > _MAX_LOCAL_BYTES:
        raise SimulationError("launch", f"a thread needs {launch.local_bytes} bytes of local memory, over 512 KiB")


def as_dim3(name: str, value: Any, limits: tuple[int, ...] = (2**31 - 1, 65535, 65535)) -> Dim3:
    try:
        sizes = [operator.index(size) for size in (value if isinstance(value, Sequence) else (value,))]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=False)):
        raise SimulationError("launch", f"{name} = {value!r} must be one to three positive integers, up to {limits}")
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z
