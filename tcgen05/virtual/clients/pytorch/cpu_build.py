"""What torch's CPU build lacks below `torch.cuda`: devices, streams, events and graphs, made from the CUDA runtime."""

import functools
import itertools
import threading
import types
import uuid
from typing import Any, Self

import torch
from cuda.bindings import runtime

_CUDA = 1  # torch's number for the device type
_POOLED_STREAMS = 32  # torch hands out this many in turn
_CAPTURE_MODES = {"global": 0, "thread_local": 1, "relaxed": 2}

_thread = threading.local()
_turns = itertools.count()


def _call(function: str, *args: Any) -> Any:
    status, *results = getattr(runtime, function)(*args)
    if status:
        runtime.cudaGetLastError()
        raise torch.AcceleratorError(f"CUDA error: {runtime.cudaGetErrorString(status)[1].decode()}")
    return results[0] if len(results) == 1 else results


def _current_stream(device: int = 0) -> int:
    return getattr(_thread, "stream", 0)


@functools.cache
def _pooled_stream(turn: int, priority: int) -> int:
    return int(_call("cudaStreamCreateWithPriority", runtime.cudaStreamNonBlocking, priority))


class _Stream:
    """A stream's number is its handle."""

    stream_id: int

    def __new__(cls, priority: int = 0, **known: int) -> Self:
        handle = known.get("stream_id", known.get("stream_ptr"))
        handle = _pooled_stream(next(_turns) % _POOLED_STREAMS, priority) if handle is None else handle
        base: Any = super()
        return base.__new__(cls, stream_id=handle, device_index=0, device_type=_CUDA)

    def __enter__(self) -> Self:
        _thread.outer = [*getattr(_thread, "outer", []), _current_stream()]
        _thread.stream = self.stream_id
        return self

    def __exit__(self, *error: object) -> None:
        _thread.stream = _thread.outer.pop()

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def priority(self) -> int:
        return _call("cudaStreamGetPriority", self.stream_id)

    @staticmethod
    def priority_range() -> tuple[int, ...]:
        return tuple(_call("cudaDeviceGetStreamPriorityRange"))

    def synchronize(self) -> None:
        _call("cudaStreamSynchronize", self.stream_id)

    def query(self) -> bool:
        _call("cudaStreamQuery", self.stream_id)
        return True


class _Event:
    cuda_event: int
    _record_flags: int

    def __new__(cls, enable_timing: bool = False, external: bool = False, **others: bool) -> Self:
        base: Any = super()
        event = base.__new__(cls, device="cpu")
        event.cuda_event = int(
            _call("cudaEventCreateWithFlags", 0 if enable_timing else runtime.cudaEventDisableTiming)
        )
        event._record_flags = int(external)
        return event

    def record(self, stream: Any) -> None:
        _call("cudaEventRecordWithFlags", self.cuda_event, stream.stream_id, self._record_flags)

    def wait(self, stream: Any) -> None:
        _call("cudaStreamWaitEvent", stream.stream_id, self.cuda_event, self._record_flags)

    def synchronize(self) -> None:
        _call("cudaEventSynchronize", self.cuda_event)

    def query(self) -> bool:
        _call("cudaEventQuery", self.cuda_event)
        return True

    def elapsed_time(self, end: "_Event") -> float:
        return _call("cudaEventElapsedTime", self.cuda_event, end.cuda_event)


class _Graph:
    _graph: Any = None
    _executable: Any = None

    def __new__(cls, keep_graph: bool = False) -> Self:
        return super().__new__(cls)

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        mode = runtime.cudaStreamCaptureMode(_CAPTURE_MODES[capture_error_mode])
        _call("cudaStreamBeginCapture", _current_stream(), mode)

    def capture_end(self) -> None:
        self._graph = _call("cudaStreamEndCapture", _current_stream())
        self.instantiate()

    def instantiate(self) -> None:
        self._executable = _call("cudaGraphInstantiate", self._graph, 0)

    def replay(self) -> None:
        if self._executable is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        _call("cudaGraphLaunch", self._executable, _current_stream())

    def reset(self) -> None:
        if self._executable is not None:
            _call("cudaGraphExecDestroy", self._executable)
            _call("cudaGraphDestroy", self._graph)
        self._graph = self._executable = None

    def pool(self) -> tuple[int, int]:
        return 0, id(self)

    def raw_cuda_graph(self) -> int:
        return int(self._graph)

    def raw_cuda_graph_exec(self) -> int:
        return int(self._executable)


class _Properties(types.SimpleNamespace):
    pass


@functools.cache
def _properties(device: int) -> _Properties:
    known, attribute = _call("cudaGetDeviceProperties", device), runtime.cudaDeviceAttr
    return _Properties(
        name=known.name.decode(),
        gcnArchName=known.name.decode(),
        major=known.major,
        minor=known.minor,
        total_memory=known.totalGlobalMem,
        multi_processor_count=known.multiProcessorCount,
        max_threads_per_block=known.maxThreadsPerBlock,
        max_threads_per_multi_processor=known.maxThreadsPerMultiProcessor,
        regs_per_multiprocessor=known.regsPerMultiprocessor,
        shared_memory_per_block=known.sharedMemPerBlock,
        shared_memory_per_block_optin=known.sharedMemPerBlockOptin,
        shared_memory_per_multiprocessor=known.sharedMemPerMultiprocessor,
        warp_size=known.warpSize,
        L2_cache_size=known.l2CacheSize,
        memory_bus_width=known.memoryBusWidth,
        clock_rate=_call("cudaDeviceGetAttribute", attribute.cudaDevAttrClockRate, device),
        memory_clock_rate=_call("cudaDeviceGetAttribute", attribute.cudaDevAttrMemoryClockRate, device),
        is_integrated=known.integrated,
        is_multi_gpu_board=known.isMultiGpuBoard,
        pci_bus_id=known.pciBusID,
        pci_device_id=known.pciDeviceID,
        pci_domain_id=known.pciDomainID,
        uuid=uuid.UUID(bytes=known.uuid.bytes),
    )


def _initialize() -> None:
    _call("cudaSetDevice", 0)
    torch.cuda.default_generators = (torch.Generator(),)
    vars(torch.cuda)["_get_device_properties"] = _properties


def _exchange_device(device: int) -> int:
    if device >= 0:
        _call("cudaSetDevice", device)
    return min(device, 0)


def missing_names(extension: Any) -> dict[str, Any]:
    """What the CUDA build's extension module has, and `extension` does not."""
    return {
        "_CudaStreamBase": type("_CudaStreamBase", (_Stream, extension.Stream), {}),
        "_CudaEventBase": type("_CudaEventBase", (_Event, extension.Event), {}),
        "_CUDAGraph": _Graph,
        "_CudaDeviceProperties": _Properties,
        "_cudart": types.SimpleNamespace(
            cudaMemGetInfo=lambda device: tuple(_call("cudaMemGetInfo")),
            cudaProfilerStart=lambda: runtime.cudaProfilerStart()[0],
            cudaProfilerStop=lambda: runtime.cudaProfilerStop()[0],
            cudaError=types.SimpleNamespace(success=0),
        ),
        "_nvtx": types.SimpleNamespace(
            **dict.fromkeys(("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"), lambda *args: 0)
        ),
        "_cuda_init": _initialize,
        "_cuda_getDeviceCount": lambda: _call("cudaGetDeviceCount"),
        "_cuda_getDevice": lambda: 0,
        "_cuda_setDevice": lambda device: _call("cudaSetDevice", device),
        "_cuda_exchangeDevice": _exchange_device,
        "_cuda_maybeExchangeDevice": lambda device: _exchange_device(device),
        "_cuda_canDeviceAccessPeer": lambda device, peer: bool(_call("cudaDeviceCanAccessPeer", device, peer)),
        "_cuda_getArchFlags": lambda: None,
        "_cuda_getCompiledVersion": lambda: 13000,
        "_cuda_synchronize": lambda: _call("cudaDeviceSynchronize") or None,
        "_cuda_getCurrentRawStream": _current_stream,
        "_cuda_getCurrentStream": lambda device: (_current_stream(), 0, _CUDA),
        "_cuda_getDefaultStream": lambda device: (0, 0, _CUDA),
        "_cuda_getStreamFromExternal": lambda handle, device: (handle, 0, _CUDA),
        "_cuda_setStream": lambda stream_id, **device: setattr(_thread, "stream", stream_id),
        "_cuda_isCurrentStreamCapturing": lambda: bool(_call("cudaStreamIsCapturing", _current_stream())),
        "_accelerator_synchronizeDevice": lambda device: _call("cudaDeviceSynchronize") or None,
        "_accelerator_getStream": lambda device: torch.cuda.Stream(
            stream_id=_current_stream(), device_index=0, device_type=_CUDA
        ),
        "_accelerator_setStream": lambda stream: setattr(_thread, "stream", stream.stream_id),
        "_graph_pool_handle": lambda: (0, next(_turns)),
        # These affect only speed, or memory that torch's own allocator would cache.
        "_cuda_CUDAAllocator_AllocatorState": type("AllocatorState", (), {}),
        "_set_cached_tensors_enabled": lambda enabled: None,
        "_cuda_sleep": lambda cycles: None,
        "_cuda_emptyCache": lambda: None,
        "_cuda_clearCublasWorkspaces": lambda: None,
        "_cuda_resetAccumulatedMemoryStats": lambda device: None,
        "_host_emptyCache": lambda: None,
    }
