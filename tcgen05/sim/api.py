"""`run`, the way in."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import get_args

import numpy as np

from descriptors import SharedMemoryPlan
from tcgen05.sim.execution.arguments import Argument, check_buffers
from tcgen05.sim.execution.launching import Dims, checked_launch
from tcgen05.sim.execution.progress import Progress
from tcgen05.sim.execution.scheduler import Scheduler
from tcgen05.sim.execution.stopping import Stop
from tcgen05.sim.execution.watchdog import DEFAULT_STEPS
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import Array
from tcgen05.sim.module import Module, load_image
from tcgen05.sim.numerics.tensor_core import Numerics
from tcgen05.sim.races.log import Log
from tcgen05.sim.report import Report
from tcgen05.sim.state.global_memory import Allocation
from tcgen05.sim.state.machine import Machine
from tcgen05.sim.state.timeline import Timeline

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A run makes millions of short-lived objects and few cycles, and Python would look for those every 700."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_BETWEEN_COLLECTIONS), *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_rare_collections()
def run(
    ptx: str | Module,
    args: Sequence[Argument],
    *,
    grid: Dims,
    block: Dims,
    shared_bytes: int = 0,
    cluster: Dims | None = None,
    entry: str | None = None,
    seed: int = 0,
    numerics: Numerics = "fast",
    buffers: Sequence[Array | Allocation] = (),
    in_use: Sequence[Array] = (),
    timeline: str | os.PathLike[str] | None = None,
    max_steps: int = DEFAULT_STEPS,
    progress: bool | None = None,
    strict: bool = False,
    keep_going: bool = False,
    multiprocessors: int | None = None,
    cooperative: bool = False,
    plan: SharedMemoryPlan | None = None,
    stop_at: Stop | str | int | None = None,
) -> Report:
    """Execute one kernel launch on the CPU, writing the arrays in `args` in place.

    Args:
        ptx: The module's text, or a `Module`, which keeps its variables. Its `.target` picks the architecture.
        args: One for each parameter: a NumPy array (a pointer to its first element), a NumPy or Python scalar, a
            `TensorMap`, `bytes` for a struct, or None for a null pointer.
        grid, block, cluster: One to three sizes. `grid` counts CTAs; `cluster` defaults to the kernel's own.
        shared_bytes: Dynamic shared memory.
        entry: The kernel's name, if the module has several.
        seed: Picks how warps interleave, and the order in which asynchronous work completes.
        numerics: "fast" multiplies in float32. "hardware" gives the tensor cores' own bits.
        buffers: Arrays or `Allocation`s that the kernel reaches only through pointers stored in other arguments.
        in_use: For a dependent launch, the arrays that the kernel before may still be using. Touching one of them
            before `griddepcontrol.wait` is a race.
        timeline: A file to write a trace to, for ui.perfetto.dev. It is written after an error too.
        max_steps: Instructions that may run with no work done before a loop counts as endless.
        progress: Whether a long run says on stderr how far it has come. By default it does after two seconds on a
            terminal, and after ten elsewhere.
        strict: Makes every warning an error.
        keep_going: Collects the errors that leave the run meaningful, such as races, in the report's `errors`.
        multiprocessors: How many the GPU has. By default, as many as the target's usual one.
        cooperative: A cooperative launch, whose CTAs must all be resident and may synchronise the grid.
        plan: Names the dynamic shared memory, for findings and snapshots. Our intrinsics leave theirs in the PTX.
        stop_at: Ends the run before a line executes, with the values in the report's `state`: "kernel.py:42", the
            number of a line of PTX, or a `Stop` that also says in which CTA and warp, and after how many times.

    Raises:
        SimulationError: The kernel is wrong, or cannot be simulated. `.kind` says how.
    """
    if not isinstance(entry, str | None):
        raise SimulationError("launch", f"entry must be the name of a kernel, not {entry!r}")
    if numerics not in get_args(Numerics):
        raise SimulationError("launch", f"numerics must be 'fast' or 'hardware', not {numerics!r}")
    for name, value in (("seed", seed), ("max_steps", max_steps)):
        if not isinstance(value, int | np.integer):
            raise SimulationError("launch", f"{name} must be an integer, not {value!r}")
    check_buffers("buffers", buffers)
    check_buffers("in_use", in_use)
    image = load_image(ptx if isinstance(ptx, Module) else Module(ptx), entry, args, buffers)
    launch = checked_launch(image.program, grid, block, cluster, shared_bytes, multiprocessors, cooperative, plan)
    memory, log = image.memory(cooperative), Log(strict, keep_going)
    memory.mark_in_use(in_use)
    with Timeline(timeline) as trace, np.errstate(all="ignore"):
        machine = Machine(launch, memory, int(seed), numerics, trace, log)
        with Progress(progress, machine.share_done) as shown:
            return Scheduler(machine, image, max_steps, shown).run(stop_at)
