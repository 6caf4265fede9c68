"""What `gemm` raises and warns."""

import os
from pathlib import Path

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


def check_writeable(path: Path | None, replaced: bool = False) -> None:
    """Fail now rather than after the work. A file that is `replaced` as a whole needs its folder to be writeable."""
    if path is None:
        return
    if path.is_dir() or not os.access(path if path.exists() and not replaced else path.parent, os.W_OK):
        raise GemmError(f"{path} cannot be written: name a file in a folder that exists and is writeable")
