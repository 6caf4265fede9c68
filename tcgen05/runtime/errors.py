"""What can go wrong between a kernel's source and its result."""


class CompileError(RuntimeError):
    """A kernel cannot be compiled here, or its signature is not one that a launch can fill."""


class BundleError(RuntimeError):
    """A stored kernel is missing, damaged or from a newer release."""


class LaunchError(ValueError):
    """A launch's grid or arguments do not fit its kernel."""


class DriverError(RuntimeError):
    """There is no usable CUDA driver or GPU, or the driver refused a call."""
