"""`tcgen05-gemm bench`"""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from gemm.bench.cases import Case
from gemm.bench.expert_suites import EXPERT_DRAWS, ExpertCase
from gemm.bench.report import Results
from gemm.bench.suites import DRAWS, SUITES, draw
from gemm.cli.common import InputType, check_outputs, dtype_of, parse_shape, require_package, with_progress
from tcgen05.cli.common import UsageError
from tcgen05.runtime import Gpu

_SUITES_HELP = (
    f"By default, those that are drawn at random: {', '.join(DRAWS)}. Drawn too, and raced against torch: "
    f"{', '.join(EXPERT_DRAWS)}. The fixed ones: {', '.join(SUITES)}."
)


def bench(
    suite: Annotated[list[str] | None, typer.Option(help=_SUITES_HELP)] = None,
    seed: Annotated[int, typer.Option(help="Picks the shapes of the drawn suites.")] = 1,
    count: Annotated[int, typer.Option(min=1, max=10_000, help="How many shapes each drawn suite has.")] = 30,
    shape: Annotated[list[str] | None, typer.Option(metavar="M,N,K", help="A shape of your own; repeatable.")] = None,
    fused: Annotated[bool, typer.Option("--fused", help="Add a bias and SiLU to your own shapes.")] = False,
    dtype: Annotated[InputType, typer.Option(help="The type of the operands.")] = InputType.BF16,
    rounds: Annotated[int, typer.Option(min=4, help="The first quarter only warms the GPU up.")] = 80,
    triton: Annotated[bool, typer.Option(help="Also tune and time a Triton matmul.")] = True,
    pdl: Annotated[bool, typer.Option("--pdl", help="Also time ours with programmatic dependent launch.")] = False,
    batch_invariant: Annotated[bool, typer.Option("--batch-invariant", help="Also time that option.")] = False,
    json: Annotated[Path | None, typer.Option(help="Write the results to this file.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw them in this PNG, SVG or PDF file.")] = None,
) -> None:
    """Time our kernels beside cuBLAS and Triton on this GPU, with random data."""
    chosen = {name: _suite(name, seed, count) for name in suite or ([] if shape else DRAWS)}
    if shape:
        chosen["custom"] = [Case(*parse_shape(text), fused) for text in shape]
    check_outputs([json, plot])
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--plot is {plot}, but its suffix must name the format: use .png, .svg or .pdf")
    Gpu.get()
    for package, needed in (("torch", True), ("triton", triton), ("matplotlib", plot)):
        if needed:
            require_package(package, "this benchmark")
    from gemm.bench.measure import measure, measure_ceilings
    from gemm.bench.measure_experts import measure_experts

    console = Console()
    ceilings = measure_ceilings()
    console.print(f"Measured ceilings: {ceilings.teraflops:.0f} TFLOP/s, {ceilings.terabytes_per_second:.2f} TB/s")
    results = Results(ceilings, dtype_of(dtype).name, {})
    options = {"pdl": pdl, "batch_invariant": batch_invariant}
    for name, cases in chosen.items():
        results.suites[name] = [
            measure_experts(case, ceilings, results.dtype, rounds)
            if isinstance(case, ExpertCase)
            else measure(case, ceilings, results.dtype, rounds, triton, **options)
            for case in with_progress(cases, name)
        ]
        console.print(results.table(name))
        if json:
            results.write_json(json)
    if plot:
        results.write_plot(plot)


def _suite(name: str, seed: int, count: int) -> list[Case]:
    if name in DRAWS | EXPERT_DRAWS:
        return draw(name, seed, count)
    if name not in SUITES:
        raise UsageError(f"there is no suite {name!r}: choose from {', '.join([*DRAWS, *EXPERT_DRAWS, *SUITES])}")
    return SUITES[name]
