"""What is fixed when a kernel is compiled. Stages, bytes, registers and columns all derive from a few choices."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from gemm.kernels.configs.base import ConfigError, Fusion
from gemm.kernels.configs.blackwell import BlackwellConfig
from gemm.kernels.configs.few_rows import DirectConfig, WarpSplitKConfig
from gemm.kernels.configs.hopper import ClusterSplitKConfig, HopperConfig
from gemm.kernels.configs.sm100 import TIMESTAMPS, Sm100Config, Sm100SplitKConfig
from gemm.kernels.configs.warp_mma import AmpereConfig, Sm120Config
from tmem.lazy import lazy_attributes

if TYPE_CHECKING:
    from gemm.kernels.configs.parameters import Output, Shape
else:
    __getattr__, __dir__ = lazy_attributes(__name__, (f"{__name__}.parameters",))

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
if find_spec("cutlass"):  # they are for a kernel's own source, and `import *` must work where there is no DSL
    __all__ += ["Output", "Shape"]
