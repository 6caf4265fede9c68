"""What a pointer points to."""

import ctypes

from cuda.bindings import driver, runtime

from tcgen05.virtual.calls.arguments import Int, Out, OutInt, OutWord, Unsigned, Word, array_at
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import CudaError, Lacking, require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.memory import Block

_UNREGISTERED, _HOST, _DEVICE, _MANAGED = range(4)
_MEMORY_TYPES = {"pinned": _HOST, "registered": _HOST, "device": _DEVICE, "variable": _DEVICE, "managed": _MANAGED}
_NO_DEVICE = -2
_NAMES = {int(each): each.name.removeprefix("CU_POINTER_ATTRIBUTE_") for each in driver.CUpointer_attribute}


class _OutBool(Out):
    c_type = ctypes.c_bool  # the driver writes a whole int, but some callers give room for only a bool


_RESULT_TYPES: dict[str, type[Out]] = {
    **dict.fromkeys(("CONTEXT", "DEVICE_POINTER", "HOST_POINTER", "BUFFER_ID"), OutWord),
    **dict.fromkeys(("RANGE_START_ADDR", "RANGE_SIZE", "MEMPOOL_HANDLE"), OutWord),
    **dict.fromkeys(("MEMORY_TYPE", "DEVICE_ORDINAL", "IS_MANAGED"), OutInt),
    **dict.fromkeys(("MAPPED", "SYNC_MEMOPS"), _OutBool),
}


def _attributes(gpu: Gpu, block: Block | None, address: int) -> dict[str, int]:
    """Whatever is not here is 0."""
    if block is None:
        return {"HOST_POINTER": address, "DEVICE_ORDINAL": _NO_DEVICE}
    memory_type = _MEMORY_TYPES[block.kind]
    return {
        "CONTEXT": getattr(block.context, "handle", gpu.primary_context.handle),
        "MEMORY_TYPE": min(memory_type, _DEVICE),
        "DEVICE_POINTER": address,
        "HOST_POINTER": 0 if memory_type == _DEVICE else address,
        "BUFFER_ID": block.number,
        "IS_MANAGED": memory_type == _MANAGED,
        "RANGE_START_ADDR": block.address,
        "RANGE_SIZE": block.data.size,
        "MAPPED": True,
    }


@call_anywhere("cuPointerGetAttribute")
def get_attribute(gpu: Gpu, result: Word, attribute: Int, address: Word) -> None:
    require(gpu.memory.find(address), "")  # this is how programs tell host pointers, so it is not worth a note
    _write_attribute(gpu, result, attribute, address)


@call_anywhere("cuPointerGetAttributes")
def get_attributes(gpu: Gpu, count: Unsigned, attributes: Word, results: Word, address: Word) -> None:
    wanted = zip(array_at(attributes, ctypes.c_int, count), array_at(results, ctypes.c_uint64, count), strict=True)
    for attribute, result in wanted:
        _write_attribute(gpu, result, attribute, address)


def _write_attribute(gpu: Gpu, result: int, attribute: int, address: int) -> None:
    name = _NAMES.get(attribute, str(attribute))
    if name not in _RESULT_TYPES:
        raise Lacking(f"the pointer attribute {name}")
    _RESULT_TYPES[name](result).set(_attributes(gpu, gpu.memory.find(address), address).get(name, 0))


@call_anywhere("cudaPointerGetAttributes")
def describe(gpu: Gpu, result: runtime.cudaPointerAttributes, address: Word) -> None:
    block = gpu.memory.find(address)
    known = _attributes(gpu, block, address)
    result.type = runtime.cudaMemoryType(_MEMORY_TYPES[block.kind] if block else _UNREGISTERED)
    result.device = known.get("DEVICE_ORDINAL", 0)
    result.devicePointer = known.get("DEVICE_POINTER", 0)
    result.hostPointer = known["HOST_POINTER"]


@call("cuMemGetAddressRange_v2")
def get_range(gpu: Gpu, start: OutWord, size: OutWord, address: Word) -> None:
    if (block := gpu.memory.find(address)) is None:
        raise CudaError("NOT_FOUND", gpu.memory.describe_stray(address))
    start.set_if_wanted(block.address)
    size.set_if_wanted(block.data.size)


@call("cuMemHostGetDevicePointer_v2 cudaHostGetDevicePointer")
def get_device_pointer(gpu: Gpu, result: OutWord, address: Word) -> None:
    block = gpu.memory.find(address)
    require(block and _MEMORY_TYPES[block.kind] == _HOST, f"{address:#x} is not in page-locked memory")
    result.set(address)
