"""Why a call fails."""

from cuda.bindings.driver import CUresult
from cuda.bindings.runtime import cudaError_t


class CudaError(Exception):
    """A call fails as it would on a real GPU. The user is told `reason`, since the status alone says so little.

    `status` is the driver's name without its prefix. The runtime gives the same number, unless `in_runtime` names
    another.
    """

    def __init__(self, status: str, reason: str = "", in_runtime: str = "") -> None:
        super().__init__(f"CUDA_ERROR_{status}: {reason}")
        self.status, self.reason = status, reason
        self.driver_status = int(getattr(CUresult, f"CUDA_ERROR_{status}"))
        self.runtime_status = int(getattr(cudaError_t, in_runtime)) if in_runtime else self.driver_status


class CannotRun(CudaError):
    """Code that the simulator cannot run. The whole run fails, since a program may go on as if it had run."""


class Lacking(CudaError):
    """A real GPU could do this. The call fails, and the program may find another way."""

    def __init__(self, what: str) -> None:
        super().__init__("NOT_SUPPORTED", f"the virtual GPU lacks {what}")


class Fault(CudaError):
    """An earlier kernel failed, and has been reported. As on a real GPU, the context can do nothing more."""


def require(condition: object, reason: str, status: str = "INVALID_VALUE", in_runtime: str = "") -> None:
    if not condition:
        raise CudaError(status, reason, in_runtime)
