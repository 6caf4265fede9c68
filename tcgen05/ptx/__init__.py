"""The PTX that tensor-core kernels need besides `tcgen05.*`, one module per instruction family.

Addresses are plain integers: 32 bits for shared memory, 64 for global. Importing this package loads the DSL.
"""

from tcgen05.ptx import (
    arithmetic,
    cluster,
    convert,
    cp_async,
    dependent_launch,
    launch_control,
    memory,
    mma_sync,
    threads,
    tma,
    wgmma,
)
from tcgen05.ptx.control import Variable, loop, loop_while, only_if
from tcgen05.ptx.matrix import GlobalMatrix
from tcgen05.ptx.mbarrier import Mbarrier
from tcgen05.ptx.parameters import Global, TensorMapParameter, tensor_map_of
from tcgen05.ptx.printing import printf
from tcgen05.ptx.shared import SharedMemory
from tmem.handle import Handle
from tmem.inline import At, InOut, Out, assembly, emit

__all__ = [
    "At",
    "Global",
    "GlobalMatrix",
    "Handle",
    "InOut",
    "Mbarrier",
    "Out",
    "SharedMemory",
    "TensorMapParameter",
    "Variable",
    "arithmetic",
    "assembly",
    "cluster",
    "convert",
    "cp_async",
    "dependent_launch",
    "emit",
    "launch_control",
    "loop",
    "loop_while",
    "memory",
    "mma_sync",
    "only_if",
    "printf",
    "tensor_map_of",
    "threads",
    "tma",
    "wgmma",
]
