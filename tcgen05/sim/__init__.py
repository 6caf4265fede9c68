"""A CPU simulator of compiled PTX: it runs anyone's kernel on NumPy arrays, and names the bug if there is one."""

from tcgen05.sim.api import run
from tcgen05.sim.counters import Counters, Work
from tcgen05.sim.execution.stopping import Stop
from tcgen05.sim.findings import Finding, SimulationError, Site, SourceLine
from tcgen05.sim.module import KernelInfo, Module
from tcgen05.sim.report import Report
from tcgen05.sim.snapshot import Snapshot
from tcgen05.sim.state.global_memory import Allocation
from tcgen05.sim.triton_kernels import run_triton

__all__ = [
    "Allocation",
    "Counters",
    "Finding",
    "KernelInfo",
    "Module",
    "Report",
    "SimulationError",
    "Site",
    "Snapshot",
    "SourceLine",
    "Stop",
    "Work",
    "run",
    "run_triton",
]
