"""Streams, and capturing them into graphs."""

import ctypes
import threading

from tcgen05.virtual.calls.arguments import Int, OutInt, OutWord, Unsigned, Word
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import CudaError, require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.streams import NON_BLOCKING, Capture, CaptureMode, Event, Stream

_LEAST_PRIORITY, _GREATEST_PRIORITY = 0, -5
_NOT_CAPTURING, _CAPTURING, _INVALIDATED = range(3)
_EXTERNAL = 1  # a flag: the event belongs to no graph

_frontiers: dict[Stream, ctypes.Array[ctypes.c_uint64]] = {}  # the caller may read one until its stream's next call


@call("cuStreamCreateWithPriority cudaStreamCreateWithPriority")
@call("cuStreamCreate cudaStreamCreateWithFlags", priority=0)
@call("cudaStreamCreate", flags=0, priority=0)
def create(gpu: Gpu, stream: OutWord, flags: Unsigned, priority: Int) -> None:
    require(flags in (0, NON_BLOCKING), f"{flags} is no flag of a stream")
    stream.set(Stream(flags, max(_GREATEST_PRIORITY, min(priority, _LEAST_PRIORITY))).handle)


@call_anywhere("cuStreamDestroy_v2 cudaStreamDestroy")
def destroy(gpu: Gpu, handle: Word) -> None:
    Stream.named(handle).destroy()


@call("cuStreamSynchronize cuStreamQuery cudaStreamSynchronize cudaStreamQuery")
def synchronize(gpu: Gpu, stream: Stream) -> None:
    gpu.synchronize(stream)


@call("cuStreamWaitEvent cudaStreamWaitEvent")
def wait_for_event(gpu: Gpu, stream: Stream, event: Event, flags: Unsigned) -> None:
    if flags != _EXTERNAL:
        stream.wait_for(event)


@call("cuCtxGetStreamPriorityRange cudaDeviceGetStreamPriorityRange")
def get_priority_range(gpu: Gpu, least: OutInt, greatest: OutInt) -> None:
    least.set_if_wanted(_LEAST_PRIORITY)
    greatest.set_if_wanted(_GREATEST_PRIORITY)


@call_anywhere("cuStreamGetPriority cudaStreamGetPriority")
def get_priority(gpu: Gpu, stream: Stream, priority: OutInt) -> None:
    priority.set(stream.priority)


@call_anywhere("cuStreamGetFlags cudaStreamGetFlags")
def get_flags(gpu: Gpu, stream: Stream, flags: OutInt) -> None:
    flags.set(stream.flags)


@call_anywhere("cuStreamGetId cudaStreamGetId")
def get_id(gpu: Gpu, stream: Stream, number: OutWord) -> None:
    number.set(stream.handle)


@call_anywhere("cuStreamGetDevice cudaStreamGetDevice")
def get_device(gpu: Gpu, stream: Stream, device: OutInt) -> None:
    device.set(0)


@call("cuStreamGetCtx")
def get_context(gpu: Gpu, stream: Stream, context: OutWord) -> None:
    context.set(gpu.context.handle)


@call("cuStreamSetAttribute cudaStreamSetAttribute cuStreamAttachMemAsync cudaStreamAttachMemAsync")
def take_hint(gpu: Gpu, stream: Stream) -> None:
    """These affect only speed."""


@call("cuStreamBeginCapture_v2 cudaStreamBeginCapture")
def begin_capture(gpu: Gpu, stream: Stream, mode: Int) -> None:
    require(stream is not gpu.legacy_stream, "the default stream cannot be captured", "STREAM_CAPTURE_UNSUPPORTED")
    require(stream.capture is None, "the stream is being captured already", "ILLEGAL_STATE")
    gpu.captures.append(Capture(stream, _mode(mode)))


@call_anywhere("cuStreamEndCapture cudaStreamEndCapture")
def end_capture(gpu: Gpu, stream: Stream, graph: OutWord) -> None:
    if (capture := stream.capture) is None:
        raise CudaError("ILLEGAL_STATE", "the stream is not being captured")
    require(capture.origin is stream, "the capture began in another stream", "STREAM_CAPTURE_UNMATCHED")
    may_end = capture.mode == CaptureMode.RELAXED or capture.thread == threading.get_ident()
    require(may_end, "the capture began in another thread", "STREAM_CAPTURE_WRONG_THREAD")
    gpu.captures.remove(capture)
    graph.set_if_wanted(0)
    graph.set_if_wanted(capture.end().handle)


@call_anywhere("cuStreamGetCaptureInfo_v3 cudaStreamGetCaptureInfo")
@call_anywhere("cuStreamGetCaptureInfo_v2", edges=0)
@call_anywhere("cuStreamGetCaptureInfo", graph=0, nodes=0, edges=0, count=0)
@call_anywhere("cuStreamIsCapturing cudaStreamIsCapturing", number=0, graph=0, nodes=0, edges=0, count=0)
def describe_capture(
    gpu: Gpu,
    stream: Stream,
    status: OutInt,
    number: OutWord,
    graph: OutWord,
    nodes: OutWord,
    edges: OutWord,
    count: OutWord,
) -> None:
    capture = stream.capture
    status.set(_NOT_CAPTURING if capture is None else _CAPTURING if capture.is_valid else _INVALIDATED)
    if capture:
        # The second half is the data of the edges, which is all zeros for ordinary ones.
        handles = _frontiers[stream] = (ctypes.c_uint64 * (2 * len(stream.frontier)))(
            *(n.handle for n in stream.frontier)
        )
        number.set_if_wanted(capture.graph.handle)
        graph.set_if_wanted(capture.graph.handle)
        nodes.set_if_wanted(ctypes.addressof(handles))
        edges.set_if_wanted(ctypes.addressof(handles) + ctypes.sizeof(handles) // 2)
        count.set_if_wanted(len(stream.frontier))


@call_anywhere("cuThreadExchangeStreamCaptureMode cudaThreadExchangeStreamCaptureMode")
def exchange_capture_mode(gpu: Gpu, mode: OutInt) -> None:
    before, gpu.thread.capture_mode = gpu.thread.capture_mode, _mode(mode.get())
    mode.set(before)


def _mode(number: int) -> CaptureMode:
    require(number in list(CaptureMode), f"{number} is no capture mode")
    return CaptureMode(number)
