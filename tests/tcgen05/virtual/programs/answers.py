"""Asks CUDA many questions, most of them wrong, and prints the answers as JSON.

`h100_answers.json` is what this printed on an H100 80GB HBM3 with driver 580.159, less the limits of textures.
"""

import ctypes
import json

import numpy as np
from cuda import pathfinder
from cuda.bindings import driver as cu
from cuda.bindings import runtime as rt

PTX = b"""
.version 8.0
.target sm_90
.address_size 64
.global .u32 counter;
.visible .entry idle() { ret; }
.visible .entry bounded() .maxntid 64 { ret; }
.visible .entry exact() .reqntid 64 { ret; }
.visible .entry paired() .explicitcluster .reqnctapercluster 2 { ret; }
.visible .entry store(.param .u32 value, .param .u64 place) {
    .reg .b32 %r; .reg .b64 %rd;
    ld.param.u32 %r, [value];
    ld.param.u64 %rd, [place];
    st.global.u32 [%rd], %r;
    ret;
}
"""
FUNCTION, LAUNCH, MODE = cu.CUfunction_attribute, cu.CUlaunchAttributeID, cu.CUstreamCaptureMode
answers = {}


def ok(result):
    status, *values = result
    assert not status, status
    return values[0] if len(values) == 1 else values


def status(question, result):
    answers[question] = result[0].name


def value(question, result):
    if result[0]:
        return status(question, result)
    found = ok(result)
    answers[question] = found.decode() if isinstance(found, bytes) else np.array(found, np.int64).tolist()


def config(grid=1, block=32, shared=0, stream=0, cluster=0, cooperative=0):
    made, attribute = cu.CUlaunchConfig(), cu.CUlaunchAttribute()
    made.gridDimX, made.blockDimX, made.sharedMemBytes, made.hStream = grid, block, shared, stream
    made.gridDimY = made.gridDimZ = made.blockDimY = made.blockDimZ = 1
    if cluster:
        attribute.id, sizes = LAUNCH.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, attribute.value.clusterDim
        sizes.x, sizes.y, sizes.z = cluster, 1, 1
    else:
        attribute.id, attribute.value.cooperative = LAUNCH.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, cooperative
    made.attrs, made.numAttrs = [attribute], 1
    return made


def launch(kernel="idle", **shape):
    return cu.cuLaunchKernelEx(config(**shape), kernels[kernel], 0, 0)


def runtime_launch(kernel="idle", grid=1, block=32, shared=0):
    words = (int(kernels[kernel]), grid | 1 << 32, 1, block | 1 << 32, 1, 0, shared, 0)  # a dim3 is two words
    return (rt.cudaError_t(ctypes.CDLL("libcudart.so.13").cudaLaunchKernel(*map(ctypes.c_uint64, words))),)


def ask_about_the_device():
    for attribute in cu.CUdevice_attribute:
        if 0 < attribute < 140 and not (found := cu.cuDeviceGetAttribute(attribute, 0))[0]:
            answers[attribute.name] = found[1]
    status("a second device", cu.cuDeviceGet(7))
    status("choosing a second device", rt.cudaSetDevice(7))
    value("stream priorities", cu.cuCtxGetStreamPriorityRange())
    for code in (1, 2, 9, 98, 101, 209, 400, 700, 701, 710, 715, 716, 719, 720, 801, 900, 901):
        value(f"the text of status {code}", rt.cudaGetErrorString(rt.cudaError_t(code)))


def ask_about_memory():
    host, block = np.zeros(1 << 23, np.uint8), int(ok(cu.cuMemAlloc(1024)))
    status("allocating nothing", cu.cuMemAlloc(0))
    value("allocating nothing with the runtime", rt.cudaMalloc(0))
    status("allocating too much", cu.cuMemAlloc(1 << 42))
    status("allocating too much with the runtime", rt.cudaMalloc(1 << 42))
    status("copying past the end", cu.cuMemcpyHtoD(block, host, host.size))
    status("filling past the end", cu.cuMemsetD8(block, 0, host.size))
    status("filling unaligned words", cu.cuMemsetD32(block + 1, 0, 4))
    status("copying to null", rt.cudaMemcpy(0, host, 4, rt.cudaMemcpyKind.cudaMemcpyHostToDevice))
    status("rows wider than their pitch", rt.cudaMemcpy2D(block, 8, host, 8, 16, 2, rt.cudaMemcpyKind(1)))
    status("freeing the middle", cu.cuMemFree(block + 256))
    status("freeing host memory", rt.cudaFree(host.ctypes.data))
    status("freeing device memory as pinned", cu.cuMemFreeHost(block))
    status("unregistering plain memory", cu.cuMemHostUnregister(host.ctypes.data))
    status("the range of host memory", cu.cuMemGetAddressRange(host.ctypes.data))
    answers["the type of host memory"] = ok(rt.cudaPointerGetAttributes(host.ctypes.data)).type.name
    answers["the type of device memory"] = ok(rt.cudaPointerGetAttributes(block)).type.name
    ok(cu.cuMemFree(block))
    status("freeing twice", cu.cuMemFree(block))
    status("the last error", rt.cudaGetLastError())
    status("the last error again", rt.cudaGetLastError())


def ask_about_kernels():
    idle, shared_limit = kernels["idle"], FUNCTION.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    status("a missing kernel", cu.cuModuleGetFunction(module, b"absent"))
    status("a missing variable", cu.cuModuleGetGlobal(module, b"absent"))
    value("the place of a parameter", cu.cuFuncGetParamInfo(kernels["store"], 1))
    status("the place of no parameter", cu.cuFuncGetParamInfo(kernels["store"], 2))
    value(
        "bounded threads", cu.cuFuncGetAttribute(FUNCTION.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernels["bounded"])
    )
    for name, shape in {
        "an empty grid": {"grid": 0},
        "too many threads": {"block": 1025},
        "threads beyond the bounds": {"kernel": "bounded", "block": 128},
        "threads other than required": {"kernel": "exact"},
        "shared memory without opting in": {"shared": 49153},
        "a grid that splits the kernel's cluster": {"kernel": "paired", "grid": 3},
    }.items():
        status(name, launch(**shape))
        status(f"{name}, with the runtime", runtime_launch(**shape))
    status("a grid that splits a cluster", launch(grid=3, cluster=2))
    status("a cluster other than required", launch("paired", grid=4, cluster=4))
    status("a cluster that is not portable", launch(grid=16, cluster=16))
    status("a cooperative grid that does not fit", launch(grid=100_000, cooperative=1))
    status("opting in to too much", cu.cuFuncSetAttribute(idle, shared_limit, 232449))
    value("CTAs beyond the opt-in", cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(idle, 128, 60000))
    value("room before the opt-in", cu.cuOccupancyAvailableDynamicSMemPerBlock(idle, 1, 128))
    ok(cu.cuFuncSetAttribute(idle, shared_limit, 232448))
    for threads, shared in ((32, 0), (96, 0), (1024, 0), (128, 20000), (128, 115712), (128, 115713)):
        value(f"CTAs of {threads} and {shared}", cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(idle, threads, shared))
    value("CTAs beyond the bounds", cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(kernels["bounded"], 128, 0))
    for ctas in (1, 2, 3):
        value(f"room for {ctas} CTAs", cu.cuOccupancyAvailableDynamicSMemPerBlock(idle, ctas, 128))
    for size in (1, 2):
        value(f"clusters of {size}", cu.cuOccupancyMaxActiveClusters(idle, config(size, 128, 232448, cluster=size)))
    value("the best block", cu.cuOccupancyMaxPotentialBlockSize(idle, 0, 0, 0))


def ask_about_events():
    never, untimed, timed = ok(cu.cuEventCreate(0)), ok(cu.cuEventCreate(2)), ok(cu.cuEventCreate(0))
    for event in (untimed, timed):
        ok(cu.cuEventRecord(event, 0))
    ok(cu.cuCtxSynchronize())
    status("an event that was never recorded", cu.cuEventQuery(never))
    status("timing it", cu.cuEventElapsedTime(timed, never))
    status("timing an event without timing", cu.cuEventElapsedTime(timed, untimed))
    status("a stream's unknown flag", cu.cuStreamCreate(64))
    value("too high a priority", cu.cuStreamGetPriority(ok(cu.cuStreamCreateWithPriority(0, -100))))


def ask_about_captures():
    def fork():
        ok(cu.cuEventRecord(event, stream))
        ok(cu.cuStreamWaitEvent(other, event, 0))
        return launch(stream=other)

    actions = {
        "launching": lambda: launch(stream=stream),
        "a bad launch": lambda: launch(stream=stream, block=1025),
        "waiting for the stream": lambda: cu.cuStreamSynchronize(stream),
        "waiting for the device": cu.cuCtxSynchronize,
        "allocating": lambda: cu.cuMemAlloc(64),
        "using the default stream": launch,
        "capturing again": lambda: cu.cuStreamBeginCapture(stream, MODE.CU_STREAM_CAPTURE_MODE_GLOBAL),
        "forking and never joining": fork,
        "waiting for an earlier event": lambda: cu.cuStreamWaitEvent(stream, event, 0),
        "querying a captured event": lambda: (cu.cuEventRecord(event, stream), cu.cuEventQuery(event))[1],
    }
    for name, action in actions.items():
        stream, other, event = ok(cu.cuStreamCreate(0)), ok(cu.cuStreamCreate(0)), ok(cu.cuEventCreate(0))
        ok(cu.cuEventRecord(event, other))
        ok(cu.cuStreamBeginCapture(stream, MODE.CU_STREAM_CAPTURE_MODE_GLOBAL))
        status(f"{name} in a capture", action())
        status(f"ending a capture after {name}", cu.cuStreamEndCapture(stream))
    status("capturing the default stream", cu.cuStreamBeginCapture(0, MODE.CU_STREAM_CAPTURE_MODE_GLOBAL))
    status("ending no capture", cu.cuStreamEndCapture(stream))


def ask_about_tensor_maps():
    def encode(address=1 << 20, sizes=(64, 64), stride=128, box=(64, 8), swizzle=3):
        wide, narrow = (
            [kind(each) for each in values] for kind, values in ((cu.cuuint64_t, sizes), (cu.cuuint32_t, box))
        )
        modes = cu.CUtensorMapInterleave(0), cu.CUtensorMapSwizzle(swizzle), cu.CUtensorMapL2promotion(0)
        half, steps = cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT16, [cu.cuuint32_t(1)] * 2
        return cu.cuTensorMapEncodeTiled(
            half, 2, address, wide, [cu.cuuint64_t(stride)], narrow, steps, *modes, cu.CUtensorMapFloatOOBfill(0)
        )

    status("a good map", encode())
    status("a map at null", encode(address=0))
    status("a map at an odd address", encode(address=8))
    status("a map with an odd stride", encode(stride=136))
    status("a map with no rows", encode(sizes=(64, 0)))
    status("a box larger than its tensor", encode(box=(64, 128)))
    status("a box wider than its swizzle", encode(box=(128, 8)))
    status("a box of too many rows", encode(box=(64, 257)))


def ask_after_a_fault():
    arguments = (5, 16), (ctypes.c_uint32, ctypes.c_uint64)
    status("launching a kernel that faults", cu.cuLaunchKernel(kernels["store"], 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0))
    status("waiting for it", cu.cuCtxSynchronize())
    status("allocating after it", cu.cuMemAlloc(64))
    status("launching after it", launch())
    status("waiting again with the runtime", rt.cudaDeviceSynchronize())
    status("counting devices after it", cu.cuDeviceGetCount())


pathfinder.load_nvidia_dynamic_lib("cudart")
status("before cuInit", cu.cuDeviceGetCount())
ok(cu.cuInit(0))
status("with no context", cu.cuMemAlloc(64))
ok(rt.cudaSetDevice(0))
module = ok(cu.cuModuleLoadData(PTX))
kernels = {
    name: ok(cu.cuModuleGetFunction(module, name.encode())) for name in ("idle", "bounded", "exact", "paired", "store")
}
ask_about_the_device()
ask_about_memory()
ask_about_kernels()
ask_about_events()
ask_about_captures()
ask_about_tensor_maps()
ask_after_a_fault()
print(json.dumps(answers, indent=0))
