"""The CUDA driver, loaded on first use, with its status codes turned into errors."""

import functools
from typing import Any

from tcgen05.runtime.errors import DriverError

_REMEDY = "install an NVIDIA driver on a machine with a GPU, or use the simulator"


@functools.cache
def api() -> Any:
    """The initialised `cuda.bindings.driver` module."""
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except (ImportError, OSError, RuntimeError) as error:
        raise DriverError(f"no CUDA driver could be loaded, and running on a GPU needs one: {_REMEDY}") from error
    if status:
        raise DriverError(f"the CUDA driver found no usable GPU ({status.name}): {_REMEDY}")
    return driver


def call(function: str, *args: Any, doing: str = "") -> Any:
    """Call a driver function and return its result, if it has one."""
    status, *results = getattr(api(), function)(*args)
    if status:
        raise failure(status, doing or f"calling {function}")
    return results[0] if results else None


def failure(status: Any, doing: str) -> DriverError:
    _, text = api().cuGetErrorString(status)
    return DriverError(f"{status.name} while {doing}: {(text or b'unknown error').decode()}")
