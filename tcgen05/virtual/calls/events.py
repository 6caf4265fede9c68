"""Events."""

from tcgen05.virtual.calls.arguments import OutFloat, OutWord, Unsigned
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import CudaError, require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.streams import NO_TIMING, Event, Stream

_ALL_FLAGS = 0b111
_EXTERNAL = 1  # a flag: a graph records the event each time that it runs
_RESOLUTION_MILLISECONDS = 0.0005


@call("cuEventCreate cudaEventCreateWithFlags")
@call("cudaEventCreate", flags=0)
def create(gpu: Gpu, event: OutWord, flags: Unsigned) -> None:
    require(flags <= _ALL_FLAGS, f"{flags} is no flag of an event")
    event.set(Event(flags).handle)


@call_anywhere("cuEventDestroy_v2 cudaEventDestroy")
def destroy(gpu: Gpu, event: Event) -> None:
    event.destroy()


@call("cuEventRecordWithFlags cudaEventRecordWithFlags")
@call("cuEventRecord cudaEventRecord", flags=0)
def record(gpu: Gpu, event: Event, stream: Stream, flags: Unsigned) -> None:
    if stream.capture and flags == _EXTERNAL:
        gpu.submit(stream, "EVENT_RECORD", lambda: gpu.stamp(event))
    else:
        gpu.record(event, stream)


@call_anywhere("cuEventQuery cuEventSynchronize cudaEventQuery cudaEventSynchronize")
def synchronize(gpu: Gpu, event: Event) -> None:
    event.refuse_if_captured()
    gpu.raise_fault()


@call_anywhere("cuEventElapsedTime cuEventElapsedTime_v2 cudaEventElapsedTime")
def measure(gpu: Gpu, milliseconds: OutFloat, start: Event, end: Event) -> None:
    gpu.raise_fault()
    require(not (start.flags | end.flags) & NO_TIMING, "an event was created with timing disabled", "INVALID_HANDLE")
    if start.time is None or end.time is None:
        raise CudaError("INVALID_HANDLE", "an event has not been recorded")
    gpu.note(
        "times mean nothing here: all work is said to take about 100 ms, so that benchmarks and autotuners end soon"
    )
    milliseconds.set(end.time - start.time or _RESOLUTION_MILLISECONDS)
