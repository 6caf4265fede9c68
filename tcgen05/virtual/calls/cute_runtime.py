"""What host code from the CuTe DSL calls besides CUDA's own functions."""

import ctypes
from ctypes import c_char_p, c_int32, c_uint64, c_void_p

from cuda.bindings.runtime import cudaError_t

from tcgen05.virtual.calls.arguments import Int, OutWord, Unsigned, Word
from tcgen05.virtual.calls.launches import launch
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import CannotRun
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.launches import Dim3
from tcgen05.virtual.device.modules import Kernel, Module
from tcgen05.virtual.device.streams import Stream

_ERROR_KIND = b"CUDADialectError"  # the exception that TVM-FFI raises in Python


def _message(status: int) -> bytes:
    return f"CUDA Error Code: {status}".encode()


@call("_cudaLaunchKernel")
def launch_by_sizes(
    gpu: Gpu,
    kernel: Kernel,
    grid_x: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    block_x: Unsigned,
    block_y: Unsigned,
    block_z: Unsigned,
    pointers: Word,
    shared_bytes: Word,
    stream: Stream,
) -> None:
    grid, block = Dim3(grid_x, grid_y, grid_z), Dim3(block_x, block_y, block_z)
    launch(gpu, kernel, grid, block, pointers, shared_bytes, stream, is_cooperative=False)


@call_anywhere("cuda_dialect_init_library_once")
def load_once(gpu: Gpu, state: OutWord, load: Word, prepare: Word, raise_error: Word) -> int:
    """Run a compiled function's own code for loading its kernels, unless `state` holds their module already."""
    if state.get():
        return 0
    module = c_uint64()
    place = ctypes.pointer(ctypes.pointer(module))
    status = ctypes.CFUNCTYPE(c_int32, c_void_p)(load)(place)
    status = status or ctypes.CFUNCTYPE(c_int32, c_void_p, c_int32)(prepare)(place, 0)
    if status:
        ctypes.CFUNCTYPE(None, c_char_p, c_char_p)(raise_error)(_ERROR_KIND, _message(status))
    else:
        state.set(module.value)
    return status


@call_anywhere("cuda_dialect_unload_library_once")
def unload_once(gpu: Gpu, state: OutWord) -> None:
    if module := Module.find(state.get()):
        module.destroy()
    state.set(0)


@call_anywhere("CuteDSLRT_TVMFFISetRaisedCudaError")
@call_anywhere("CuteDSLRT_TVMFFISetRaisedCudaLaunchError", status=int(cudaError_t.cudaErrorInvalidConfiguration))
def raise_in_caller(gpu: Gpu, raise_error: Word, status: Int) -> None:
    parts = (c_char_p * 1)(_message(status))
    ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_int32)(raise_error)(_ERROR_KIND, parts, len(parts))


@call_anywhere("cuda_dialect_assert_success cuda_dialect_assert_success_on_teardown cuda_dialect_print_on_error")
def check(gpu: Gpu, status: Int) -> None:
    if status and not gpu.fault:
        raise CannotRun("UNKNOWN", f"a call in the DSL's host code failed with status {status}")
