"""Bit 85 of a tensor map, which drivers up to CUDA 13.1 set for tensors that are too small for it."""

import ctypes

import numpy as np
import pytest

from descriptors import TensorMap
from tcgen05.runtime import DeviceArray, Gpu, Kernel, Launch

PTX = ".version 8.0\n.target sm_90a\n.address_size 64\n.visible .entry idle(.param .align 64 .b8 x[128])\n{\nret;\n}\n"


@pytest.mark.parametrize("moves_in_place", [True, False])
@pytest.mark.parametrize(
    ("shape", "row_bytes", "version", "kept"),
    [
        ((64, 16), 128, 13010, False),  # a column slice
        ((4096, 64), 0, 13000, False),  # broadcast: many elements in few bytes
        ((1024, 56), 128, 13010, False),  # 16 bytes short of 128 KiB
        ((1024, 64), 128, 13010, True),
        ((64, 16), 128, 13020, True),
    ],
)
def test_it_is_cleared_as_cutlass_does(virtual_gpu, shape, row_bytes, version, kept, moves_in_place):
    encode, launched, ok = virtual_gpu.cuTensorMapEncodeTiled, [], virtual_gpu.cuCtxSynchronize()

    def write_address(encoded, address):
        words = (ctypes.c_uint64 * 16).from_address(encoded.getPtr())
        words[0], words[1], words[15] = address, words[1] | 1 << 21, 0 if moves_in_place else address
        return ok

    def faulty_encode(*arguments):
        status, encoded = encode(*arguments)
        write_address(encoded, arguments[2])
        return status, encoded

    def launch(config, kernel, table, extra):
        launched.append(int.from_bytes(ctypes.string_at(ctypes.c_void_p.from_address(table).value, 128), "little"))
        return ok

    virtual_gpu.cuTensorMapEncodeTiled, virtual_gpu.cuTensorMapReplaceAddress = faulty_encode, write_address
    virtual_gpu.cuLaunchKernelEx, virtual_gpu.cuDriverGetVersion = launch, lambda: (*ok, version)
    array = DeviceArray(0x10000, shape, (row_bytes, 2), np.dtype(np.float16))
    work = Launch(Kernel.from_ptx(PTX, block=32), [TensorMap.for_array(array, (8, 8))])
    Gpu.get().run(work)
    Gpu.get().prepare(work, [array])(0, (0x70000,))
    assert [(bits % 2**64, bool(bits >> 85 & 1)) for bits in launched] == [(0x10000, kept), (0x70000, kept)]
    assert launched[1] >> 960 == (0 if moves_in_place else 0x70000)
