"""`tcgen05 sim`: run a PTX file on `.npy` arguments."""

import enum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from descriptors import DescriptorError, TensorMap, element_type
from descriptors.errors import one_of
from tcgen05.cli.common import (
    BAD_USAGE,
    FOUND_FAULT,
    INTERRUPTED,
    Profile,
    Seed,
    Strict,
    check_folder,
    check_nothing_is_lost,
    check_writeable,
    load_array,
    swizzle_named,
    user_path,
)

_ARRAY_OPTIONS = ("dtype", "box", "swizzle")

_ARGUMENTS_HELP = (
    "One for each parameter: a number; null; FILE.npy for a pointer; FILE.npy,box=128x64,swizzle=128 for a tensor "
    "map; or FILE.bin for a struct's bytes. Add ,dtype=bf16 to read an array's bits as that type. "
    "Put -- before a negative number."
)


class Numerics(enum.StrEnum):
    FAST = "fast"
    HARDWARE = "hardware"


def sim(
    ptx: Annotated[Path, typer.Argument(help="The PTX file.")],
    args: Annotated[list[str] | None, typer.Argument(help=_ARGUMENTS_HELP)] = None,
    *,
    block: Annotated[str, typer.Option(help="Threads in a CTA, such as 128 or 32x4.")],
    grid: Annotated[str, typer.Option(help="CTAs, such as 4 or 2x2.")] = "1",
    cluster: Annotated[str | None, typer.Option(help="CTAs in a cluster. Left out, the kernel's own.")] = None,
    shared_bytes: Annotated[int, typer.Option(help="Dynamic shared memory.")] = 0,
    entry: Annotated[str | None, typer.Option(help="The kernel's name, if there are several.")] = None,
    seed: Seed = 0,
    numerics: Annotated[Numerics, typer.Option(help="hardware gives the tensor cores' own bits.")] = Numerics.FAST,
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

    ptx, out, timeline = user_path(ptx), out and user_path(out), timeline and user_path(timeline)
    arrays: dict[Path, np.ndarray] = {}
    options: dict[str, Any] = {"shared_bytes": shared_bytes, "entry": entry, "seed": seed, "timeline": timeline}
    options |= {"numerics": numerics.value} | ({} if max_steps is None else {"max_steps": max_steps})
    options |= {"strict": strict, "keep_going": keep_going}
    try:
        values = [_argument(text, arrays) for text in args or ()]
        shape = {"grid": grid, "block": block, "cluster": cluster}
        options |= {name: _sizes(name, text) for name, text in shape.items() if text is not None}
        structs = [user_path(text) for text in args or () if text.endswith(".bin")]
        saved = [out / path.name for path in arrays] if out else []
        check_nothing_is_lost([*saved, timeline], [ptx, *arrays, *structs])
        check_folder(out)
        check_writeable(timeline)
        before = {path: array.tobytes() for path, array in arrays.items()}
        report = run(ptx.read_text("utf-8-sig", errors="replace"), values, **options)
        typer.echo(f"{report.output}{report}")
        if profile:
            typer.echo(report.counters)
        for path, array in arrays.items():
            if array.tobytes() != before[path]:
                typer.echo(_save(path, array, out))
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
    except (ValueError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(BAD_USAGE) from None
    if report.errors:
        raise typer.Exit(FOUND_FAULT)


def _sizes(name: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.lower().replace(",", "x").split("x"))
    except ValueError:
        raise ValueError(f"{name} must be whole numbers joined by x, such as 128x64, not {text!r}") from None


def _argument(text: str, arrays: dict[Path, np.ndarray]) -> Any:
    name, *settings = text.split(",")
    if text == "null":
        return None
    if text.endswith(".bin"):
        return user_path(text).read_bytes()
    if not name.endswith(".npy"):
        return _number(text)

    path, options = user_path(name).resolve(), dict(setting.partition("=")[::2] for setting in settings)
    if unknown := options.keys() - _ARRAY_OPTIONS:
        raise ValueError(
            f"{text}: {one_of(sorted(unknown))} is not an option of an array; use {one_of(_ARRAY_OPTIONS)}"
        )
    if "swizzle" in options and "box" not in options:
        raise ValueError(f"{text}: a swizzle goes with a box, such as box=128x64")
    if path not in arrays:  # a file that is named twice is one buffer
        arrays[path] = _load(path)
    try:
        array = arrays[path].view(element_type(options["dtype"]).numpy) if "dtype" in options else arrays[path]
        if "box" not in options:
            return array
        return TensorMap.for_array(array, _sizes("box", options["box"]), swizzle_named(options.get("swizzle", "none")))
    except DescriptorError as error:
        raise ValueError(f"{text}: {error}") from None


def _load(path: Path) -> np.ndarray:
    array = load_array(path)
    if not array.flags.c_contiguous:
        typer.echo(f"note: {path.name} was saved in Fortran order, so the kernel sees it column by column", err=True)
    return array


def _number(text: str) -> int | float:
    for parse in (int, lambda digits: int(digits, 0), float):
        try:
            return parse(text)
        except ValueError:
            continue
    raise ValueError(f"the argument {text!r} is not a number, null, a .npy file or a .bin file")


def _save(path: Path, array: np.ndarray, folder: Path | None) -> str:
    if folder is None:
        return f"the kernel changed {path.name}; pass --out FOLDER to keep it"
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / path.name, array)
    return f"wrote {folder / path.name}"
