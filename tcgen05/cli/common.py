"""What the commands share: exit statuses, how paths and swizzles are spelled, and how a failure is told."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from descriptors import Swizzle

FOUND_FAULT, BAD_USAGE, INTERRUPTED = 1, 2, 130
SWIZZLES = {swizzle.name.lower().removeprefix("b"): swizzle for swizzle in Swizzle}


def user_path(path: str | Path) -> Path:
    """A shell leaves `~` as it is within quotes, and in `--out=~/x`."""
    return Path(os.path.expanduser(path))


@contextmanager
def clear_errors() -> Iterator[None]:
    """Report what a user can mend as one line, with no traceback."""
    try:
        yield
    except (ValueError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(BAD_USAGE) from None
