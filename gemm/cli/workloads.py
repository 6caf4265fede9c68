"""How `build`, `tune` and `fit` are told which products matter."""

import enum
import itertools
from dataclasses import replace
from typing import Annotated, Any

import typer

from descriptors import element_type
from descriptors.smem import Major
from gemm.bench.cases import Case
from gemm.bench.expert_suites import ExpertCase
from gemm.cli.common import ResultType
from gemm.dispatch.heuristics import Request
from gemm.kernels.configs import Fusion
from gemm.problem import Problem
from gemm.problem.arrays import A_SCALES, B_SCALES, BIAS, GATE, OUT, RESIDUAL, A, B
from gemm.problem.checks import ACTIVATIONS, RESULT_TYPES
from gemm.problem.formats import FP8_FORMATS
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


def request_of(case: Case) -> Request:
    """What the benchmark asks of the heuristic for this case, in bf16."""
    (request,) = requests_for([(case.m, case.n, case.k)], ["bf16"], None, [Layout(case.layout)])
    if not isinstance(case, ExpertCase):
        return request
    changes: dict[str, Any] = {
        "fp8 blocks": {"dtype": "fp8_1x128", "b_dtype": "fp8_128x128"},
        "fp8 rows": {"dtype": "fp8_row"},
        "grouped": {"grouping": "m", "groups": case.groups},
        "gated": {"fusion": Fusion(activation="silu", gated=True)},
    }
    return replace(request, **changes[case.kind])


def dense_problem(request: Request, device: int = 0) -> Problem:
    """Such a problem, on dense arrays that have no memory behind them."""

    def dense(slot: int, dtype: str, *shape: int) -> DeviceArray:
        kind = element_type(dtype).numpy
        return replace(placeholder(DeviceArray(0, shape, dense_strides(shape, kind), kind), slot), device=device)

    def scales(slot: int, name: str, rows: int) -> DeviceArray:
        *_, down, along = FP8_FORMATS[name].blocks((rows, k))
        return (
            dense(slot, "f32", 1, along, down).mT if FP8_FORMATS[name].in_strips else dense(slot, "f32", 1, down, along)
        )

    m, n, k, dtype, fusion = request.m, request.n, request.k, request.dtype, request.fusion
    if request.fp8:  # only `fit` asks for these, and with no epilogue
        formats = dtype, request.b_dtype or dtype
        arrays = dense(A, "u8", 1, m, k), dense(B, "u8", 1, n, k), dense(OUT, fusion.dtype, 1, m, n)
        a_scales, b_scales = scales(A_SCALES, formats[0], m), scales(B_SCALES, formats[1], n)
        return Problem(*arrays, formats=formats, a_scales=a_scales, b_scales=b_scales)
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
