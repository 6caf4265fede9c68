"""An autotuned Triton matmul inside an autograd Function. With `race`, two programs write the same tile."""

import sys

import torch
import triton
import triton.language as tl

RACE = "race" in sys.argv


@triton.autotune([triton.Config({"BLOCK_K": size}) for size in (32, 64)], key=["K"])
@triton.jit
def matmul_kernel(a, b, c, K, a_row, a_col, b_row, b_col, M: tl.constexpr, BLOCK_K: tl.constexpr):
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows[:, None] * a_row + inner[None, :] * a_col)
        right = tl.load(b + inner[:, None] * b_row + columns[None, :] * b_col)
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] % M * 64 + columns[None, :], total.to(tl.float16))  # the race


def matmul(a, b):
    c = torch.empty(len(a), 64, dtype=a.dtype, device=a.device)
    matmul_kernel[(len(a) // 64,)](a, b, c, len(b), *a.stride(), *b.stride(), M=64 if RACE else len(a))
    return c


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return matmul(a, b)

    @staticmethod
    def backward(ctx, gradient):
        a, b = ctx.saved_tensors
        return matmul(gradient, b.T), matmul(a.T, gradient)


a, b = (torch.randint(-2, 3, (rows, 64), device="cuda").half().requires_grad_() for rows in (128, 64))
gradient = torch.randint_like(a, -2, 3)
got, want = Product.apply(a, b), a @ b
torch.testing.assert_close(got, want)
torch.testing.assert_close(*(torch.autograd.grad(c, (a, b), gradient) for c in (got, want)))
while "forever" in sys.argv:
    print("started", flush=True)
    matmul(a, b)
print("right on", torch.cuda.get_device_name())
