"""What the commands share: exit statuses, the simulator's options, the care of files, and how a failure is told."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from descriptors import Swizzle

FOUND_FAULT, BAD_USAGE, INTERRUPTED = 1, 2, 130
SWIZZLES = {swizzle.name.lower().removeprefix("b"): swizzle for swizzle in Swizzle}

Seed = Annotated[int, typer.Option(help="Picks how warps interleave.")]
Strict = Annotated[bool, typer.Option("--strict", help="Treat warnings as errors.")]
Profile = Annotated[bool, typer.Option("--profile", help="Count the work of each source line.")]


def user_path(path: str | Path) -> Path:
    """A shell leaves `~` as it is within quotes, and in `--out=~/x`."""
    return Path(os.path.expanduser(path))


def check_nothing_is_lost(
    outputs: Iterable[Path | None], inputs: Iterable[str | Path | None], error: type[ValueError] = ValueError
) -> None:
    """Before the work, see that no output would replace an input or another output."""
    read = [path for path in inputs if path and os.path.exists(path)]
    written: set[Path] = set()
    for path in filter(None, outputs):
        if path.exists() and any(map(path.samefile, read)):
            raise error(f"{path} is one of the inputs, and saving would overwrite it: choose another name")
        if path.resolve() in written:
            raise error(f"two outputs would both be written to {path}: rename one")
        written.add(path.resolve())


@contextmanager
def clear_errors() -> Iterator[None]:
    """Report what a user can mend as one line, with no traceback."""
    try:
        yield
    except (ValueError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(BAD_USAGE) from None
