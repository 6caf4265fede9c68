"""Measures one case: every rival gets random data and its own rotating weights, and must be right to be timed."""

import math
import statistics
from collections.abc import Callable
from typing import Any

import torch

import gemm
from gemm.bench import timing
from gemm.bench.cases import Case
from gemm.bench.report import Ceilings, Measurement

Rival = Callable[[Any, Any, Any, Any], Any]  # (a, weights, bias, out) -> the result, if that is not `out`

_ROTATED_BYTES = 128 * 2**20  # for each rival: more than twice any L2
_CALLS = range(2, 257)
_GRAPH_MICROSECONDS = 400
_VARIANTS = {"pdl": "ours with PDL", "batch_invariant": "ours, batch-invariant"}
_TOLERANCE = 2.0**-6  # of the largest result: a few roundings to bf16


def measure_ceilings() -> Ceilings:
    """The best rates that this GPU shows on a large cuBLAS product and on a large read or copy."""
    square = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    source, target = torch.randn(2, 2**28, device="cuda")
    work = {
        "multiply": lambda: [square @ square.T for _ in range(4)],
        "copy": lambda: target.copy_(source),
        "read": source.sum,
    }
    best = {name: min(times) for name, times in timing.race({n: timing.capture(w) for n, w in work.items()}, 8).items()}
    bandwidth = max(2 * source.nbytes / best["copy"], source.nbytes / best["read"])
    return Ceilings(torch.cuda.get_device_name(), 4 * 2 * 4096**3 / best["multiply"] / 1e6, bandwidth / 1e6)


def measure(case: Case, ceilings: Ceilings, dtype: str, rounds: int, triton: bool, **options: bool) -> Measurement:
    """Each of `matmul`'s `options` that is true adds a rival: our kernels with that option."""

    def random(*shape: int, transposed: bool = False) -> Any:
        if transposed:
            return random(*shape[:-2], shape[-1], shape[-2]).mT
        return torch.randn(*shape, device="cuda", dtype=getattr(torch, dtype))

    a, out = random(case.m, case.k, transposed=case.layout[0] == "t") / math.sqrt(case.k), random(case.m, case.n)
    bias = random(case.n) if case.fused else None
    calls = calls_in_a_graph(case, ceilings)
    alive = []  # a graph holds addresses, not tensors

    def graph_of(name: str, rival: Rival) -> Any:
        alive.append(weights := random(calls, case.n, case.k, transposed=case.layout[1] == "n"))
        result = rival(a, weights[0], bias, out.fill_(math.nan))
        _check(name, case, out if result is None else result, a, weights[0], bias)
        return timing.capture(lambda: [rival(a, one, bias, out) is None for one in weights])

    rivals = {"ours": _ours(), "cuBLAS": _cublas}
    rivals |= {_VARIANTS[name]: _ours(**{name: True}) for name, wanted in options.items() if wanted}
    graphs = {name: graph_of(name, rival) for name, rival in rivals.items()}
    if triton and case.layout == "nt":
        from gemm.bench.triton_rival import candidates

        tuned = {index: graph_of("Triton", rival) for index, rival in enumerate(candidates(case))}
        trial = timing.race(tuned, 4)
        graphs |= {"Triton": tuned[min(trial, key=lambda index: statistics.median(trial[index]))]} if tuned else {}
    times = timing.race(graphs, rounds)
    return Measurement(
        case,
        microseconds={name: statistics.median(values) / calls for name, values in times.items()},
        against_cublas={name: timing.speedup(values, times["cuBLAS"]) for name, values in times.items()},
    )


def calls_in_a_graph(case: Case, ceilings: Ceilings) -> int:
    """Enough to hide the graph's start, and for each call's own weights to push the others' out of L2."""
    calls = max(math.ceil(_ROTATED_BYTES / case.weight_bytes), int(_GRAPH_MICROSECONDS / ceilings.floor(case)))
    return min(max(calls, _CALLS.start), _CALLS.stop - 1)


def _ours(**options: Any) -> Rival:
    def run(a: Any, weights: Any, bias: Any, out: Any) -> Any:
        activation: Any = None if bias is None else "silu"
        return gemm.matmul(a, weights.T, bias=bias, activation=activation, out=out, backend="generated", **options)

    return run


def _cublas(a: Any, weights: Any, bias: Any, out: Any) -> Any:
    if bias is None:
        return torch.mm(a, weights.T, out=out)
    return torch.nn.functional.silu(torch.addmm(bias, a, weights.T))


def _check(name: str, case: Case, result: Any, a: Any, weights: Any, bias: Any) -> None:
    exact = a.double() @ weights.double().T
    if bias is not None:
        exact = torch.nn.functional.silu(exact + bias)
    check_result(name, case, result, exact)


def check_result(name: str, case: Case, result: Any, exact: Any) -> None:
    error = ((result - exact).abs().max() / exact.abs().max()).item()
    if not error <= _TOLERANCE:
        raise gemm.GemmError(f"{name} is wrong on {case} by {error:.3g} of the largest result, so it was not timed")
