"""Versions, entry points, and the names of statuses."""

import ctypes
import functools
import os
import re

from cuda.bindings import driver, runtime

from tcgen05.virtual.calls.arguments import Int, OutInt, OutWord, Unsigned, Word
from tcgen05.virtual.calls.table import CALLS, call_anywhere
from tcgen05.virtual.device.errors import CannotRun, Lacking, require
from tcgen05.virtual.device.gpu import Gpu

_DESCRIPTIONS = {
    0: "no error",
    1: "invalid argument",
    9: "invalid configuration argument",
    13: "invalid device symbol",
    101: "invalid device ordinal",
    201: "invalid device context",
    209: "no kernel image is available for execution on the device",
    400: "invalid resource handle",
    500: "named symbol not found",
    700: "an illegal memory access was encountered",
    701: "too many resources requested for launch",
    702: "the launch timed out and was terminated",
    710: "device-side assert triggered",
    715: "an illegal instruction was encountered",
    719: "unspecified launch failure",
    720: "too many blocks in cooperative launch",
    801: "operation not supported",
    900: "operation not permitted when stream is capturing",
    901: "operation failed due to a previous error during capture",
}
# A name without a version stands for the newest variant that the caller's CUDA had. These changed their parameters.
_INTRODUCED = {
    "cuCtxCreate_v3": 11040,
    "cuCtxCreate_v4": 12050,
    "cuCtxGetDevice_v2": 13000,
    "cuCtxSynchronize_v2": 13000,
    "cuGetProcAddress_v2": 12000,
    "cuGraphAddDependencies_v2": 12030,
    "cuGraphExecUpdate_v2": 12000,
    "cuGraphGetEdges_v2": 12030,
    "cuGraphNodeGetDependencies_v2": 12030,
    "cuGraphNodeGetDependentNodes_v2": 12030,
    "cuGraphRemoveDependencies_v2": 12030,
    "cuLaunchHostFunc_v2": 13020,
    "cuStreamGetCaptureInfo_v2": 11030,
    "cuStreamGetCaptureInfo_v3": 12030,
}
_PER_THREAD_FLAG = 2
_SYMBOL_NOT_FOUND = 1


@call_anywhere("cuInit")
def initialize(gpu: Gpu, flags: Unsigned) -> None:
    require(flags == 0, f"the flags must be 0, not {flags}")
    gpu.is_initialized = True


@call_anywhere("cuDriverGetVersion cudaDriverGetVersion cudaRuntimeGetVersion")
def get_version(gpu: Gpu, version: OutInt) -> None:
    version.set(driver.CUDA_VERSION)


@call_anywhere("cuGetProcAddress_v2 cudaGetDriverEntryPointByVersion")
@call_anywhere("cuGetProcAddress", outcome=0)
@call_anywhere("cudaGetDriverEntryPoint", version=driver.CUDA_VERSION)
def find_entry_point(gpu: Gpu, name: str, address: OutWord, version: Int, flags: Word, outcome: OutInt) -> None:
    variants = (f"{name}_v{number}" for number in (4, 3, 2))
    chosen = next((each for each in variants if each in CALLS and _INTRODUCED.get(each, 0) <= version), name)
    function = getattr(ctypes.CDLL("libcuda.so.1"), chosen + "_ptsz" * bool(flags & _PER_THREAD_FLAG), None)
    address.set((function and ctypes.cast(function, ctypes.c_void_p).value) or 0)
    outcome.set_if_wanted(0 if function else _SYMBOL_NOT_FOUND)


@call_anywhere("cuGetExportTable cudaGetExportTable")
def refuse_private_interface(gpu: Gpu) -> None:
    """NVIDIA's own libraries cannot start without this undocumented table."""
    found = (ctypes.c_void_p * 4)()  # a Dl_info, which begins with the file's name
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(gpu.thread.caller), found)
    path = os.fsdecode(ctypes.string_at(found[0])) if found[0] else "the program"
    caller = os.path.basename(path)
    # NVIDIA's compilers ask for it only to share the driver's cache, and do without.
    require(not caller.startswith(("libnvrtc", "libnvJitLink", "libnvvm", "libnvfatbin")), "", "NOT_SUPPORTED")
    if caller.startswith("libcupti"):
        raise Lacking("CUPTI, so a profiler sees no kernels")
    if caller.startswith("libcudart"):
        remedy = f"{caller} is not CUDA 13's runtime: build the program with CUDA 13, and `nvcc -cudart shared`"
    elif re.match("lib(cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|nccl)", caller):
        remedy = f"{caller} is closed machine code with no PTX, which cannot be simulated: do its work on the CPU"
    elif "site-packages" in path:
        remedy = f"{path} has the static CUDA runtime linked into it: use torch or cuda-python in place of its package"
    else:
        remedy = f"{caller} has the static CUDA runtime linked into it: build it again with `nvcc -cudart shared`"
    raise CannotRun("NOT_SUPPORTED", remedy)


@call_anywhere("cuLogsRegisterCallback cudaLogsRegisterCallback")
def listen_to_log(gpu: Gpu, callback: Word, data: Word, handle: OutWord) -> None:
    """The log stays empty, since `tcgen05 run` itself says why a call failed."""
    handle.set_if_wanted(1)


@call_anywhere("cuLogsUnregisterCallback cudaLogsUnregisterCallback")
def stop_listening(gpu: Gpu) -> None:
    pass


@call_anywhere("cudaPeekAtLastError")
def peek_at_last_error(gpu: Gpu) -> int:
    return gpu.fault.runtime_status if gpu.fault else gpu.thread.last_error


@call_anywhere("cudaGetLastError")
def take_last_error(gpu: Gpu) -> int:
    status, gpu.thread.last_error = peek_at_last_error(gpu), 0
    return status


@call_anywhere("cuGetErrorName")
def get_driver_status_name(gpu: Gpu, status: Int, text: OutWord) -> None:
    text.set(0)
    require(name := _name(driver.CUresult, status), f"{status} is no status of the driver")
    text.set(_lasting_text(name))


@call_anywhere("cuGetErrorString")
def describe_driver_status(gpu: Gpu, status: Int, text: OutWord) -> None:
    get_driver_status_name(gpu, status, text)
    words = _name(driver.CUresult, status).removeprefix("CUDA_ERROR_").replace("_", " ").lower()
    text.set(_lasting_text(_DESCRIPTIONS.get(status, words)))


@call_anywhere("cudaGetErrorName cuda_dialect_get_error_name")
def get_runtime_status_name(gpu: Gpu, status: Int) -> int:
    return _lasting_text(_name(runtime.cudaError_t, status) or "unrecognized error code")


@call_anywhere("cudaGetErrorString")
def describe_runtime_status(gpu: Gpu, status: Int) -> int:
    name = _name(runtime.cudaError_t, status).removeprefix("cudaError")
    words = "out of memory" if name == "MemoryAllocation" else " ".join(re.findall("[A-Z][a-z]*", name)).lower()
    return _lasting_text(_DESCRIPTIONS.get(status, words) or "unrecognized error code")


def _name(statuses: type, status: int) -> str:
    try:
        return statuses(status).name
    except ValueError:
        return ""


_buffer = functools.cache(ctypes.create_string_buffer)


def _lasting_text(text: str) -> int:
    """The address of a C string that stays valid."""
    return ctypes.addressof(_buffer(text.encode()))
