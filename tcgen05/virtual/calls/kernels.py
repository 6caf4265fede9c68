"""A kernel's attributes, and how many of its CTAs fit."""

import ctypes
import math

from cuda.bindings import driver, runtime

from tcgen05.virtual.calls.arguments import Int, OutInt, OutWord, Word
from tcgen05.virtual.calls.launch_configs import DriverConfig, RuntimeConfig
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.modules import Kernel

_NAMES = {int(each): each.name.removeprefix("CU_FUNC_ATTRIBUTE_") for each in driver.CUfunction_attribute}
_SETTABLE = (
    "MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "PREFERRED_SHARED_MEMORY_CARVEOUT",
    "REQUIRED_CLUSTER_WIDTH",
    "REQUIRED_CLUSTER_HEIGHT",
    "REQUIRED_CLUSTER_DEPTH",
    "NON_PORTABLE_CLUSTER_SIZE_ALLOWED",
    "CLUSTER_SCHEDULING_POLICY_PREFERENCE",
)
_RUNTIME_FIELDS = {
    "maxThreadsPerBlock": "MAX_THREADS_PER_BLOCK",
    "sharedSizeBytes": "SHARED_SIZE_BYTES",
    "constSizeBytes": "CONST_SIZE_BYTES",
    "localSizeBytes": "LOCAL_SIZE_BYTES",
    "numRegs": "NUM_REGS",
    "ptxVersion": "PTX_VERSION",
    "binaryVersion": "BINARY_VERSION",
    "cacheModeCA": "CACHE_MODE_CA",
    "maxDynamicSharedSizeBytes": "MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "preferredShmemCarveout": "PREFERRED_SHARED_MEMORY_CARVEOUT",
    "clusterDimMustBeSet": "CLUSTER_SIZE_MUST_BE_SET",
    "requiredClusterWidth": "REQUIRED_CLUSTER_WIDTH",
    "requiredClusterHeight": "REQUIRED_CLUSTER_HEIGHT",
    "requiredClusterDepth": "REQUIRED_CLUSTER_DEPTH",
    "clusterSchedulingPolicyPreference": "CLUSTER_SCHEDULING_POLICY_PREFERENCE",
    "nonPortableClusterSizeAllowed": "NON_PORTABLE_CLUSTER_SIZE_ALLOWED",
}


@call_anywhere("cuFuncGetAttribute cuKernelGetAttribute")
def get_attribute(gpu: Gpu, value: OutInt, attribute: Int, kernel: Kernel) -> None:
    require(attribute in _NAMES, f"there is no kernel attribute {attribute}")
    value.set(kernel.attributes.get(_NAMES[attribute], 0))


@call("cudaFuncGetAttributes")
def get_attributes(gpu: Gpu, result: runtime.cudaFuncAttributes, kernel: Kernel) -> None:
    for field, attribute in _RUNTIME_FIELDS.items():
        setattr(result, field, kernel.attributes.get(attribute, 0))


@call_anywhere("cuFuncSetAttribute cudaFuncSetAttribute cudaKernelSetAttributeForDevice")
def set_attribute(gpu: Gpu, kernel: Kernel, attribute: Int, value: Int) -> None:
    name = _NAMES.get(attribute, str(attribute))
    require(name != "SHARED_MEMORY_MODE", "")  # Triton tries this, to learn whether the GPU has oversized shared memory
    require(name in _SETTABLE, f"the kernel attribute {name} cannot be set")
    if name == "MAX_DYNAMIC_SHARED_SIZE_BYTES":
        most = gpu.model.architecture.shared_bytes - kernel.info.static_shared_bytes
        require(0 <= value <= most, f"{kernel.name} can have {most} bytes of dynamic shared memory, not {value}")
    elif name == "PREFERRED_SHARED_MEMORY_CARVEOUT":
        require(-1 <= value <= 100, f"the carve-out is a percentage or -1, not {value}")
    kernel.attributes[name] = value


@call_anywhere("cuKernelSetAttribute")
def set_library_kernel_attribute(gpu: Gpu, attribute: Int, value: Int, kernel: Kernel) -> None:
    set_attribute(gpu, kernel, attribute, value)


@call_anywhere("cuFuncSetCacheConfig cuKernelSetCacheConfig cudaFuncSetCacheConfig cuFuncLoad")
@call_anywhere("cuFuncSetSharedMemConfig cudaFuncSetSharedMemConfig")
def take_hint(gpu: Gpu, kernel: Kernel) -> None:
    """These affect only speed."""


@call_anywhere("cuFuncGetName cuKernelGetName cudaFuncGetName")
def get_name(gpu: Gpu, name: OutWord, kernel: Kernel) -> None:
    name.set(ctypes.addressof(kernel.c_name))


@call_anywhere("cuFuncIsLoaded")
def get_loading_state(gpu: Gpu, is_loaded: OutInt, kernel: Kernel) -> None:
    is_loaded.set(True)


@call_anywhere("cuFuncGetParamCount cuKernelGetParamCount cudaFuncGetParamCount")
def count_parameters(gpu: Gpu, kernel: Kernel, count: OutWord) -> None:
    count.set(len(kernel.parameter_spans))


@call_anywhere("cuFuncGetParamInfo cuKernelGetParamInfo cudaFuncGetParamInfo")
def get_parameter(gpu: Gpu, kernel: Kernel, index: Word, offset: OutWord, size: OutWord) -> None:
    require(index < len(kernel.parameter_spans), "")  # programs count parameters by asking until this fails
    span = kernel.parameter_spans[index]
    offset.set(span.start)
    size.set_if_wanted(span.stop - span.start)


@call("cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
@call("cudaOccupancyMaxActiveBlocksPerMultiprocessor cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def count_resident_ctas(gpu: Gpu, count: OutInt, kernel: Kernel, threads: Int, shared_bytes: Word) -> None:
    require(threads > 0, f"the block has {threads} threads")
    count.set(kernel.resident_ctas(threads, shared_bytes))


@call("cuOccupancyAvailableDynamicSMemPerBlock cudaOccupancyAvailableDynamicSMemPerBlock")
def get_available_shared_bytes(gpu: Gpu, size: OutWord, kernel: Kernel, ctas: Int, threads: Int) -> None:
    fits = ctas > 0 and threads > 0 and ctas <= kernel.resident_ctas(threads, 0)
    require(fits, f"an SM cannot hold {ctas} CTAs of {threads} threads")
    share = gpu.model.shared_bytes_per_sm // ctas - kernel.info.static_shared_bytes  # the driver forgets its reserve
    size.set(min(share, kernel.attributes["MAX_DYNAMIC_SHARED_SIZE_BYTES"]))


@call("cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags")
def suggest_block(
    gpu: Gpu, grid: OutInt, block: OutInt, kernel: Kernel, shared_bytes_for: Word, shared_bytes: Word, limit: Int
) -> None:
    def resident(threads: int) -> int:
        callback = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(shared_bytes_for)
        return kernel.resident_ctas(threads, callback(threads) if shared_bytes_for else shared_bytes)

    most = kernel.attributes["MAX_THREADS_PER_BLOCK"]
    most = min(most, limit or most)
    best = max([most, *range((most - 1) // 32 * 32, 0, -32)], key=lambda threads: threads * resident(threads))
    grid.set(resident(best) * gpu.model.sms)
    block.set(best)


@call("cuOccupancyMaxActiveClusters")
def count_resident_clusters(gpu: Gpu, count: OutInt, kernel: Kernel, config: DriverConfig) -> None:
    _count_clusters(gpu, count, kernel, config)


@call("cudaOccupancyMaxActiveClusters")
def count_resident_runtime_clusters(gpu: Gpu, count: OutInt, kernel: Kernel, config: RuntimeConfig) -> None:
    _count_clusters(gpu, count, kernel, config)


def _count_clusters(gpu: Gpu, count: OutInt, kernel: Kernel, config: DriverConfig | RuntimeConfig) -> None:
    size, status = math.prod(config.cluster or kernel.required_cluster or (0,)), "INVALID_CLUSTER_SIZE"
    require(
        1 <= size <= kernel.largest_cluster,
        f"a cluster has from 1 to {kernel.largest_cluster} CTAs, not {size}",
        status,
    )
    count.set(gpu.model.sms * kernel.resident_ctas(max(1, math.prod(config.block)), config.shared_bytes) // size)


@call("cuOccupancyMaxPotentialClusterSize cudaOccupancyMaxPotentialClusterSize")
def suggest_cluster(gpu: Gpu, size: OutInt, kernel: Kernel) -> None:
    size.set(math.prod(kernel.required_cluster or (kernel.largest_cluster,)))
