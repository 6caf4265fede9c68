"""Allocating and freeing in a stream's order. Pools keep no memory here: a freed block must stay out of bounds."""

from cuda.bindings import driver

from tcgen05.virtual.calls.arguments import Device, Int, Out, OutInt, OutWord, Word
from tcgen05.virtual.calls.memory import block_to_free
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import Lacking, require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.handles import Handled
from tcgen05.virtual.device.streams import Stream

_ATTRIBUTES = {int(each): each.name.removeprefix("CU_MEMPOOL_ATTR_") for each in driver.CUmemPool_attribute}


class Pool(Handled):
    def __init__(self) -> None:
        super().__init__()
        self.settings = {
            "RELEASE_THRESHOLD": 0,
            "REUSE_FOLLOW_EVENT_DEPENDENCIES": 1,
            "REUSE_ALLOW_OPPORTUNISTIC": 1,
            "REUSE_ALLOW_INTERNAL_DEPENDENCIES": 1,
        }

    def setting(self, attribute: int, address: int) -> tuple[str, Out]:
        """An attribute's name, and the caller's place for its value."""
        name = _ATTRIBUTES.get(attribute, str(attribute))
        if name not in self.settings:
            raise Lacking(f"the attribute {name} of a memory pool")
        return name, OutInt(address) if name.startswith("REUSE") else OutWord(address)


_default_pool = Pool()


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
        block = block_to_free(gpu, address, "device", "managed")
        if stream.capture:
            gpu.submit(stream, "MEM_FREE", lambda: gpu.memory.free(block))
        else:
            gpu.memory.free(block)


@call_anywhere("cuDeviceGetDefaultMemPool cuDeviceGetMemPool cudaDeviceGetDefaultMemPool cudaDeviceGetMemPool")
def get_default_pool(gpu: Gpu, pool: OutWord, device: Device) -> None:
    pool.set(_default_pool.handle)


@call_anywhere("cuMemPoolCreate cudaMemPoolCreate")
def create(gpu: Gpu, pool: OutWord, properties: driver.CUmemPoolProps) -> None:
    if properties.location.type != driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE or properties.handleTypes:
        raise Lacking("pools of host memory, and pools that processes share")
    pool.set(Pool().handle)


@call_anywhere("cuMemPoolDestroy cudaMemPoolDestroy")
def destroy(gpu: Gpu, pool: Pool) -> None:
    require(pool is not _default_pool, "the default pool cannot be destroyed")
    pool.destroy()


@call_anywhere("cuMemPoolGetAttribute cudaMemPoolGetAttribute")
def get_attribute(gpu: Gpu, pool: Pool, attribute: Int, address: Word) -> None:
    name, value = pool.setting(attribute, address)
    value.set(pool.settings[name])


@call_anywhere("cuMemPoolSetAttribute cudaMemPoolSetAttribute")
def set_attribute(gpu: Gpu, pool: Pool, attribute: Int, address: Word) -> None:
    name, value = pool.setting(attribute, address)
    pool.settings[name] = value.get()


@call_anywhere("cuMemPoolTrimTo cudaMemPoolTrimTo")
def trim(gpu: Gpu, pool: Pool) -> None:
    """A pool holds nothing that could be given back."""
