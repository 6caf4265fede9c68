"""The CuTe DSL's own host code, reversing each row through shared memory. With `race`, the barrier is left out."""

import sys

import cutlass
import torch
from cutlass import cute
from cutlass.cute.runtime import from_dlpack

RACE, TVM_FFI = "race" in sys.argv, "tvm-ffi" in sys.argv
WIDTH = 128


@cute.kernel
def reverse_kernel(source: cute.Tensor, target: cute.Tensor):
    column, row = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
    staged = cutlass.memory.SmemAllocator().allocate_tensor(cutlass.Float32, cute.make_layout(WIDTH))
    staged[column] = source[row, column]
    if cutlass.const_expr(not RACE):
        cute.arch.sync_threads()
    target[row, column] = staged[WIDTH - 1 - column]  # the race


@cute.jit
def reverse(source: cute.Tensor, target: cute.Tensor):
    reverse_kernel(source, target).launch(grid=(source.shape[0], 1, 1), block=(WIDTH, 1, 1))


source = torch.randn(3, WIDTH, device="cuda")
target = torch.empty_like(source)
tensors = [from_dlpack(tensor, enable_tvm_ffi=TVM_FFI) for tensor in (source, target)]
compiled = cute.compile(reverse, *tensors, options="--enable-tvm-ffi" * TVM_FFI)
arguments = (source, target) if TVM_FFI else tensors
compiled(*arguments)
assert torch.equal(target, source.flip(1))
while "forever" in sys.argv:
    print("started", flush=True)
    compiled(*arguments)
print("right on", torch.cuda.get_device_name())
