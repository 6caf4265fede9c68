"""How `build`, `tune` and `fit` are told which products matter."""

import enum
import itertools
from dataclasses import replace
from typing import Annotated, Any

import typer

from descriptors import element_type
from descriptors.smem import Major
from gemm.cli.common import ResultType
from gemm.dispatch.heuristics import Request
from gemm.kernels.configs import Fusion
from gemm.problem import Problem
from gemm.problem.arrays import BIAS, GATE, OUT, RESIDUAL, A, B
from gemm.problem.checks import ACTIVATIONS, RESULT_TYPES
from gemm.problem.views import placeholder
from tcgen05.cli.common import UsageError, ptx_type
from tcgen05.runtime import DeviceArray
from tcgen05.runtime.arrays import dense_strides


class Layout(enum.StrEnum):
    """As in BLAS, for row-major arrays: nt is A @ B.T."""

    NT = "nt"
    NN = "nn"
    TN = "tn"
    TT = "tt"


Epilogues = Annotated[
    list[str] | None,
    typer.Option(
        help="plain, or any of alpha, bias, gate, residual, an activation and a result type, as in bias+gelu+fp32."
    ),
]
Layouts = Annotated[list[Layout] | None, typer.Option(help="Which operands are transposed. By default nt: A @ B.T.")]


def requests_for(
    shapes: list[tuple[int, int, int]], types: list[str], epilogues: list[str] | None, layouts: list[Layout] | None
) -> list[Request]:
    """Every combination."""
    requests = []
    for (m, n, k), dtype, epilogue, layout in itertools.product(
        shapes, types, epilogues or ["plain"], layouts or [Layout.NT]
    ):
        a_major: Major = "k" if layout[0] == "n" else "mn"
        b_major: Major = "k" if layout[1] == "t" else "mn"
        fusion = _parse_epilogue(epilogue, dtype)
        aligned_rows = n * (4 if fusion.dtype == "f32" else 2) % 16 == 0
        requests.append(Request(m, n, k, dtype, a_major, b_major, fusion, aligned_rows))
    return requests


def dense_problem(request: Request, device: int = 0) -> Problem:
    """Such a problem, on dense arrays that have no memory behind them."""

    def dense(slot: int, dtype: str, *shape: int) -> DeviceArray:
        kind = element_type(dtype).numpy
        return replace(placeholder(DeviceArray(0, shape, dense_strides(shape, kind), kind), slot), device=device)

    m, n, k, dtype, fusion = request.m, request.n, request.k, request.dtype, request.fusion
    a = dense(A, dtype, m, k) if request.a_major == "k" else dense(A, dtype, k, m).mT
    b = dense(B, dtype, n, k) if request.b_major == "k" else dense(B, dtype, k, n).mT
    bias = dense(BIAS, fusion.bias, n) if fusion.bias else None
    activation: Any = fusion.activation
    problem = Problem(a, b, dense(OUT, fusion.dtype, m, n), bias, 0.5 if fusion.scaled else 1.0, activation)
    residual = dense(RESIDUAL, fusion.residual, m, n) if fusion.residual else None
    return replace(problem, gate=placeholder(b, GATE) if fusion.gated else None, residual=residual)


def _parse_epilogue(text: str, dtype: str) -> Fusion:
    fusion = Fusion(dtype)
    for word in text.split("+"):
        if word == "alpha":
            fusion = replace(fusion, scaled=True)
        elif word == "bias":
            fusion = replace(fusion, bias=dtype)
        elif word == "gate":
            fusion = replace(fusion, gated=True)
        elif word == "residual":
            fusion = replace(fusion, residual=dtype)
        elif word in ACTIVATIONS and fusion.activation is None:
            fusion = replace(fusion, activation=word)
        elif ptx_type(word) in RESULT_TYPES.values():
            fusion = replace(fusion, dtype=ptx_type(word))
        elif word != "plain":
            raise UsageError(
                f"the epilogue {text!r} has {word!r}, but it joins alpha, bias, gate, residual, one of "
                f"{', '.join(ACTIVATIONS)} and one of {', '.join(ResultType)}: write it as in bias+silu"
            )
    return fusion
