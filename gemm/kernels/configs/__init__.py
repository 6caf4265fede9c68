"""What is fixed when a kernel is compiled. Stages, bytes, registers and columns all derive from a few choices."""

from gemm.kernels.configs.base import Config, ConfigError, Fusion, Major, PersistentConfig, TiledConfig
from gemm.kernels.configs.blackwell import BlackwellConfig
from gemm.kernels.configs.few_rows import DirectConfig, WarpSplitKConfig
from gemm.kernels.configs.formats import FORMATS
from gemm.kernels.configs.hopper import ClusterSplitKConfig, HopperConfig
from gemm.kernels.configs.scalable import ScalableConfig
from gemm.kernels.configs.sm100 import TIMESTAMPS, Sm100Config, Sm100SplitKConfig
from gemm.kernels.configs.warp_mma import AmpereConfig, Sm120Config, WarpMmaConfig

__all__ = [
    "FORMATS",
    "TIMESTAMPS",
    "AmpereConfig",
    "BlackwellConfig",
    "ClusterSplitKConfig",
    "Config",
    "ConfigError",
    "DirectConfig",
    "Fusion",
    "HopperConfig",
    "Major",
    "PersistentConfig",
    "ScalableConfig",
    "Sm100Config",
    "Sm100SplitKConfig",
    "Sm120Config",
    "TiledConfig",
    "WarpMmaConfig",
    "WarpSplitKConfig",
]
