"""The kernels and variables that nvcc's code registers as a program starts. The shim keeps the list."""

import ctypes
import functools

from tcgen05.virtual.device import binaries
from tcgen05.virtual.device.errors import CannotRun, CudaError
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.memory import Block
from tcgen05.virtual.device.modules import Kernel, Module


class _Registration(ctypes.Structure):
    _fields_ = (("fat_binary", ctypes.POINTER(ctypes.c_uint64)), ("name", ctypes.c_char_p))


_modules: dict[int, Module] = {}  # each is loaded on first use


@functools.cache
def _runtime() -> ctypes.CDLL:
    library = ctypes.CDLL("libcudart.so.13")
    library.tcgen05_registration.argtypes = (ctypes.c_void_p,)
    library.tcgen05_registration.restype = ctypes.POINTER(_Registration)
    return library


def kernel(gpu: Gpu, host_function: int) -> Kernel:
    if found := _find(gpu, host_function):
        return Module.kernel(*found)
    reason = f"{host_function:#x} is no kernel, or its module was unloaded"
    raise CudaError("INVALID_HANDLE", reason, "cudaErrorInvalidDeviceFunction")


def variable(gpu: Gpu, host_variable: int) -> Block:
    if found := _find(gpu, host_variable):
        return Module.variable(*found)
    managed = gpu.memory.find(host_variable)  # host code names such a variable by its address on the device
    if managed and managed.kind == "variable":
        return managed
    reason = f"{host_variable:#x} is no __device__ or __constant__ variable"
    raise CudaError("NOT_FOUND", reason, "cudaErrorInvalidSymbol")


def unload_all() -> None:
    while _modules:
        _modules.popitem()[1].destroy()


def _find(gpu: Gpu, host_address: int) -> tuple[Module, str] | None:
    found = _runtime().tcgen05_registration(host_address)
    if not found:
        return None
    fat_binary = found.contents.fat_binary.contents
    key = ctypes.addressof(fat_binary)
    if key not in _modules:
        try:
            _modules[key] = Module(binaries.image_at(fat_binary.value), gpu.model, gpu.memory)
        except CudaError as error:  # the program never asked for this load, so it may well not look at the status
            raise CannotRun(error.status, error.reason) from None
    return _modules[key], found.contents.name.decode()
