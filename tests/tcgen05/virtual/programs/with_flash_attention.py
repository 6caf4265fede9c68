"""FlashAttention-4, forward and backward, against the plain formula."""

import torch
from flash_attn.cute import flash_attn_func

torch.manual_seed(0)
inputs = [torch.randn(1, 256, 2, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
got, _ = flash_attn_func(*inputs, causal=True)
heads_first = (tensor.float().transpose(1, 2) for tensor in inputs)
want = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2).bfloat16()
torch.testing.assert_close(got, want, atol=2e-2, rtol=2e-2)
gradient = torch.randn_like(got)
torch.testing.assert_close(*(torch.autograd.grad(out, inputs, gradient) for out in (got, want)), atol=5e-2, rtol=5e-2)
