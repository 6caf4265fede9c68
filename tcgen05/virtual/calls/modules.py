"""Loading code, and finding its kernels and variables."""

from pathlib import Path

from tcgen05.virtual.calls import registered
from tcgen05.virtual.calls.arguments import OutInt, OutWord, Unsigned, Word, given, write_words
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device import binaries
from tcgen05.virtual.device.errors import CudaError
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.modules import Kernel, Module

_LAZY_LOADING = 2


@call("cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary")
@call_anywhere("cuLibraryLoadData cudaLibraryLoadData")
def load(gpu: Gpu, module: OutWord, image: Word) -> None:
    module.set(Module(binaries.image_at(given(image)), gpu.model, gpu.memory).handle)


@call("cuModuleLoad")
@call_anywhere("cuLibraryLoadFromFile cudaLibraryLoadFromFile")
def load_file(gpu: Gpu, module: OutWord, path: str) -> None:
    try:
        image = Path(path).read_bytes()
    except OSError as error:
        raise CudaError("FILE_NOT_FOUND", str(error)) from None
    module.set(Module(image, gpu.model, gpu.memory).handle)


@call_anywhere("cuModuleUnload cuLibraryUnload cudaLibraryUnload")
def unload(gpu: Gpu, module: Module) -> None:
    module.destroy()


@call_anywhere("cuModuleGetLoadingMode")
def get_loading_mode(gpu: Gpu, mode: OutInt) -> None:
    mode.set(_LAZY_LOADING)


@call_anywhere("cuLibraryGetModule")
def get_module_of_library(gpu: Gpu, result: OutWord, module: Module) -> None:
    result.set(module.handle)


@call_anywhere("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel")
def get_kernel(gpu: Gpu, kernel: OutWord, module: Module, name: str) -> None:
    kernel.set(module.kernel(name).handle)


@call_anywhere("cuKernelGetFunction cudaGetFuncBySymbol cudaGetKernel")
def get_handle_of_kernel(gpu: Gpu, result: OutWord, kernel: Kernel) -> None:
    result.set(kernel.handle)


@call_anywhere("cuFuncGetModule cuKernelGetLibrary")
def get_module_of_kernel(gpu: Gpu, module: OutWord, kernel: Kernel) -> None:
    module.set(kernel.module.handle)


@call_anywhere("cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount")
def count_kernels(gpu: Gpu, count: OutInt, module: Module) -> None:
    count.set(len(module.kernels))


@call_anywhere("cuModuleEnumerateFunctions cuLibraryEnumerateKernels cudaLibraryEnumerateKernels")
def list_kernels(gpu: Gpu, kernels: Word, room: Unsigned, module: Module) -> None:
    write_words(kernels, [kernel.handle for kernel in module.kernels.values()][:room])


@call_anywhere("cuModuleGetGlobal_v2 cuLibraryGetGlobal cuLibraryGetManaged cudaLibraryGetGlobal cudaLibraryGetManaged")
def get_variable(gpu: Gpu, address: OutWord, size: OutWord, module: Module, name: str) -> None:
    block = module.variable(name)
    address.set_if_wanted(block.address)
    size.set_if_wanted(block.data.size)


@call("cudaGetSymbolAddress")
def get_symbol_address(gpu: Gpu, address: OutWord, symbol: Word) -> None:
    address.set(registered.variable(gpu, symbol).address)


@call("cudaGetSymbolSize")
def get_symbol_size(gpu: Gpu, size: OutWord, symbol: Word) -> None:
    size.set(registered.variable(gpu, symbol).data.size)
