"""Launching kernels and host functions."""

import ctypes
import itertools
from collections.abc import Callable
from typing import Any

from tcgen05.virtual.calls.arguments import Int, OutWord, Unsigned, Word, array_at, given
from tcgen05.virtual.calls.launch_configs import DriverConfig, RuntimeConfig
from tcgen05.virtual.calls.table import call
from tcgen05.virtual.device.errors import CudaError, require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.launches import Dim3, Launch
from tcgen05.virtual.device.modules import Kernel
from tcgen05.virtual.device.streams import Stream

_BUFFER_POINTER, _BUFFER_SIZE = 1, 2  # keys in a launch's `extra` list


def read_arguments(kernel: Kernel, pointers: int, extra: int = 0) -> tuple[bytes, ...]:
    """A launch gives a pointer to each argument or, in `extra`, one buffer with all of them."""
    spans = kernel.parameter_spans
    if not extra or not spans:
        places = array_at(pointers, ctypes.c_uint64, len(spans))
        return tuple(
            ctypes.string_at(given(at), span.stop - span.start) for at, span in zip(places, spans, strict=True)
        )
    require(not pointers, "a launch takes kernelParams or extra, not both")
    words = itertools.takewhile(bool, (OutWord(extra + 8 * index).get() for index in itertools.count()))
    options = dict(zip(words, words, strict=False))
    size = OutWord(options.get(_BUFFER_SIZE, 0)).get()
    require(size >= spans[-1].stop, f"the arguments have {size} bytes, but {kernel.name} takes {spans[-1].stop}")
    packed = ctypes.string_at(given(options.get(_BUFFER_POINTER, 0)), size)
    return tuple(packed[span] for span in spans)


def host_work(function: int, *arguments: int) -> Callable[[], object]:
    callback = ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * len(arguments))(given(function))
    return lambda: callback(*arguments)


def _submit(gpu: Gpu, stream: Stream, *fields: Any, **flags: Any) -> None:
    try:
        work = Launch(*fields, **flags)
    except CudaError:
        if stream.capture:
            stream.capture.is_valid = False
        raise
    gpu.submit(stream, "KERNEL", work)


@call("cudaLaunchKernel __cudaLaunchKernel", is_cooperative=False)
@call("cudaLaunchCooperativeKernel", is_cooperative=True)
def launch(
    gpu: Gpu,
    kernel: Kernel,
    grid: Dim3,
    block: Dim3,
    pointers: Word,
    shared_bytes: Word,
    stream: Stream,
    is_cooperative: Int,
) -> None:
    arguments = read_arguments(kernel, pointers)
    _submit(gpu, stream, kernel, grid, block, shared_bytes, arguments, is_cooperative=bool(is_cooperative))


@call("cuLaunchKernel", is_cooperative=False)
@call("cuLaunchCooperativeKernel", extra=0, is_cooperative=True)
def launch_by_sizes(
    gpu: Gpu,
    kernel: Kernel,
    grid_x: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    block_x: Unsigned,
    block_y: Unsigned,
    block_z: Unsigned,
    shared_bytes: Unsigned,
    stream: Stream,
    pointers: Word,
    extra: Word,
    is_cooperative: Int,
) -> None:
    grid, block = Dim3(grid_x, grid_y, grid_z), Dim3(block_x, block_y, block_z)
    arguments = read_arguments(kernel, pointers, extra)
    _submit(gpu, stream, kernel, grid, block, shared_bytes, arguments, is_cooperative=bool(is_cooperative))


@call("cuLaunchKernelEx")
def launch_with_driver_config(gpu: Gpu, config: DriverConfig, kernel: Kernel, pointers: Word, extra: Word) -> None:
    _launch_with_config(gpu, config, kernel, read_arguments(kernel, pointers, extra))


@call("cudaLaunchKernelExC _cudaLaunchKernelEx")
def launch_with_runtime_config(gpu: Gpu, config: RuntimeConfig, kernel: Kernel, pointers: Word) -> None:
    _launch_with_config(gpu, config, kernel, read_arguments(kernel, pointers))


def _launch_with_config(
    gpu: Gpu, config: DriverConfig | RuntimeConfig, kernel: Kernel, arguments: tuple[bytes, ...]
) -> None:
    stream, events = gpu.stream(config.stream), config.events
    _submit(
        gpu,
        stream,
        kernel,
        Dim3(*config.grid),
        Dim3(*config.block),
        config.shared_bytes,
        arguments,
        config.cluster,
        is_cooperative=bool(config.attribute("COOPERATIVE").flag),
        is_dependent=bool(config.attribute("PROGRAMMATIC_STREAM_SERIALIZATION").flag),
    )
    for event in events:
        gpu.record(event, stream)


@call("cuLaunchHostFunc cuLaunchHostFunc_v2 cudaLaunchHostFunc cudaLaunchHostFunc_v2")
def launch_host_function(gpu: Gpu, stream: Stream, function: Word, data: Word) -> None:
    gpu.submit(stream, "HOST", host_work(function, data))


@call("cuStreamAddCallback cudaStreamAddCallback")
def add_callback(gpu: Gpu, handle: Word, function: Word, data: Word) -> None:
    stream, success = gpu.stream(handle), 0
    stream.refuse_during_capture("adding a callback")
    gpu.submit(stream, "HOST", host_work(function, handle, success, data))
