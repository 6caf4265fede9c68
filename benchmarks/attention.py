"""Races the Hopper attention example against torch's own back ends: causal, bf16, head size 128, 16,384 tokens.

python benchmarks/attention.py
"""

import runpy
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from gemm.bench import timing
from tcgen05.runtime import Gpu

TOKENS, HEADS, DEPTH = 16384, 16, 128
BACK_ENDS = {"torch's cuDNN": SDPBackend.CUDNN_ATTENTION, "torch's FlashAttention-2": SDPBackend.FLASH_ATTENTION}


def torchs(back_end: SDPBackend, *inputs: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(back_end):
        return scaled_dot_product_attention(*(x[None] for x in inputs), is_causal=True)[0]


def compare(launchers: dict[str, Callable[..., Any]], length: int) -> None:
    gpu, heads = Gpu.get(), TOKENS // length * HEADS
    q, k, v, out = (torch.randn(heads, length, DEPTH, device="cuda", dtype=torch.bfloat16) for _ in range(4))
    lengths = torch.full((heads,), length, device="cuda", dtype=torch.int32)
    expected = torchs(SDPBackend.FLASH_ATTENTION, q, k, v)
    graphs = {name: timing.capture(partial(torchs, back_end, q, k, v)) for name, back_end in BACK_ENDS.items()}
    for name, launcher in launchers.items():
        launch = launcher(gpu, q, k, v, out.fill_(torch.nan), lengths)
        graphs[name] = timing.capture(lambda launch=launch: gpu.run(launch, stream=torch.cuda.current_stream()))
        torch.testing.assert_close(out, expected, atol=2e-2, rtol=2e-2)
    operations = 2 * heads * length**2 * DEPTH  # two products, each of half the square
    rates = {name: operations / statistics.median(times) / 1e6 for name, times in timing.race(graphs).items()}
    print(f"Length {length}, TFLOP/s:", ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items()), flush=True)


if __name__ == "__main__":
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "18_hopper_attention.py"))
    print(Gpu.get().name)
    for length in (1024, 4096, 16384):
        compare({"the example": example["launch"]}, length)
