"""Contexts and their settings. All contexts share the device's one address space."""

from cuda.bindings.driver import CUlimit

from tcgen05.virtual.calls import registered
from tcgen05.virtual.calls.arguments import Device, Int, OutInt, OutWord, Unsigned, Word
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import require
from tcgen05.virtual.device.gpu import Context, Gpu

_API_VERSION = 3020

# A program may set these and read them back. The simulator has no use for them.
_limits = {
    int(CUlimit.CU_LIMIT_STACK_SIZE): 1024,
    int(CUlimit.CU_LIMIT_PRINTF_FIFO_SIZE): 1 << 20,
    int(CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE): 8 << 20,
    int(CUlimit.CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT): 2048,
    int(CUlimit.CU_LIMIT_MAX_L2_FETCH_GRANULARITY): 64,
    int(CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE): 0,
}


@call_anywhere("cuDevicePrimaryCtxRetain")
def retain_primary(gpu: Gpu, context: OutWord, device: Device) -> None:
    context.set(gpu.primary_context.handle)
    gpu.primary_context.references += 1


@call_anywhere("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2")
def release_primary(gpu: Gpu, device: Device) -> None:
    require(gpu.primary_context.references, "the primary context was not retained", "INVALID_CONTEXT")
    gpu.primary_context.references -= 1


@call_anywhere("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2")
@call_anywhere("cudaDeviceReset", device=0)
def reset_primary(gpu: Gpu, device: Device) -> None:
    registered.unload_all()
    gpu.reset(gpu.primary_context)
    gpu.thread.last_error = 0


@call_anywhere("cuDevicePrimaryCtxGetState")
def get_primary_state(gpu: Gpu, device: Device, flags: OutInt, is_active: OutInt) -> None:
    flags.set(gpu.primary_context.flags)
    is_active.set(gpu.primary_context.references > 0 or gpu.primary_context in gpu.thread.contexts)


@call_anywhere("cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2 cudaInitDevice")
@call_anywhere("cudaSetDeviceFlags", device=0)
def set_primary_flags(gpu: Gpu, device: Device, flags: Unsigned) -> None:
    gpu.primary_context.flags = flags


@call_anywhere("cudaSetDevice")
def use_primary(gpu: Gpu, device: Device) -> None:
    gpu.thread.contexts[-1:] = [gpu.primary_context]


@call_anywhere("cuCtxCreate_v4")
@call_anywhere("cuCtxCreate_v2", parameters=0)
def create(gpu: Gpu, context: OutWord, parameters: Word, flags: Unsigned, device: Device) -> None:
    created = Context(flags)
    context.set(created.handle)
    gpu.thread.contexts.append(created)


@call_anywhere("cuCtxCreate_v3")
def create_with_affinity(
    gpu: Gpu, context: OutWord, affinity: Word, count: Int, flags: Unsigned, device: Device
) -> None:
    require(count == 0, "the virtual GPU lacks execution affinity", "UNSUPPORTED_EXEC_AFFINITY")
    create(gpu, context, 0, flags, device)


@call_anywhere("cuCtxDestroy_v2")
def destroy(gpu: Gpu, handle: Word) -> None:
    context = _context(handle)
    require(context is not gpu.primary_context, "a primary context is released, not destroyed", "INVALID_CONTEXT")
    gpu.reset(context)
    gpu.thread.contexts = [other for other in gpu.thread.contexts if other is not context]
    context.destroy()


@call_anywhere("cuCtxGetCurrent")
def get_current(gpu: Gpu, context: OutWord) -> None:
    context.set(gpu.context.handle if gpu.thread.contexts else 0)


@call_anywhere("cuCtxSetCurrent")
def set_current(gpu: Gpu, handle: Word) -> None:
    gpu.thread.contexts[-1:] = [_context(handle)] if handle else []


@call_anywhere("cuCtxPushCurrent_v2")
def push(gpu: Gpu, handle: Word) -> None:
    gpu.thread.contexts.append(_context(handle))


@call_anywhere("cuCtxPopCurrent_v2")
def pop(gpu: Gpu, context: OutWord) -> None:
    require(gpu.thread.contexts, "this thread has no current context", "INVALID_CONTEXT")
    context.set_if_wanted(gpu.thread.contexts.pop().handle)


@call_anywhere("cuCtxGetDevice_v2")
@call_anywhere("cuCtxGetDevice", handle=0)
def get_device(gpu: Gpu, device: OutInt, handle: Word) -> None:
    # Libraries ask this to learn whether there is a context, so a failure is not worth a note.
    require(_context(handle) if handle else gpu.thread.contexts, "", "INVALID_CONTEXT")
    device.set(0)


@call("cuCtxGetFlags cudaGetDeviceFlags")
def get_flags(gpu: Gpu, flags: OutInt) -> None:
    flags.set(gpu.context.flags)


@call_anywhere("cuCtxGetId")
def get_id(gpu: Gpu, handle: Word, number: OutWord) -> None:
    number.set(handle or gpu.primary_context.handle)


@call_anywhere("cuCtxGetApiVersion")
def get_api_version(gpu: Gpu, handle: Word, version: OutInt) -> None:
    version.set(_API_VERSION)


@call("cuCtxSynchronize cudaDeviceSynchronize")
@call_anywhere("cuCtxSynchronize_v2")
def synchronize(gpu: Gpu) -> None:
    gpu.synchronize()


@call("cuCtxGetLimit cudaDeviceGetLimit")
def get_limit(gpu: Gpu, value: OutWord, limit: Int) -> None:
    require(limit in _limits, f"the virtual GPU lacks limit {limit}", "UNSUPPORTED_LIMIT")
    value.set(_limits[limit])


@call("cuCtxSetLimit cudaDeviceSetLimit")
def set_limit(gpu: Gpu, limit: Int, value: Word) -> None:
    require(limit in _limits, f"the virtual GPU lacks limit {limit}", "UNSUPPORTED_LIMIT")
    _limits[limit] = value


@call("cuCtxGetCacheConfig cudaDeviceGetCacheConfig")
def get_cache_preference(gpu: Gpu, preference: OutInt) -> None:
    preference.set(0)  # none, as on any GPU that ignores it


@call("cuCtxSetCacheConfig cudaDeviceSetCacheConfig cuCtxResetPersistingL2Cache cudaCtxResetPersistingL2Cache")
@call("cuCtxSetSharedMemConfig cudaDeviceSetSharedMemConfig")
@call("cuProfilerStart cuProfilerStop cudaProfilerStart cudaProfilerStop")
def take_hint(gpu: Gpu) -> None:
    """These affect only speed, or a profiler."""


def _context(handle: int) -> Context:
    require(Context.find(handle), f"{handle:#x} is no context, or one that was destroyed", "INVALID_CONTEXT")
    return Context.named(handle)
