"""`run`, the way in."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import get_args

import numpy as np

from . import progress as progress_bar
from .arguments import Argument
from .findings import Report, SimulationError
from .lanes import Array
from .launch import Dims, Launch
from .machine import Machine
from .program import load
from .tensor_core import Numerics
from .timeline import Timeline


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
    timeline: str | os.PathLike[str] | None = None,
    max_steps: int = 2_000_000,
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
        timeline: A file to write a trace to, for ui.perfetto.dev. It is written after an error too.
        max_steps: Warp instructions that a cluster may run with no warp ending and no new output.
        progress: Whether long runs show a progress bar. By default they do on a terminal.

    Raises:
        SimulationError: The kernel is wrong, or cannot be simulated. `.kind` says how.
    """
    if not isinstance(ptx, str):
        raise SimulationError("syntax", f"ptx must be text, not {type(ptx).__name__}")
    if numerics not in get_args(Numerics):
        raise SimulationError("launch", f"numerics must be 'fast' or 'hardware', not {numerics!r}")
    for name, value in (("seed", seed), ("max_steps", max_steps)):
        if not isinstance(value, int | np.integer):
            raise SimulationError("launch", f"{name} must be an integer, not {value!r}")
    launch = Launch(load(ptx, entry), args, grid, block, cluster, shared_bytes, buffers)
    machine = Machine(launch, int(seed), numerics, Timeline(timeline), max_steps)
    try:
        with np.errstate(all="ignore"), progress_bar.shown(machine, progress):
            return machine.run()
    finally:
        machine.timeline.save()
