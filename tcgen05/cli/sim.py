"""`tcgen05 sim`: run a PTX file on `.npy` arguments."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tcgen05.cli.common import FOUND_FAULT, INTERRUPTED, Numerics, NumericsName, Profile, Seed, Strict, user_path
from tcgen05.cli.files import check_folder, check_nothing_is_lost, check_writeable, load_bytes
from tcgen05.cli.kernel_arguments import ARGUMENTS_HELP, parse_argument, parse_sizes


def sim(
    ptx: Annotated[Path, typer.Argument(help="The PTX file.")],
    args: Annotated[list[str] | None, typer.Argument(help=ARGUMENTS_HELP)] = None,
    *,
    block: Annotated[str, typer.Option(help="Threads in a CTA, such as 128 or 32x4.")],
    grid: Annotated[str, typer.Option(help="CTAs, such as 4 or 2x2.")] = "1",
    cluster: Annotated[str | None, typer.Option(help="CTAs in a cluster. Left out, the kernel's own.")] = None,
    shared_bytes: Annotated[int, typer.Option(help="Dynamic shared memory.")] = 0,
    entry: Annotated[str | None, typer.Option(help="The kernel's name, if there are several.")] = None,
    seed: Seed = 0,
    numerics: Numerics = NumericsName.FAST,
    out: Annotated[Path | None, typer.Option(help="A folder for the arrays that change.", file_okay=False)] = None,
    timeline: Annotated[Path | None, typer.Option(help="Write a trace for ui.perfetto.dev.", dir_okay=False)] = None,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Instructions before a loop counts as endless.")] = None,
    strict: Strict = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Collect races and missing fences, and go on.")
    ] = False,
    profile: Profile = False,
) -> None:
    """Run a PTX kernel on the CPU and report what is wrong with it. The exit status is 1 if it has an error."""
    from tcgen05.sim import SimulationError, run  # here, so that the other commands start quickly

    arrays: dict[Path, np.ndarray] = {}
    values = [parse_argument(text, arrays) for text in args or ()]
    shape = {"grid": grid, "block": block, "cluster": cluster}
    options: dict[str, Any] = {name: parse_sizes(name, text) for name, text in shape.items() if text is not None}
    options |= {"shared_bytes": shared_bytes, "entry": entry, "seed": seed, "numerics": numerics.value}
    options |= {"timeline": timeline, "strict": strict, "keep_going": keep_going}
    options |= {} if max_steps is None else {"max_steps": max_steps}

    structs = [user_path(text) for text in args or () if text.endswith(".bin")]
    saved = [out / path.name for path in arrays] if out else []
    check_nothing_is_lost([*saved, timeline], [ptx, *arrays, *structs])
    check_folder(out)
    check_writeable(timeline)

    before = {path: array.tobytes() for path, array in arrays.items()}
    try:
        report = run(load_bytes(ptx).decode("utf-8-sig", errors="replace"), values, **options)
    except SimulationError as error:
        typer.echo(error.output, nl=False)
        for warning in error.warnings:
            typer.echo(f"warning: {warning}", err=True)
        for finding in (*error.errors, error):
            typer.echo(f"error: {finding}", err=True)
        raise typer.Exit(FOUND_FAULT) from None
    except KeyboardInterrupt:
        typer.echo("Stopped. No array was saved.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    typer.echo(f"{report.output}{report}")
    if profile:
        typer.echo(report.counters)
    for path, array in arrays.items():
        if array.tobytes() != before[path]:
            typer.echo(_save(path, array, out))
    if report.errors:
        raise typer.Exit(FOUND_FAULT)


def _save(path: Path, array: np.ndarray, folder: Path | None) -> str:
    if folder is None:
        return f"the kernel changed {path.name}; pass --out FOLDER to keep it"
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / path.name, array)
    return f"wrote {folder / path.name}"
