"""Matrix products on tensor cores, from kernels that also run in the CPU simulator."""

from gemm.api import matmul
from gemm.errors import GemmError, SimulatedWarning

__all__ = ["GemmError", "SimulatedWarning", "matmul"]
