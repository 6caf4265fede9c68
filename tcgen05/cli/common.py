"""What the commands share: exit statuses, the simulator's options, the care of files, and how a failure is told."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import ml_dtypes
import numpy as np
import typer

from descriptors import DescriptorError, Swizzle
from descriptors.errors import one_of

FOUND_FAULT, BAD_USAGE, INTERRUPTED = 1, 2, 130
SWIZZLES = {swizzle.name.lower().removeprefix("b"): swizzle for swizzle in Swizzle}

Seed = Annotated[int, typer.Option(help="Picks how warps interleave.")]
Strict = Annotated[bool, typer.Option("--strict", help="Treat warnings as errors.")]
Profile = Annotated[bool, typer.Option("--profile", help="Count the work of each source line.")]


def swizzle_named(text: str) -> Swizzle:
    """128, 128B and B128 are all the same."""
    if (name := text.lower().strip("b")) not in SWIZZLES:
        raise DescriptorError(f"swizzle must be {one_of(SWIZZLES)}, not {text!r}")
    return SWIZZLES[name]


def user_path(path: str | Path) -> Path:
    """A shell leaves `~` as it is within quotes, and in `--out=~/x`."""
    return Path(os.path.expanduser(path))


def load_array(path: Path, error: type[ValueError] = ValueError) -> np.ndarray:
    """A `.npy` file's array, in this machine's byte order."""
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as cause:
        raise error(f"{path} cannot be read ({cause.strerror}): check the path") from None
    except (ValueError, EOFError) as cause:
        raise error(f"{path} is not a whole .npy file of numbers ({cause}): write it with numpy.save") from None
    if array.dtype == np.dtype("V2"):  # how numpy.save records bfloat16
        return array.view(ml_dtypes.bfloat16)
    if array.dtype.kind in "SU":
        raise error(f"{path} holds text ({array.dtype}), but a kernel needs real numbers: convert it with astype")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def check_writeable(path: Path | None, error: type[ValueError] = ValueError) -> None:
    """Refuse now what would otherwise fail after a long run."""
    if path and (path.is_dir() or not os.access(path if path.exists() else f"{path.parent}/", os.W_OK)):
        raise error(f"{path} cannot be written: name a file in a folder that exists and is writeable")


def check_folder(path: Path | None, error: type[ValueError] = ValueError) -> None:
    """The same for a folder, which need not exist yet."""
    if path and not can_write_in(path):
        raise error(f"the folder {path} cannot be made or written: name one that is writeable")


def can_write_in(folder: Path) -> bool:
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK)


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
