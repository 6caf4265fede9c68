"""Measures an FP8, grouped or gated case against torch's own way to do it, on the same random data."""

import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import gemm
from gemm.bench import timing
from gemm.bench.expert_suites import ExpertCase
from gemm.bench.measure import calls_in_a_graph, check_result
from gemm.bench.report import Ceilings, Measurement

_OURS: dict[str, Any] = {"backend": "generated"}


class Contest(NamedTuple):
    """Each rival is a function of the weights, which gives the result."""

    new_weights: Callable[[], Any]
    rivals: dict[str, Callable[[Any], Any]]
    exact: Callable[[Any], Any]


def measure_experts(case: ExpertCase, ceilings: Ceilings, dtype: str, rounds: int) -> Measurement:
    contest, calls = contest_for(case, getattr(torch, dtype)), calls_in_a_graph(case, ceilings)
    weights, graphs = [contest.new_weights() for _ in range(calls)], {}
    exact = contest.exact(weights[0])
    for name, rival in contest.rivals.items():
        check_result(name, case, rival(weights[0]), exact)
        graphs[name] = timing.capture(lambda rival=rival: [rival(one) is None for one in weights])  # type: ignore[misc]
    times = timing.race(graphs, rounds)
    return Measurement(
        case,
        microseconds={name: statistics.median(values) / calls for name, values in times.items()},
        against_cublas={name: timing.speedup(values, times[case.RIVAL]) for name, values in times.items()},
    )


def contest_for(case: ExpertCase, dtype: Any) -> Contest:
    def random(*shape: int) -> Any:
        return torch.randn(*shape, device="cuda", dtype=dtype)

    make = {"grouped": _grouped, "gated": _gated}.get(case.kind, _fp8)
    return make(case, random(case.m, case.k) / math.sqrt(case.k), random)


def _fp8(case: ExpertCase, x: Any, random: Callable[..., Any]) -> Contest:
    """Both rivals read the same arrays, as `quantize` gives them."""
    formats = ("fp8_1x128", "fp8_128x128") if case.kind == "fp8 blocks" else ("fp8_row", "fp8_row")
    a = gemm.quantize(x, formats[0])

    def values(tensor: gemm.ScaledTensor) -> Any:
        scales = tensor.scales.repeat_interleave(128 if tensor.format == "fp8_128x128" else 1, 0)[: tensor.shape[0]]
        return tensor.data.float() * scales.repeat_interleave(case.k // scales.shape[1], 1)

    rivals = {
        "ours": lambda b: gemm.scaled_matmul(a, b, out_dtype=x.dtype, **_OURS),
        "torch": lambda b: torch._scaled_mm(a.data, b.data.T, a.scales, b.scales.T, out_dtype=x.dtype),
    }
    return Contest(lambda: gemm.quantize(random(case.n, case.k), formats[1]), rivals, lambda b: values(a) @ values(b).T)


def _grouped(case: ExpertCase, a: Any, random: Callable[..., Any]) -> Contest:
    chosen = torch.randint(case.groups, (case.m,), generator=torch.Generator().manual_seed(case.m))
    sizes = torch.bincount(chosen, minlength=case.groups)
    offsets = sizes.cumsum(0, dtype=torch.int32).cuda()

    def exact(b: Any) -> Any:
        return torch.cat([rows.float() @ one.float() for rows, one in zip(a.split(sizes.tolist()), b, strict=True)])

    rivals = {
        "ours": lambda b: gemm.grouped_matmul(a, b, offsets, **_OURS),
        "torch": lambda b: torch._grouped_mm(a, b, offsets),
    }
    return Contest(lambda: random(case.groups, case.n, case.k).mT, rivals, exact)


def _gated(case: ExpertCase, a: Any, random: Callable[..., Any]) -> Contest:
    """torch has one product with the joined weights, and then a kernel that it compiles for this shape."""
    n = case.n

    def gate(both: Any) -> Any:
        return torch.nn.functional.silu(both[:, :n]) * both[:, n:]

    torch.compiler.reset()
    compiled = torch.compile(gate, dynamic=False)
    rivals = {
        "ours": lambda w: gemm.matmul(a, w[n:].T, gate=w[:n].T, activation="silu", **_OURS),
        "torch": lambda w: compiled(a @ w.T),
    }
    return Contest(lambda: random(2 * n, case.k), rivals, lambda w: gate(a.float() @ w.float().T))
