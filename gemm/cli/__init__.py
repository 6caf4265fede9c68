"""The `tcgen05-gemm` command."""

import typer

from gemm.cli.bench import bench
from gemm.cli.build import build
from gemm.cli.common import explained
from gemm.cli.fit import fit
from gemm.cli.run import run
from gemm.cli.tune import tune
from gemm.cli.verify import verify

app = typer.Typer(help="Run, check, time, tune and ship the GEMM kernels.", no_args_is_help=True, add_completion=False)
for command in (run, bench, tune, fit, build, verify):
    app.command()(explained(command))
