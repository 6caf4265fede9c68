"""`tcgen05-gemm tune`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from gemm.api import plan
from gemm.cli.common import InputType, dtype_of, parse_shape
from gemm.cli.workloads import Epilogues, Layouts, dense_problem, requests_for
from gemm.dispatch.heuristics import Request
from gemm.dispatch.tuning import tuner
from gemm.problem.checks import INPUT_TYPES
from tcgen05.runtime import Gpu


def tune(
    shape: Annotated[list[str], typer.Option(metavar="M,N,K", help="Tune this and every smaller M; repeatable.")],
    out: Annotated[Path, typer.Option(help="The tuning file. What it holds is kept, and not tuned again.")],
    dtype: Annotated[InputType, typer.Option(help="The type of the operands.")] = InputType.BF16,
    epilogue: Epilogues = None,
    layout: Layouts = None,
) -> None:
    """Time our kernels and cuBLASLt's on this GPU, and save the winners. Point TCGEN05_TUNING at the file."""
    requests = requests_for([*map(parse_shape, shape)], [INPUT_TYPES[dtype_of(dtype)]], epilogue, layout)
    gpu, console = Gpu.get(), Console()
    for request in requests:
        with tuner.autotune(out), console.status(f"Tuning {request.m} x {request.n} x {request.k}"):
            known = tuner.verdicts()
            _plan(request, gpu.index)
        found = {key: verdict for key, verdict in tuner.verdicts().items() if key not in known}
        if found:
            table = Table("M", "Fastest", "us", title=next(iter(found))[1])
            for verdict in found.values():
                table.add_row(str(verdict.m), verdict.winner, f"{verdict.microseconds[verdict.winner]:.1f}")
            console.print(table)
    typer.echo(f"{out} holds the verdicts for {gpu.name}")


def _plan(request: Request, device: int) -> None:
    """Planning reads no array, so these need no memory."""
    problem = dense_problem(request, device)
    fused: dict[str, Any] = {name: getattr(problem, name) for name in ("bias", "alpha", "activation", "residual")}
    gate = None if problem.gate is None else problem.gate.mT
    plan(problem.a, problem.b.mT, gate=gate, out_dtype=problem.out.dtype, **fused)
