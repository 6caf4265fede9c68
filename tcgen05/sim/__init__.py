"""A CPU simulator of compiled PTX: it runs anyone's kernel on NumPy arrays, and names the bug if there is one."""

from tcgen05.sim.api import run
from tcgen05.sim.findings import Finding, Report, SimulationError, Site, SourceLine
from tcgen05.sim.module import KernelInfo, Module
from tcgen05.sim.state.global_memory import Allocation
from tcgen05.sim.triton_kernels import run_triton

__all__ = [
    "Allocation",
    "Finding",
    "KernelInfo",
    "Module",
    "Report",
    "SimulationError",
    "Site",
    "SourceLine",
    "run",
    "run_triton",
]
