"""How many registers the assembler gives each thread, and how many CTAs that lets a multiprocessor hold.

The rules are those that ptxas 13.0 shows with -v. It may use fewer than its limit, except in a kernel that has
`setmaxnreg`, whose threads start with exactly that many.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from descriptors.integers import ceil_div, round_up
from tcgen05.sim.decode.program import Program
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import WARP_SIZE

_QUARTERS, _PER_LANE = 4, 512  # a multiprocessor's 65,536 registers lie in four quarters, and a warp's all in one
_STEP, _MOST = 8, 256


class Registers(NamedTuple):
    per_thread: int
    resident_ctas: int  # at the most


def registers_of(program: Program, threads: int) -> Registers:
    directives, warps = program.entry.directives, ceil_div(threads, WARP_SIZE)
    limits = [round_up(count, _STEP) for count in directives.get("maxnreg", ())]
    if (shape := directives.get("reqntid") or directives.get("maxntid")) and directives.get("minnctapersm"):
        planned = ceil_div(math.prod(shape), WARP_SIZE) * directives["minnctapersm"][0]
        limits += [_most_for(planned)] * (0 < planned <= program.target.resident_warps)
    resident = program.target.resident_warps
    if limits and program.symbols.register_requests:
        exact = min(*limits, max(program.symbols.register_requests))
        resident = _PER_LANE // exact * _QUARTERS // warps
        if not resident:
            message = f"{threads} threads of {exact} registers each need more than a multiprocessor's 65,536 registers"
            raise SimulationError("launch", f"{message}: lower .maxnreg to {_most_for(warps)}")
    return Registers(min([_most_for(warps), *limits]), resident)


def _most_for(warps: int) -> int:
    return min(_MOST, _PER_LANE // ceil_div(warps, _QUARTERS) // _STEP * _STEP)
