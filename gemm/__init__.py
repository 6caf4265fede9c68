"""Matrix products on tensor cores, from kernels that also run in the CPU simulator."""

from gemm.api import Support, matmul, plan, supports
from gemm.errors import GemmError, SimulatedWarning, TuningWarning
from gemm.flashinfer import mm_bf16
from gemm.plans import Plan
from gemm.runner import GemmRunner
from gemm.scaled.matmul import scaled_matmul
from gemm.scaled.quantization import quantize
from gemm.scaled.tensor import ScaledTensor
from gemm.tuning.tuner import autotune, load_tuning

__all__ = [
    "GemmError",
    "GemmRunner",
    "Plan",
    "ScaledTensor",
    "SimulatedWarning",
    "Support",
    "TuningWarning",
    "autotune",
    "load_tuning",
    "matmul",
    "mm_bf16",
    "plan",
    "quantize",
    "scaled_matmul",
    "supports",
]
