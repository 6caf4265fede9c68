"""Tuned `auto` beside each backend's own first choice, on A @ B.T in bf16, at tuned sizes and between them."""

import math
import statistics
import time

import torch

import gemm
from gemm.bench import timing

LAYERS = [(4096, 4096), (14336, 4096), (4096, 14336), (256, 7168)]
ROWS = [1, 8, 24, 64, 128, 200, 512, 1000, 2048]
ROTATED_BYTES = 2**27


def compare(a: torch.Tensor, copies: torch.Tensor) -> float:
    """`auto`'s time over the better backend's."""
    out = a.new_empty(len(a), copies.shape[1])
    graphs = {
        name: timing.capture(lambda name=name: [gemm.matmul(a, w.T, out=out, backend=name) for w in copies])  # type: ignore[misc]
        for name in ("auto", "generated", "cublaslt")
    }
    times = timing.race(graphs)
    ratio = max(timing.speedup(times[name], times["auto"]) for name in ("generated", "cublaslt"))
    cells = "  ".join(f"{name} {statistics.median(values) / len(copies):7.1f}" for name, values in times.items())
    print(f"  M = {len(a):4}: {cells} us; auto / better {ratio:.3f}, by {gemm.plan(a, copies[0].T).backend}")
    return ratio


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    ratios = []
    for n, k in LAYERS:
        a = torch.randn(max(ROWS), k, dtype=torch.bfloat16, device="cuda") / math.sqrt(k)
        copies = torch.randn(max(4, math.ceil(ROTATED_BYTES / (2 * n * k))), n, k, dtype=a.dtype, device="cuda")
        start = time.perf_counter()
        with gemm.autotune():
            gemm.matmul(a, copies[0].T)
        print(f"N, K = {n}, {k}: tuned in {time.perf_counter() - start:.1f} s")
        ratios += [compare(a[:m], copies) for m in ROWS]
    print(f"auto / better: geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")
