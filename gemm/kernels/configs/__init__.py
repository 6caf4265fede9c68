"""What is fixed when a kernel is compiled. Stages, bytes, registers and columns all derive from a few choices."""

from gemm.kernels.configs.base import Config, ConfigError, Fusion, Major, PersistentConfig, TiledConfig
from gemm.kernels.configs.blackwell import BlackwellConfig
from gemm.kernels.configs.few_rows import DirectConfig, WarpSplitKConfig
from gemm.kernels.configs.hopper import ClusterSplitKConfig, HopperConfig

__all__ = [
    "BlackwellConfig",
    "ClusterSplitKConfig",
    "Config",
    "ConfigError",
    "DirectConfig",
    "Fusion",
    "HopperConfig",
    "Major",
    "PersistentConfig",
    "TiledConfig",
    "WarpSplitKConfig",
]
