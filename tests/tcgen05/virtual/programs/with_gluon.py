"""Gluon, copying tiles by TMA. With `race`, the tiles of two programs overlap."""

import sys

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor


@gluon.jit
def copy_kernel(source, target, ROW_STEP: gl.constexpr):
    tile = gl.allocate_shared_memory(source.dtype, source.block_type.shape, source.layout)
    loaded = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(loaded, count=1)
    mbarrier.expect(loaded, source.block_type.nbytes)
    tma.async_load(source, [gl.program_id(0) * 32, 0], loaded, tile)
    mbarrier.wait(loaded, 0)
    tma.async_store(target, [gl.program_id(0) * ROW_STEP, 0], tile)  # the race
    tma.store_wait(0)


source = torch.randn(64, 64, device="cuda", dtype=torch.float16)
target = torch.empty_like(source)
layout = gl.NVMMASharedLayout.get_default_for([32, 64], gl.float16)
maps = [TensorDescriptor.from_tensor(tensor, [32, 64], layout) for tensor in (source, target)]
copy_kernel[(2,)](*maps, ROW_STEP=16 if "race" in sys.argv else 32)
assert torch.equal(target, source)
while "forever" in sys.argv:
    print("started", flush=True)
    copy_kernel[(2,)](*maps, ROW_STEP=32)
print("right on", torch.cuda.get_device_name())
