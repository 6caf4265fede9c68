"""Host time of one call, beside torch.mm's. The product is tiny, so the GPU keeps up and the host never waits."""

import statistics
import time
from collections.abc import Callable

import torch

import gemm

ROUNDS, CALLS = 40, 200


def microseconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def compare(m: int, n: int, k: int) -> None:
    a, weights, out = (torch.randn(s, dtype=torch.bfloat16, device="cuda") for s in ((m, k), (n, k), (m, n)))
    b, plan, plan_into = weights.T, gemm.plan(a, weights.T), gemm.plan(a, weights.T, out=out)
    others = [(a.clone(), weights.clone().T) for _ in range(2)]

    def swapped() -> tuple[torch.Tensor, torch.Tensor]:
        others.reverse()
        return others[0]

    moving: dict[str, Callable[[], object]] = {
        "torch.mm": lambda: torch.mm(*swapped()),
        "matmul": lambda: gemm.matmul(*swapped()),
        "plan": lambda: plan(*swapped()),
    }
    if gemm.supports(a, b, backend="cublaslt"):
        moving["cublaslt"] = lambda: gemm.matmul(*swapped(), backend="cublaslt")
    fixed = {
        "torch.mm": lambda: torch.mm(a, b, out=out),
        "matmul": lambda: gemm.matmul(a, b, out=out),
        "plan": lambda: plan_into(a, b, out=out),
    }
    groups = {"new result, addresses change every call": moving, "into out, same addresses": fixed}
    for title, calls in groups.items():
        rounds = [{name: microseconds(call) for name, call in calls.items()} for _ in range(ROUNDS)]
        cells = [
            f"{name} {statistics.median(r[name] for r in rounds):.1f} us "
            f"({statistics.median(r[name] / r['torch.mm'] for r in rounds):.2f}x)"
            for name in calls
        ]
        print(f"{m} x {n} x {k}, {title}: {', '.join(cells)}")


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    compare(8, 512, 512)
    compare(512, 512, 512)
