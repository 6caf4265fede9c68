"""`tcgen05 run`: a whole program on the virtual GPU."""

import json
from pathlib import Path
from typing import Annotated

import typer

from descriptors import architecture
from tcgen05.cache_folder import cache_directory
from tcgen05.cli.common import Numerics, NumericsName, Profile, Seed, Strict
from tcgen05.cli.files import check_nothing_is_lost, check_writeable

_MAX_SMS = 1024


def run(
    program: Annotated[
        list[str],
        typer.Argument(metavar="PROGRAM [ARGS]...", help="A Python script, `-m module` or an executable."),
    ],
    arch: Annotated[str, typer.Option(help="The GPU, by its target: sm_100a is a B200, sm_90a an H100.")] = "sm_100a",
    sms: Annotated[
        int | None, typer.Option(min=1, max=_MAX_SMS, help="Its number of SMs, if not the real GPU's.")
    ] = None,
    seed: Seed = 0,
    numerics: Numerics = NumericsName.FAST,
    strict: Strict = False,
    keep_going: Annotated[bool, typer.Option("--keep-going", help="Go on after a kernel's error.")] = False,
    profile: Profile = False,
    report: Annotated[Path | None, typer.Option(help="Write the findings and launches to this JSON file.")] = None,
) -> None:
    """Run a GPU program, unmodified, with its kernels in the simulator.

    Options go before PROGRAM. The exit status is the program's own, or 1 if that is 0 and a kernel had an error.
    """
    from tcgen05.virtual.launcher import session  # the other commands start faster without these
    from tcgen05.virtual.launcher.profile import tables
    from tcgen05.virtual.launcher.report import RunReport, say
    from tcgen05.virtual.settings import Settings

    found = RunReport()
    target, cache = architecture(arch).name, cache_directory().absolute() / "virtual"
    check_nothing_is_lost([report], program)
    check_writeable(report)
    settings = Settings(target, sms, seed, strict, keep_going, profile, numerics.value, cache=str(cache))
    status = session.run(program, settings, found)
    for line in (*(tables(found.launches) if profile else ()), *found.summary()):
        say(line)
    if report:
        document = found.as_json(program=program, arch=target, seed=seed, status=status)
        report.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
    raise typer.Exit(status)
