"""A Llama-3-8B-shaped block in bf16 with torch's linear layers and with ours, compiled and replayed from a graph."""

import argparse
import copy
import statistics
import subprocess
import sys

import torch
from torch.nn import functional

import gemm
import gemm.nn
from gemm.bench import timing

HIDDEN, INNER, HEADS, KV_HEADS, HEAD = 4096, 14336, 32, 8, 128
PHASES = {"decode": (8, 1, 1024), "prefill": (1, 2048, 0)}  # sequences, new tokens, cached tokens
TOLERANCE = 2**-6  # of the largest result


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = torch.nn.RMSNorm(HIDDEN), torch.nn.RMSNorm(HIDDEN)
        self.qkv = torch.nn.Linear(HIDDEN, (HEADS + 2 * KV_HEADS) * HEAD, bias=False)
        self.output = torch.nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.gate_and_up = torch.nn.Linear(HIDDEN, 2 * INNER, bias=False)
        self.down = torch.nn.Linear(INNER, HIDDEN, bias=False)

    def forward(self, x: torch.Tensor, angles: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, HEAD)).transpose(1, 2)
        q, k, v = heads.split([HEADS, KV_HEADS, KV_HEADS], 1)
        q, k, prefilling = rotated(q, angles), rotated(k, angles), x.shape[1] > 1
        if not prefilling:
            cache[0, :, :, -1:], cache[1, :, :, -1:] = k, v
            k, v = cache
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=prefilling, enable_gqa=True)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_and_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


def rotated(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    low, high = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


@torch.no_grad()
def compare(phase: str, tuning: str | None) -> None:
    sequences, tokens, cached = PHASES[phase]
    with torch.device("cuda"):
        theirs = Block().bfloat16()
        x, cache = torch.randn(sequences, tokens, HIDDEN), torch.randn(2, sequences, KV_HEADS, cached, HEAD)
        inputs = x.bfloat16(), torch.randn(tokens, HEAD // 2), cache.bfloat16()
    ours = gemm.nn.replace_linears(copy.deepcopy(theirs))
    results = {}

    def graph_of(name: str, block: torch.nn.Module) -> torch.cuda.CUDAGraph:
        return timing.capture(lambda: results.update({name: block(*inputs)}))

    ours, theirs = (torch.compile(block, fullgraph=True, dynamic=False) for block in (ours, theirs))
    graphs = {"torch": graph_of("torch", theirs), "ours": graph_of("ours", ours)}
    with gemm.autotune(tuning):
        graphs["ours, tuned"] = graph_of("ours, tuned", ours)
    inputs[0].normal_()  # so that only a replay can give the right result
    times, expected = timing.race(graphs), results["torch"].float()
    for name, result in results.items():
        error = ((result - expected).abs().max() / expected.abs().max()).item()
        if not error <= TOLERANCE:
            sys.exit(f"{phase}: {name} differs from torch by {error:.3g} of the largest result")
        ratio = timing.speedup(times[name], times["torch"])
        print(f"{phase:8}{name:12}{statistics.median(times[name]):8.1f} us  {ratio:.3f}x  difference {error:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phase", choices=list(PHASES), help="by default, both")
    parser.add_argument("--tuning", help="a tuning file to start from and add to")
    options = parser.parse_args()
    if not options.phase:  # verdicts last for a process, and would leak into the next phase's untuned figure
        for name in PHASES:
            subprocess.run([sys.executable, *sys.argv, "--phase", name], check=True)
    else:
        print(torch.cuda.get_device_name(), "torch", torch.__version__)
        compare(options.phase, options.tuning)
