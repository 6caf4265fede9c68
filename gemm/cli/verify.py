"""`tcgen05-gemm verify`"""

from pathlib import Path
from typing import Annotated

import typer

from gemm.cli.common import check_outputs
from gemm.verify import report as reporting
from gemm.verify.assumptions import assumption_checks
from gemm.verify.calls import call_checks
from gemm.verify.checks import Outcome, Verdict, outcomes_of
from gemm.verify.kernels import kernel_checks
from gemm.verify.timings import timing_checks
from tcgen05.cli.common import FOUND_FAULT
from tcgen05.cli.doctor import machine
from tcgen05.runtime import Gpu
from tcgen05.virtual import settings


def verify(
    report: Annotated[Path, typer.Option(help="Write the report to this Markdown file.")] = Path("tcgen05-report.md"),
    quick: Annotated[bool, typer.Option("--quick", help="Take one tile of each kernel, and three timings.")] = False,
    timeout: Annotated[float, typer.Option(min=1, help="The seconds after which a check counts as hung.")] = 120,
) -> None:
    """Check every kernel and the simulator's assumptions on this GPU, time the kernels, and write one report.

    The exit status is 1 if a check failed.
    """
    check_outputs([report])
    gpu, facts = Gpu.get(), machine()
    name = f"a virtual {gpu.name}" if settings.is_active() else gpu.name
    checks = [
        *kernel_checks(gpu.arch, quick),
        *call_checks(quick),
        *timing_checks(quick),
        *assumption_checks(gpu.arch),  # last, since these break the rules on purpose
    ]
    typer.echo(f"Running {len(checks)} checks on {name} ({gpu.arch})")
    outcomes: list[Outcome] = []
    for outcome in outcomes_of(checks, timeout):
        outcomes.append(outcome)
        typer.echo(reporting.line(outcome))
        report.write_text(reporting.page(name, facts, outcomes, len(checks)), encoding="utf-8")
    typer.echo(f"{reporting.summary(outcomes, len(checks))}. The report is in {report}")
    if any(outcome.verdict == Verdict.FAILED for outcome in outcomes):
        raise typer.Exit(FOUND_FAULT)
    if not settings.is_active():
        typer.echo("To fit the choice of kernels to this GPU, run `tcgen05-gemm fit --out costs.json`")
