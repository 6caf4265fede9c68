"""Tuned `auto` beside each backend's own first choice, on A @ B.T in bf16, after one warm-up at the largest M."""

import math
import statistics
import time

import torch

import gemm
from gemm.bench import timing

LAYERS = [(256, 7168), (4096, 4096), (4096, 14336), (14336, 4096)]
ROWS = {"at the top of a bucket": [1, 8, 64, 128, 512, 1024], "inside a bucket": [24, 200, 900]}
BACKENDS = ("generated", "auto", "cublaslt")
ROTATED_BYTES = 2**27
GRAPH_MICROSECONDS = 500  # so that the host keeps ahead, and a graph's start does not count
ROUNDS = 48
BYTES_A_MICROSECOND, FLOPS_A_MICROSECOND, SHORTEST_MICROSECONDS = 4e6, 8e8, 4  # roughly, to size the graphs


def compare(a: torch.Tensor, copies: torch.Tensor) -> float:
    """`auto`'s time over the better backend's."""
    out, weights = a.new_empty(len(a), copies.shape[1]), [copy.T for copy in copies]
    flops = 2 * len(a) * copies[0].numel()
    microseconds = max(copies[0].nbytes / BYTES_A_MICROSECOND, flops / FLOPS_A_MICROSECOND, SHORTEST_MICROSECONDS)
    weights *= math.ceil(GRAPH_MICROSECONDS / microseconds / len(copies))

    def graph_of(backend: str) -> torch.cuda.CUDAGraph:
        return timing.capture(lambda: [gemm.matmul(a, b, out=out, backend=backend) for b in weights])

    times = timing.race({name: graph_of(name) for name in BACKENDS}, ROUNDS)
    ratio = max(timing.speedup(times[name], times["auto"]) for name in ("generated", "cublaslt"))
    cells = "  ".join(f"{name} {statistics.median(values) / len(weights):7.2f}" for name, values in times.items())
    print(f"  M = {len(a):4}: {cells} us; auto / better {ratio:.3f}, by {gemm.plan(a, weights[0]).backend}")
    return ratio


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    ratios: dict[str, list[float]] = {place: [] for place in ROWS}
    for n, k in LAYERS:
        a = torch.randn(max(map(max, ROWS.values())), k, dtype=torch.bfloat16, device="cuda") / math.sqrt(k)
        copies = torch.randn(math.ceil(ROTATED_BYTES / (2 * n * k)), n, k, dtype=a.dtype, device="cuda")
        start = time.perf_counter()
        with gemm.autotune():
            gemm.matmul(a, copies[0].T)
        print(f"N, K = {n}, {k}: tuned in {time.perf_counter() - start:.1f} s")
        for place, rows in ROWS.items():
            ratios[place] += [compare(a[:m], copies) for m in rows]
    for place, found in ratios.items():
        print(f"auto / better, {place}: geometric mean {statistics.geometric_mean(found):.3f}, worst {max(found):.3f}")
