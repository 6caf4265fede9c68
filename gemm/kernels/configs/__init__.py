"""What is fixed when a kernel is compiled. Stages, bytes, registers and columns all derive from a few choices."""

from gemm.kernels.configs.base import ConfigError, Fusion
from gemm.kernels.configs.blackwell import BlackwellConfig
from gemm.kernels.configs.few_rows import DirectConfig, WarpSplitKConfig
from gemm.kernels.configs.hopper import ClusterSplitKConfig, HopperConfig
from gemm.kernels.configs.sm100 import TIMESTAMPS, Sm100Config, Sm100SplitKConfig
from gemm.kernels.configs.warp_mma import AmpereConfig, Sm120Config

__all__ = [
    "TIMESTAMPS",
    "AmpereConfig",
    "BlackwellConfig",
    "ClusterSplitKConfig",
    "ConfigError",
    "DirectConfig",
    "Fusion",
    "HopperConfig",
    "Sm100Config",
    "Sm100SplitKConfig",
    "Sm120Config",
    "WarpSplitKConfig",
]
