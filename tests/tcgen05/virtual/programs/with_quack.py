"""quack's RMSNorm, forward and backward, and its GEMM, against torch."""

import quack
import torch
from quack.gemm_interface import gemm

torch.manual_seed(0)
close = {"atol": 5e-2, "rtol": 2e-2}
inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in ((16, 4096), (4096,))]
got, want = quack.rmsnorm(*inputs, eps=1e-6), torch.nn.functional.rms_norm(inputs[0], (4096,), inputs[1], 1e-6)
torch.testing.assert_close(got, want, **close)
gradient = torch.randn_like(got)
torch.testing.assert_close(*(torch.autograd.grad(out, inputs, gradient) for out in (got, want)), **close)

a, b = torch.randn(2, 256, 256, device="cuda", dtype=torch.bfloat16)
torch.testing.assert_close(gemm(a, b, tuned=False), a @ b, **close)
