"""GPU memory for callers whose array library cannot allocate it for us. A context must be current."""

import contextlib
import functools
import math
import weakref
from typing import Any

import numpy as np

from tcgen05.runtime import driver, streams
from tcgen05.runtime.arrays import DeviceArray, dense_strides
from tcgen05.runtime.errors import DriverError


class Memory:
    """An allocation that is usable in the order of `stream`. Hold it until the work that uses it is done."""

    def __init__(self, nbytes: int, stream: int) -> None:
        self.address = allocate(max(nbytes, 1), stream)
        self.written: streams.Event | None = None
        """Where other streams must wait before they read it."""
        context = driver.call("cuCtxGetCurrent")
        # The stream that it was made on may be gone by then.
        weakref.finalize(self, _free, context, self.address, _freeing_stream(int(context))).atexit = False


def allocate(nbytes: int, stream: int) -> int:
    """The address of memory that later work on `stream` may use. It can be captured in a graph."""
    return int(driver.call("cuMemAllocAsync", nbytes, stream, doing=f"allocating {nbytes} bytes"))


def free(address: int, stream: int) -> None:
    """Give memory back once `stream` has done its present work."""
    driver.call("cuMemFreeAsync", address, stream)


def empty(shape: tuple[int, ...], dtype: np.dtype, stream: int = 0) -> DeviceArray:
    memory = Memory(math.prod(shape) * dtype.itemsize, stream)
    device = int(driver.call("cuCtxGetDevice"))
    return DeviceArray(memory.address, shape, dense_strides(shape, dtype), dtype, device, memory)


@functools.cache
def _freeing_stream(context: int) -> int:
    return streams.new_stream()


def _free(context: Any, address: int, stream: int) -> None:
    # After a fault there is nothing left to free, and nobody to tell.
    with contextlib.suppress(DriverError), driver.current(context), streams.outside_capture():
        free(address, stream)
