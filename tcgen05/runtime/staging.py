"""Copies NumPy arguments to the GPU and back, so that one launch description serves both executors."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from descriptors import TensorMap
from tcgen05.runtime import driver
from tcgen05.runtime.arrays import DeviceArray, address_of, byte_bounds
from tcgen05.runtime.launch import Launch

_ALIGNMENT = 256  # of cuMemAlloc


@dataclass
class _Span:
    """Host bytes that one or more overlapping views cover. They move together, so that aliases stay aliases."""

    start: int
    stop: int
    writeable: bool
    on_device: int = 0


def host_arrays(launches: Sequence[Launch]) -> list[np.ndarray]:
    values = (value.array if isinstance(value, TensorMap) else value for launch in launches for value in launch.args)
    return [value for value in values if isinstance(value, np.ndarray)]


@contextlib.contextmanager
def staged(launches: Sequence[Launch], stream: int) -> Iterator[Sequence[Launch]]:
    """The same launches on device copies of their NumPy arrays. On leaving, the writeable ones are copied back."""
    if not (arrays := host_arrays(launches)):
        yield launches
        return
    with mirrored(arrays, stream) as on_device:
        yield [launch.with_arrays(lambda x: on_device(x) if isinstance(x, np.ndarray) else x) for launch in launches]


@contextlib.contextmanager
def mirrored(arrays: list[np.ndarray], stream: int) -> Iterator[Callable[[np.ndarray], DeviceArray]]:
    """Copy arrays to the GPU, and give the function from one to its copy. On leaving, writeable ones come back."""
    spans, device = _spans(arrays), int(driver.call("cuCtxGetDevice"))

    def on_device(array: np.ndarray) -> DeviceArray:
        host = address_of(array)
        address = next((span.on_device + host - span.start for span in spans if span.start <= host < span.stop), 0)
        return DeviceArray(address, array.shape, array.strides, array.dtype, device)

    with contextlib.ExitStack() as allocations:
        for span in spans:
            size = span.stop - span.start
            memory = driver.call("cuMemAlloc", size + _ALIGNMENT, doing=f"allocating {size} bytes")
            allocations.callback(driver.api().cuMemFree, memory)
            span.on_device = int(memory) + span.start % _ALIGNMENT
            driver.call("cuMemcpyHtoDAsync", span.on_device, span.start, size, stream)
        yield on_device
        driver.call("cuStreamSynchronize", stream, doing="waiting for the GPU")
        for span in spans:
            if span.writeable:
                driver.call("cuMemcpyDtoH", span.start, span.on_device, span.stop - span.start)


def _spans(arrays: list[np.ndarray]) -> list[_Span]:
    spans: list[_Span] = []
    for array in sorted((array for array in arrays if array.size), key=byte_bounds):
        start, stop = byte_bounds(array)
        if spans and start < spans[-1].stop:
            spans[-1].stop = max(spans[-1].stop, stop)
            spans[-1].writeable |= array.flags.writeable
        else:
            spans.append(_Span(start, stop, array.flags.writeable))
    return spans
