"""Allocating and freeing."""

from descriptors.integers import round_up
from tcgen05.virtual.calls.arguments import Device, Int, OutWord, Word, given
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import CudaError, lacking, require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.handles import Handled
from tcgen05.virtual.device.memory import Block, Kind, bytes_at
from tcgen05.virtual.device.streams import Stream

_PITCH_ALIGNMENT = 512
_RELEASE_THRESHOLD = 4  # the attribute of a pool that programs set


class Pool(Handled):
    """Pools keep no memory here: a freed block must stay out of bounds."""

    release_threshold = 0


_default_pool = Pool()


def _allocate(gpu: Gpu, address: OutWord, size: int, kind: Kind) -> None:
    gpu.refuse_unsafe_during_capture("allocating memory")
    address.set(gpu.memory.allocate(size, kind, gpu.context).address if size else 0)


def _block_to_free(gpu: Gpu, address: int, *kinds: Kind) -> Block:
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
        gpu.memory.free(_block_to_free(gpu, address, "device", "managed"))


@call("cuMemFreeHost cudaFreeHost")
def free_pinned(gpu: Gpu, address: Word) -> None:
    if address:
        gpu.memory.free(_block_to_free(gpu, address, "pinned"))


@call("cuMemHostRegister_v2 cudaHostRegister")
def register(gpu: Gpu, address: Word, size: Word) -> None:
    require(size, "the size must not be 0")
    overlaps = any(block.address < address + size and address < block.end for block in gpu.memory.blocks)
    require(not overlaps, f"the memory at {address:#x} is registered already", "HOST_MEMORY_ALREADY_REGISTERED")
    gpu.memory.adopt(bytes_at(given(address), size), "registered")


@call("cuMemHostUnregister cudaHostUnregister")
def unregister(gpu: Gpu, address: Word) -> None:
    require(gpu.memory.find(address), f"the memory at {address:#x} is not registered", "HOST_MEMORY_NOT_REGISTERED")
    gpu.memory.free(_block_to_free(gpu, address, "registered"))


@call("cuMemGetInfo_v2 cudaMemGetInfo")
def get_usage(gpu: Gpu, free: OutWord, total: OutWord) -> None:
    free.set_if_wanted(gpu.memory.capacity - gpu.memory.used)
    total.set_if_wanted(gpu.memory.capacity)


@call("cuMemPrefetchAsync cuMemPrefetchAsync_v2 cudaMemPrefetchAsync cuMemAdvise cuMemAdvise_v2 cudaMemAdvise")
def advise(gpu: Gpu, address: Word, size: Word) -> None:
    block = gpu.memory.holding(address, size)
    require(block and block.kind in ("managed", "variable"), f"{address:#x} is not in managed memory")


@call("cuMemAllocFromPoolAsync cudaMallocFromPoolAsync")
@call("cuMemAllocAsync cudaMallocAsync", pool=_default_pool.handle)
def allocate_in_stream(gpu: Gpu, address: OutWord, size: Word, pool: Pool, stream: Stream) -> None:
    address.set(0)
    if size:
        block = gpu.memory.allocate(size, context=gpu.context)
        address.set(block.address)
        if stream.capture:
            gpu.submit(stream, "MEM_ALLOC", lambda: gpu.memory.restore(block))


@call("cuMemFreeAsync cudaFreeAsync")
def free_in_stream(gpu: Gpu, address: Word, stream: Stream) -> None:
    if address:
        block = _block_to_free(gpu, address, "device", "managed")
        if stream.capture:
            gpu.submit(stream, "MEM_FREE", lambda: gpu.memory.free(block))
        else:
            gpu.memory.free(block)


@call_anywhere("cuDeviceGetDefaultMemPool cuDeviceGetMemPool cudaDeviceGetDefaultMemPool cudaDeviceGetMemPool")
def get_default_pool(gpu: Gpu, pool: OutWord, device: Device) -> None:
    pool.set(_default_pool.handle)


@call_anywhere("cuMemPoolGetAttribute cudaMemPoolGetAttribute")
def get_pool_attribute(gpu: Gpu, pool: Pool, attribute: Int, value: OutWord) -> None:
    if attribute != _RELEASE_THRESHOLD:
        raise lacking(f"attribute {attribute} of a memory pool")
    value.set(pool.release_threshold)


@call_anywhere("cuMemPoolSetAttribute cudaMemPoolSetAttribute")
def set_pool_attribute(gpu: Gpu, pool: Pool, attribute: Int, value: OutWord) -> None:
    if attribute != _RELEASE_THRESHOLD:
        raise lacking(f"attribute {attribute} of a memory pool")
    pool.release_threshold = value.get()


@call_anywhere("cuMemPoolTrimTo cudaMemPoolTrimTo")
def trim_pool(gpu: Gpu, pool: Pool) -> None:
    """A pool holds nothing that could be given back."""
