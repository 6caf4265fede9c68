"""Streams and events: ordering work between streams without making the host wait. A context must be current."""

import collections
import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from tcgen05.runtime import driver
from tcgen05.runtime.errors import LaunchError

_NO_TIMING = 2  # CU_EVENT_DISABLE_TIMING
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING

_in_flight: collections.deque[tuple["Event", Any]] = collections.deque()
_in_flight_lock = threading.Lock()


class Event:
    """A point in a stream: what had been queued there when this was made."""

    def __init__(self, stream: int, timed: bool = False) -> None:
        self._context = driver.call("cuCtxGetCurrent")
        self.handle = driver.call("cuEventCreate", 0 if timed else _NO_TIMING)
        weakref.finalize(self, driver.api().cuEventDestroy, self.handle).atexit = False
        driver.call("cuEventRecord", self.handle, stream)

    @property
    def reached(self) -> bool:
        return not driver.api().cuEventQuery(self.handle)[0]

    def hold_back(self, stream: int) -> None:
        """Make later work on `stream` wait for this point."""
        with driver.current(self._context):  # the default stream is the current context's
            driver.call("cuStreamWaitEvent", stream, self.handle, 0)


def stream_handle(stream: Any) -> int:
    """The driver's handle for None, an integer, or a stream from torch, CuPy or cuda-python."""
    if hasattr(stream, "cuda_stream"):
        return stream.cuda_stream
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    handle = getattr(stream, "ptr", 0 if stream is None else stream)
    if (type(handle) is int and handle >= 0) or type(handle).__name__ in ("CUstream", "cudaStream_t"):
        return int(handle)
    raise LaunchError(f"stream is {stream!r}, which is not a CUDA stream: pass one from torch or CuPy, or its handle")


def new_stream() -> int:
    """A stream that does not wait for the default one."""
    return int(driver.call("cuStreamCreate", _NON_BLOCKING))


def is_capturing(stream: int) -> bool:
    return bool(driver.call("cuStreamIsCapturing", stream))


def order(earlier: int, later: int) -> None:
    """Make what is queued on `later` from now on wait for what has been queued on `earlier`."""
    # A graph cannot wait for work outside it. Whoever replays the graph orders that.
    if earlier != later and (not is_capturing(later) or (earlier and is_capturing(earlier))):
        Event(earlier).hold_back(later)


def keep_until_done(stream: int, owners: Any) -> None:
    """Hold `owners` until `stream` has done its present work. They are let go by a later call of this function."""
    if is_capturing(stream):
        return
    with _in_flight_lock, outside_capture():
        while _in_flight and _in_flight[0][0].reached:
            _in_flight.popleft()
        _in_flight.append((Event(stream), owners))


@contextlib.contextmanager
def outside_capture() -> Iterator[None]:
    """Allow calls, such as allocations, that would otherwise break a graph capture that is under way."""
    relaxed = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = driver.call("cuThreadExchangeStreamCaptureMode", relaxed)
    try:
        yield
    finally:
        driver.call("cuThreadExchangeStreamCaptureMode", before)
