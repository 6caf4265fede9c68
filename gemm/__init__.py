"""Matrix products on tensor cores, from kernels that also run in the CPU simulator."""

from gemm.api import Support, grouped_matmul, matmul, plan, quantize, scaled_matmul, supports
from gemm.dispatch.tuning.tuner import autotune, load_tuning
from gemm.errors import GemmError, SimulatedWarning, TuningWarning
from gemm.interop.flashinfer import mm_bf16
from gemm.interop.runner import GemmRunner
from gemm.plans import Plan
from gemm.scaled.tensor import ScaledTensor

__all__ = [
    "GemmError",
    "GemmRunner",
    "Plan",
    "ScaledTensor",
    "SimulatedWarning",
    "Support",
    "TuningWarning",
    "autotune",
    "grouped_matmul",
    "load_tuning",
    "matmul",
    "mm_bf16",
    "plan",
    "quantize",
    "scaled_matmul",
    "supports",
]
