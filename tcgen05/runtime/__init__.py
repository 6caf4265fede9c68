"""From kernel source to a result: compile, cache, bundle, and launch on a GPU or in the simulator.

Importing this package loads neither the DSL nor the CUDA driver.
"""

from tcgen05.cache_folder import cache_directory
from tcgen05.runtime.arrays import DeviceArray
from tcgen05.runtime.bundle import Bundle
from tcgen05.runtime.choosing import executor_like
from tcgen05.runtime.compiling import compile, only_from
from tcgen05.runtime.errors import BundleError, CompileError, DriverError, LaunchError
from tcgen05.runtime.gpu import Gpu
from tcgen05.runtime.kernel import Kernel, Parameter
from tcgen05.runtime.launch import Launch
from tcgen05.runtime.simulator import Simulator

__all__ = [
    "Bundle",
    "BundleError",
    "CompileError",
    "DeviceArray",
    "DriverError",
    "Gpu",
    "Kernel",
    "Launch",
    "LaunchError",
    "Parameter",
    "Simulator",
    "cache_directory",
    "compile",
    "executor_like",
    "only_from",
]
