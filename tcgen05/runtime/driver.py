"""The CUDA driver, loaded on first use, with its status codes turned into errors."""

import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from tcgen05.runtime.errors import DriverError

_REMEDY = "install an NVIDIA driver on a machine with a GPU, or use the simulator"
_FAULTS = (214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721)  # statuses that a running kernel causes

recent_launches: collections.deque[str] = collections.deque(maxlen=4)
"""A kernel's fault is reported by whichever call comes next, so that call's error names these."""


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


@contextlib.contextmanager
def current(context: Any) -> Iterator[None]:
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        api().cuCtxPopCurrent()


def failure(status: Any, doing: str) -> DriverError:
    _, text = api().cuGetErrorString(status)
    message = f"{status.name} while {doing}: {(text or b'unknown error').decode()}"
    return DriverError(f"{message}. {suspects()}" if status in _FAULTS else message)


def suspects() -> str:
    names = "; ".join(reversed(recent_launches.copy())) or "none"
    return (
        f"Earlier work may have caused this. Our last launches, newest first, were: {names}. "
        "Restart the process, with CUDA_LAUNCH_BLOCKING=1 to stop at the launch that fails"
    )
