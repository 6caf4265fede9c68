"""The `tcgen05-gemm` command."""

import typer

from gemm.cli.bench import bench
from gemm.cli.build import build
from gemm.cli.fit import fit
from gemm.cli.run import run
from gemm.cli.tune import tune
from gemm.cli.verify import verify
from gemm.errors import REFUSALS
from gemm.kernels.configs import ConfigError
from tcgen05.cli.common import explained, ptx_type
from tcgen05.sim import SimulationError

app = typer.Typer(help="Run, check, time, tune and ship the GEMM kernels.", no_args_is_help=True, add_completion=False)
for command in (run, bench, tune, fit, build, verify):
    wrapped = explained(command, refusals=(*REFUSALS, ConfigError), faults=(SimulationError,))
    app.command(context_settings={"token_normalize_func": ptx_type})(wrapped)  # so --dtype takes f16 as well as fp16
