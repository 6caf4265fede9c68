"""The `tcgen05` command, with a module for each of its subcommands."""

import typer

from tcgen05.cli import decode, doctor, layout, run, sim
from tcgen05.cli.common import explained

app = typer.Typer(help="Tools for hand-written tensor-core kernels.", no_args_is_help=True, add_completion=False)
# What follows the program's name is the program's own, and `-m` stands for a name.
app.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})(explained(run.run))
app.command()(explained(sim.sim))
app.command()(explained(doctor.doctor))
# A negative WORD is not an option.
app.command(context_settings={"ignore_unknown_options": True})(explained(decode.decode))
app.add_typer(layout.app, name="layout")
