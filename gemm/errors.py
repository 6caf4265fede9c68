"""What `gemm` raises and warns."""

from descriptors import DescriptorError
from tcgen05.runtime import BundleError, CompileError, DriverError, LaunchError


class GemmError(ValueError):
    """The arguments do not describe a product that the chosen backend can compute."""


REFUSALS = (GemmError, DescriptorError, BundleError, CompileError, DriverError, LaunchError)
"""Whatever says that a call cannot run, as opposed to a fault of ours."""


class SimulatedWarning(UserWarning):
    """There is no GPU, so a product runs in the simulator, which is right but slow."""


class TuningWarning(UserWarning):
    """Tuning left out a candidate, or a tuned choice cannot be used here."""
