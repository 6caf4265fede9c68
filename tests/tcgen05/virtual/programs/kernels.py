"""Small kernels in PTX, launched through cuda-python's driver module. It starts quickly, so many tests use it."""

import ctypes

import numpy as np
from cuda.bindings import driver


def kernel(name, body):
    """In `body`, %own is the address of this thread's word of the array, %first that of word 0, and %id its index."""
    return f"""
.visible .entry {name}(.param .u64 array) {{
    .reg .b32 %id, %value;
    .reg .b64 %first, %own;
    ld.param.u64 %first, [array];
    mov.u32 %id, %tid.x;
    mad.wide.u32 %own, %id, 4, %first;
    {body}
    ret;
}}"""


PTX = ".version 8.0\n.target sm_90\n.address_size 64\n.global .u32 launches;\n" + "".join(
    [
        kernel("number", "st.global.u32 [%own], %id;"),
        kernel("increment", "ld.global.u32 %value, [%own]; add.u32 %value, %value, 1; st.global.u32 [%own], %value;"),
        kernel("count", "red.global.add.u32 [launches], 1;"),
        kernel("collide", "st.global.u32 [%first], %id;"),
        kernel("wait_and_number", "griddepcontrol.wait; st.global.u32 [%own], %id;"),
        kernel("hang", "AGAIN: ld.volatile.global.u32 %value, [%first]; bra AGAIN;"),
    ]
)


class Failure(Exception):
    """Its text is the status's name."""


def call(name, *arguments):
    status, *results = getattr(driver, name)(*arguments)
    if status:
        raise Failure(status.name)
    return results[0] if len(results) == 1 else results


class Kernels:
    def __init__(self):
        call("cuInit", 0)
        call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", 0))
        self.module = call("cuModuleLoadData", PTX.encode())

    def function(self, name):
        return call("cuModuleGetFunction", self.module, name.encode())

    def launch(self, name, address, threads=64, stream=0, dependent=False):
        config, attribute = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
        config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = dependent
        config.blockDimX, config.hStream, config.attrs, config.numAttrs = threads, stream, [attribute], 1
        call("cuLaunchKernelEx", config, self.function(name), ((int(address),), (ctypes.c_void_p,)), 0)


def allocate(words=64):
    return int(call("cuMemAlloc", 4 * words))


def read(address, words=64):
    values = np.zeros(words, np.uint32)
    call("cuMemcpyDtoH", values, address, values.nbytes)
    return values.tolist()
