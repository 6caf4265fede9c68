"""Where a kernel should run on this machine."""

from descriptors import Feature, architecture
from tcgen05.runtime.gpu import Gpu
from tcgen05.runtime.simulator import Simulator

_FAMILY_FEATURES = {Feature.TMA, Feature.WGMMA, Feature.TCGEN05}


def executor_like(arch: str) -> Gpu | Simulator:
    """The current GPU if it can run kernels that were written for `arch`, and otherwise the simulator of `arch`.

    The GPU must have each of TMA, wgmma and tcgen05 that `arch` has.
    Compile for the result's own `.arch`; its `.name` says which it is.
    """
    needed, gpu = architecture(arch).features & _FAMILY_FEATURES, Gpu.find()
    return gpu if gpu and needed <= architecture(gpu.arch).features else Simulator(arch)
