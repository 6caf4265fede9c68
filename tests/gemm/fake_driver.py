"""A stand-in for the CUDA driver: its memory is the host's, and it runs each launch in the simulator at once.

It lets the code that packs arguments, moves addresses and orders streams be tested where there is no GPU.
"""

import ctypes
import dataclasses
import itertools
import threading

import numpy as np
from cuda.bindings import driver as real

from descriptors import TensorMap
from descriptors.tensor_map_bits import SWIZZLE_CODES, TMA_TYPES
from tcgen05 import sim
from tcgen05.runtime import DeviceArray, Kernel

OK = real.CUresult.CUDA_SUCCESS


class FakeDriver:
    def __init__(self, capability=(9, 0)):
        self.capability = capability
        self.kernels, self.memory, self.events = {}, {}, {}
        self.log = []  # ("launch", name, stream) and ("wait", stream, the stream waited for)
        self.fault = None
        self.capturing = {}  # by stream, the kernels captured so far
        self.clock, self.cost = 0.0, lambda kernel: 1.0  # milliseconds
        self._thread, self._handles = threading.local(), itertools.count(0x1000)

    def __getattr__(self, name):
        """Types are the real ones, and a call that has no effect here succeeds."""
        idle = ("cuFuncSetAttribute", "cuEventDestroy", "cuEventQuery", "cuModuleUnload", "cuStreamSynchronize")
        idle += ("cuGraphDestroy", "cuGraphExecDestroy")
        return (lambda *args: (OK,)) if name in idle else getattr(real, name)

    def upload(self, values):
        """A device array with `values`' layout, over the same memory."""
        base = values
        while isinstance(base.base, np.ndarray):
            base = base.base
        self.memory[base.ctypes.data] = base
        return DeviceArray(values.ctypes.data, values.shape, values.strides, values.dtype)

    def know(self, kernel: Kernel):
        self.kernels[kernel.cubin or kernel.ptx.encode() + b"\0"] = kernel

    def cuGetErrorString(self, status):
        return OK, b"a fault"

    def cuDeviceGetCount(self):
        return OK, 1

    def cuDeviceGet(self, index):
        return OK, index

    def cuDeviceGetName(self, length, device):
        return OK, b"Fake GPU\0"

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, {"MAJOR": self.capability[0], "MINOR": self.capability[1]}.get(attribute.name[-5:], 4)

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, 77

    def cuCtxGetDevice(self):
        return OK, 0

    def cuCtxGetCurrent(self):
        return OK, getattr(self._thread, "stack", [0])[-1]

    def cuCtxPushCurrent(self, context):
        self._thread.stack = [*getattr(self._thread, "stack", [0]), context]
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self._thread.stack.pop()

    def cuCtxSynchronize(self):
        return (self.fault or OK,)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return OK, mode

    def cuStreamIsCapturing(self, stream):
        return OK, stream in self.capturing

    def cuStreamBeginCapture(self, stream, mode):
        self.capturing[stream] = []
        return (OK,)

    def cuStreamEndCapture(self, stream):
        return OK, self.capturing.pop(stream)

    def cuGraphInstantiate(self, graph, flags):
        return OK, graph

    def cuGraphLaunch(self, graph, stream):
        self.clock += sum(map(self.cost, graph))
        return (OK,)

    def cuEventElapsedTime(self, start, stop):
        return OK, self.events[stop][1] - self.events[start][1]

    def cuStreamCreate(self, flags):
        return OK, next(self._handles)

    cuEventCreate = cuStreamCreate

    def cuEventRecord(self, event, stream):
        self.events[event] = stream, self.clock
        return (OK,)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.log.append(("wait", stream, self.events[event][0]))
        return (OK,)

    def cuMemAlloc(self, nbytes, stream=0):
        block = np.full(nbytes + 256, 0xFF, np.uint8)
        address = block.ctypes.data + -block.ctypes.data % 256
        self.memory[address] = block
        return OK, address

    def cuMemFree(self, address, stream=0):
        self.memory.pop(address, None)
        return (OK,)

    def cuMemcpyDtoH(self, target, source, nbytes, stream=0):
        ctypes.memmove(target, source, nbytes)
        return (OK,)

    def cuMemsetD8Async(self, address, value, nbytes, stream):
        ctypes.memset(address, value, nbytes)
        return (OK,)

    cuMemAllocAsync, cuMemFreeAsync = cuMemAlloc, cuMemFree
    cuMemcpyHtoDAsync = cuMemcpyDtoDAsync = cuMemcpyDtoH

    def cuModuleLoadData(self, cubin):
        return OK, self.kernels[cubin]

    def cuModuleGetFunction(self, module, entry):
        return OK, module

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, *args):
        return OK, 1

    cuOccupancyMaxActiveClusters = cuOccupancyMaxActiveBlocksPerMultiprocessor

    def cuTensorMapEncodeTiled(self, code, rank, address, sizes, strides, box, steps, interleave, swizzle, *_):
        dtype = next(name for name, row in TMA_TYPES.items() if row.driver_code == code)
        swizzle = next(mode for mode, number in SWIZZLE_CODES.items() if number == swizzle)
        sizes, strides, box = (tuple(map(int, values))[::-1] for values in (sizes, strides, box))
        packed = TensorMap(address, dtype, sizes, (*strides, TMA_TYPES[dtype].bits // 8), box, swizzle).pack()
        ctypes.memmove((encoded := real.CUtensorMap()).getPtr(), packed, len(packed))
        return OK, encoded

    def cuTensorMapReplaceAddress(self, encoded, address):
        moved = dataclasses.replace(TensorMap.unpack(ctypes.string_at(encoded.getPtr(), 128)), address=address)
        ctypes.memmove(encoded.getPtr(), moved.pack(), 128)
        return (OK,)

    def cuLaunchKernelEx(self, config, kernel, table, extra):
        assert self.cuCtxGetCurrent()[1] == 77
        if self.fault:
            return (self.fault,)
        places = (ctypes.c_void_p * len(kernel.parameters)).from_address(table)
        args = [ctypes.string_at(place, p.nbytes) for place, p in zip(places, kernel.parameters, strict=True)]
        clusters = [x.value.clusterDim for x in config.attrs[: config.numAttrs] if "CLUSTER" in x.id.name]
        self.log.append(("launch", kernel.entry, int(config.hStream)))
        if int(config.hStream) in self.capturing:
            self.capturing[int(config.hStream)].append(kernel)
            return (OK,)
        sim.run(
            kernel.ptx,
            args,
            grid=(config.gridDimX, config.gridDimY, config.gridDimZ),
            block=kernel.block,
            shared_bytes=kernel.shared_bytes,
            cluster=next(((dims.x, dims.y, dims.z) for dims in clusters), None),
            buffers=list(self.memory.values()),
        )
        return (OK,)
