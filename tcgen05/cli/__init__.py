"""The `tcgen05` command, with a module for each of its subcommands."""

import typer

from tcgen05.cli import decode, doctor, layout, sim

app = typer.Typer(help="Tools for hand-written tensor-core kernels.", no_args_is_help=True, add_completion=False)
app.command()(sim.sim)
app.command()(doctor.doctor)
app.command(context_settings={"ignore_unknown_options": True})(decode.decode)  # a negative WORD is not an option
app.add_typer(layout.app, name="layout")
