"""PTX text to a program, with every family of instructions known to the decoder."""

from __future__ import annotations

from functools import lru_cache

from tcgen05.sim import instructions  # noqa: F401
from tcgen05.sim.decode.program import Program
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.ptx.parser import parse


@lru_cache(maxsize=16)
def load_program(ptx: str, entry: str | None) -> Program:
    module = parse(ptx)
    kernels = {name: function for name, function in module.functions.items() if function.is_entry}
    if not kernels:
        raise SimulationError("syntax", "the PTX has no .entry")
    if entry is None and len(kernels) == 1:
        (entry,) = kernels
    if entry not in kernels:
        asked = "the PTX has several kernels" if entry is None else f"the PTX has no kernel {entry!r}"
        raise SimulationError("launch", f"{asked}: pass entry= one of {', '.join(kernels)}")
    return Program(module, kernels[entry])
