"""Allocating and freeing."""

from descriptors.integers import round_up
from tcgen05.virtual.calls.arguments import OutWord, Word, given
from tcgen05.virtual.calls.table import call
from tcgen05.virtual.device.errors import CudaError, require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.memory import Block, Kind, bytes_at

_PITCH_ALIGNMENT = 512


def _allocate(gpu: Gpu, address: OutWord, size: int, kind: Kind) -> None:
    gpu.refuse_unsafe_during_capture("allocating memory")
    address.set(gpu.memory.allocate(size, kind, gpu.context).address if size else 0)


def block_to_free(gpu: Gpu, address: int, *kinds: Kind) -> Block:
    block = gpu.memory.find(address)
    if block is None:
        raise CudaError("INVALID_VALUE", gpu.memory.describe_stray(address))
    require(block.address == address, f"{address:#x} is not the start of {block.name}")
    require(block.kind in kinds, f"{block.name} must be freed by the call that matches its allocation")
    return block


@call("cudaMalloc")
def allocate(gpu: Gpu, address: OutWord, size: Word) -> None:
    _allocate(gpu, address, size, "device")


@call("cuMemAlloc_v2")
def allocate_at_least_a_byte(gpu: Gpu, address: OutWord, size: Word) -> None:
    require(size, "the size must not be 0")
    _allocate(gpu, address, size, "device")


@call("cuMemAllocPitch_v2 cudaMallocPitch")
def allocate_rows(gpu: Gpu, address: OutWord, pitch: OutWord, width: Word, height: Word) -> None:
    pitch.set(round_up(width, _PITCH_ALIGNMENT))
    _allocate(gpu, address, pitch.get() * height, "device")


@call("cuMemAllocManaged cudaMallocManaged")
def allocate_managed(gpu: Gpu, address: OutWord, size: Word) -> None:
    _allocate(gpu, address, size, "managed")


@call("cuMemAllocHost_v2 cuMemHostAlloc cudaMallocHost cudaHostAlloc")
def allocate_pinned(gpu: Gpu, address: OutWord, size: Word) -> None:
    _allocate(gpu, address, size, "pinned")


@call("cuMemFree_v2 cudaFree")
def free(gpu: Gpu, address: Word) -> None:
    if address:
        gpu.refuse_unsafe_during_capture("freeing memory")
        gpu.memory.free(block_to_free(gpu, address, "device", "managed"))


@call("cuMemFreeHost cudaFreeHost")
def free_pinned(gpu: Gpu, address: Word) -> None:
    if address:
        gpu.memory.free(block_to_free(gpu, address, "pinned"))


@call("cuMemHostRegister_v2 cudaHostRegister")
def register(gpu: Gpu, address: Word, size: Word) -> None:
    require(size, "the size must not be 0")
    overlaps = any(block.address < address + size and address < block.end for block in gpu.memory.blocks)
    require(not overlaps, f"the memory at {address:#x} is registered already", "HOST_MEMORY_ALREADY_REGISTERED")
    gpu.memory.adopt(bytes_at(given(address), size), "registered")


@call("cuMemHostUnregister cudaHostUnregister")
def unregister(gpu: Gpu, address: Word) -> None:
    require(gpu.memory.find(address), f"the memory at {address:#x} is not registered", "HOST_MEMORY_NOT_REGISTERED")
    gpu.memory.free(block_to_free(gpu, address, "registered"))


@call("cuMemGetInfo_v2 cudaMemGetInfo")
def get_usage(gpu: Gpu, free: OutWord, total: OutWord) -> None:
    free.set_if_wanted(gpu.memory.capacity - gpu.memory.used)
    total.set_if_wanted(gpu.memory.capacity)


@call("cuMemPrefetchAsync cuMemPrefetchAsync_v2 cudaMemPrefetchAsync cuMemAdvise cuMemAdvise_v2 cudaMemAdvise")
def advise(gpu: Gpu, address: Word, size: Word) -> None:
    block = gpu.memory.holding(address, size)
    require(block and block.kind in ("managed", "variable"), f"{address:#x} is not in managed memory")
