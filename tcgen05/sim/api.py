"""`run`, the way in."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import get_args

import numpy as np

from tcgen05.sim.execution.arguments import Argument, why_not_memory
from tcgen05.sim.execution.image import Image
from tcgen05.sim.execution.launching import Dims, checked_launch
from tcgen05.sim.execution.progress import Progress
from tcgen05.sim.execution.scheduler import Scheduler
from tcgen05.sim.execution.watchdog import DEFAULT_STEPS
from tcgen05.sim.findings import Report, SimulationError
from tcgen05.sim.lanes import Array
from tcgen05.sim.module import load_program
from tcgen05.sim.numerics.tensor_core import Numerics
from tcgen05.sim.state.machine import Machine
from tcgen05.sim.state.timeline import Timeline


def run(
    ptx: str,
    args: Sequence[Argument],
    *,
    grid: Dims,
    block: Dims,
    shared_bytes: int = 0,
    cluster: Dims | None = None,
    entry: str | None = None,
    seed: int = 0,
    numerics: Numerics = "fast",
    buffers: Sequence[Array] = (),
    in_use: Sequence[Array] = (),
    timeline: str | os.PathLike[str] | None = None,
    max_steps: int = DEFAULT_STEPS,
    progress: bool | None = None,
) -> Report:
    """Execute one kernel launch on the CPU, writing the arrays in `args` in place.

    Args:
        ptx: The module's text. Its `.target` picks the architecture.
        args: One for each parameter: a NumPy array (a pointer to its first element), a NumPy or Python scalar, a
            `TensorMap`, `bytes` for a struct, or None for a null pointer.
        grid, block, cluster: One to three sizes. `grid` counts CTAs; `cluster` defaults to the kernel's own.
        shared_bytes: Dynamic shared memory.
        entry: The kernel's name, if the module has several.
        seed: Picks how warps interleave, and the order in which asynchronous work completes.
        numerics: "fast" multiplies in float32. "hardware" gives the tensor cores' own bits.
        buffers: Arrays that the kernel reaches only through pointers stored in other arguments.
        in_use: For a dependent launch, the arrays that the kernel before may still be using. Touching one of them
            before `griddepcontrol.wait` is a race.
        timeline: A file to write a trace to, for ui.perfetto.dev. It is written after an error too.
        max_steps: Instructions that may run with no work done before a loop counts as endless.
        progress: Whether a long run says on stderr how far it has come. By default it does after two seconds on a
            terminal, and after ten elsewhere.

    Raises:
        SimulationError: The kernel is wrong, or cannot be simulated. `.kind` says how.
    """
    if not isinstance(ptx, str):
        raise SimulationError("syntax", f"ptx must be text, not {type(ptx).__name__}")
    if not isinstance(entry, str | None):
        raise SimulationError("launch", f"entry must be the name of a kernel, not {entry!r}")
    if numerics not in get_args(Numerics):
        raise SimulationError("launch", f"numerics must be 'fast' or 'hardware', not {numerics!r}")
    for name, value in (("seed", seed), ("max_steps", max_steps)):
        if not isinstance(value, int | np.integer):
            raise SimulationError("launch", f"{name} must be an integer, not {value!r}")
    for name, arrays in (("buffers", buffers), ("in_use", in_use)):
        if not isinstance(arrays, list | tuple) or not all(isinstance(array, np.ndarray) for array in arrays):
            raise SimulationError("launch", f"{name} must be a list of NumPy arrays")
        for index, array in enumerate(arrays):
            if problem := why_not_memory(array):
                raise SimulationError("launch", f"{name}[{index}] {problem}")
    program = load_program(ptx, entry)
    launch = checked_launch(program, grid, block, cluster, shared_bytes)
    image = Image(program, args, buffers)
    image.memory.mark_in_use(in_use)
    with Timeline(timeline) as trace, np.errstate(all="ignore"):
        machine = Machine(launch, image.memory, int(seed), numerics, trace)
        with Progress(progress, machine.share_done) as shown:
            scheduler = Scheduler(machine, image, max_steps, shown)
            try:
                scheduler.run()
            except SimulationError as error:
                verdict = machine.log.verdict(error)
                raise verdict from verdict.__cause__
    return Report(program.entry.name, machine.log.warnings, machine.steps, scheduler.ctas_done)
