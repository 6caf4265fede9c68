"""Finding the device, and its attributes."""

import ctypes

from cuda.bindings import driver, runtime

from tcgen05.virtual.calls.arguments import Device, Int, OutInt, OutWord, Word, write_bytes
from tcgen05.virtual.calls.table import call_anywhere
from tcgen05.virtual.device.attributes import attributes
from tcgen05.virtual.device.errors import require
from tcgen05.virtual.device.gpu import Gpu

_UUID = b"tcgen05 virtual\0"
_BUS_ID = "0000:01:00.0"
_ATTRIBUTE_NAMES = {int(each): each.name.removeprefix("CU_DEVICE_ATTRIBUTE_") for each in driver.CUdevice_attribute}

# The fields of cudaDeviceProp that are not 0, with the attribute that each repeats.
_PROPERTIES = {
    "major": "COMPUTE_CAPABILITY_MAJOR",
    "minor": "COMPUTE_CAPABILITY_MINOR",
    "multiProcessorCount": "MULTIPROCESSOR_COUNT",
    "warpSize": "WARP_SIZE",
    "maxThreadsPerBlock": "MAX_THREADS_PER_BLOCK",
    "maxThreadsPerMultiProcessor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "maxBlocksPerMultiProcessor": "MAX_BLOCKS_PER_MULTIPROCESSOR",
    "regsPerBlock": "MAX_REGISTERS_PER_BLOCK",
    "regsPerMultiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "sharedMemPerBlock": "MAX_SHARED_MEMORY_PER_BLOCK",
    "sharedMemPerBlockOptin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "sharedMemPerMultiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "reservedSharedMemPerBlock": "RESERVED_SHARED_MEMORY_PER_BLOCK",
    "totalConstMem": "TOTAL_CONSTANT_MEMORY",
    "l2CacheSize": "L2_CACHE_SIZE",
    "persistingL2CacheMaxSize": "MAX_PERSISTING_L2_CACHE_SIZE",
    "accessPolicyMaxWindowSize": "MAX_ACCESS_POLICY_WINDOW_SIZE",
    "memoryBusWidth": "GLOBAL_MEMORY_BUS_WIDTH",
    "memPitch": "MAX_PITCH",
    "textureAlignment": "TEXTURE_ALIGNMENT",
    "texturePitchAlignment": "TEXTURE_PITCH_ALIGNMENT",
    "surfaceAlignment": "SURFACE_ALIGNMENT",
    "ECCEnabled": "ECC_ENABLED",
    "pciBusID": "PCI_BUS_ID",
    "deviceNumaId": "NUMA_ID",
    "asyncEngineCount": "ASYNC_ENGINE_COUNT",
    "canMapHostMemory": "CAN_MAP_HOST_MEMORY",
    "canUseHostPointerForRegisteredMem": "CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM",
    "clusterLaunch": "CLUSTER_LAUNCH",
    "computePreemptionSupported": "COMPUTE_PREEMPTION_SUPPORTED",
    "concurrentKernels": "CONCURRENT_KERNELS",
    "concurrentManagedAccess": "CONCURRENT_MANAGED_ACCESS",
    "cooperativeLaunch": "COOPERATIVE_LAUNCH",
    "globalL1CacheSupported": "GLOBAL_L1_CACHE_SUPPORTED",
    "localL1CacheSupported": "LOCAL_L1_CACHE_SUPPORTED",
    "hostRegisterSupported": "HOST_REGISTER_SUPPORTED",
    "managedMemory": "MANAGED_MEMORY",
    "memoryPoolsSupported": "MEMORY_POOLS_SUPPORTED",
    "streamPrioritiesSupported": "STREAM_PRIORITIES_SUPPORTED",
    "unifiedAddressing": "UNIFIED_ADDRESSING",
}


@call_anywhere("cuDeviceGetCount cudaGetDeviceCount")
def count(gpu: Gpu, devices: OutInt) -> None:
    devices.set(1)


@call_anywhere("cuDeviceGet")
@call_anywhere("cudaGetDevice cudaChooseDevice", ordinal=0)
def get(gpu: Gpu, device: OutInt, ordinal: Device) -> None:
    device.set(ordinal)


@call_anywhere("cuDeviceGetName")
def get_name(gpu: Gpu, name: Word, length: Int, device: Device) -> None:
    _write_text(name, length, gpu.model.name)


@call_anywhere("cuDeviceGetPCIBusId cudaDeviceGetPCIBusId")
def get_bus_id(gpu: Gpu, bus_id: Word, length: Int, device: Device) -> None:
    _write_text(bus_id, length, _BUS_ID)


@call_anywhere("cuDeviceGetByPCIBusId cudaDeviceGetByPCIBusId")
def get_by_bus_id(gpu: Gpu, device: OutInt, bus_id: str) -> None:
    require(bus_id and bus_id in _BUS_ID, f"no device is at {bus_id!r}", "INVALID_DEVICE")
    device.set(0)


@call_anywhere("cuDeviceGetUuid cuDeviceGetUuid_v2")
def get_uuid(gpu: Gpu, uuid: Word, device: Device) -> None:
    write_bytes(uuid, _UUID)


@call_anywhere("cuDeviceTotalMem_v2")
def get_total_memory(gpu: Gpu, size: OutWord, device: Device) -> None:
    size.set(gpu.model.memory_bytes)


@call_anywhere("cuDeviceComputeCapability")
def get_capability(gpu: Gpu, major: OutInt, minor: OutInt, device: Device) -> None:
    major.set(gpu.model.capability[0])
    minor.set(gpu.model.capability[1])


@call_anywhere("cuDeviceGetAttribute cudaDeviceGetAttribute")
def get_attribute(gpu: Gpu, value: OutInt, attribute: Int, device: Device) -> None:
    require(_ATTRIBUTE_NAMES.get(attribute, "MAX") != "MAX", f"there is no device attribute {attribute}")
    value.set(attributes(gpu.model).get(_ATTRIBUTE_NAMES[attribute], 0))


@call_anywhere("cudaGetDeviceProperties")
def get_properties(gpu: Gpu, properties: runtime.cudaDeviceProp, device: Device) -> None:
    known = attributes(gpu.model)
    ctypes.memset(properties.getPtr(), 0, runtime.sizeof(runtime.cudaDeviceProp))
    for field, attribute in _PROPERTIES.items():
        setattr(properties, field, known[attribute])
    _write_text(properties.getPtr(), 256, gpu.model.name)
    write_bytes(properties.uuid.getPtr(), _UUID)
    properties.totalGlobalMem = gpu.model.memory_bytes
    properties.maxThreadsDim = [known[f"MAX_BLOCK_DIM_{axis}"] for axis in "XYZ"]
    properties.maxGridSize = [known[f"MAX_GRID_DIM_{axis}"] for axis in "XYZ"]


@call_anywhere("cuDeviceCanAccessPeer cudaDeviceCanAccessPeer")
def can_access_peer(gpu: Gpu, can: OutInt, device: Device, peer: Device) -> None:
    can.set(False)  # a device is not its own peer


def _write_text(address: int, room: int, text: str) -> None:
    require(room > 0, f"the buffer's length is {room}")
    write_bytes(address, text.encode()[: room - 1] + b"\0")
