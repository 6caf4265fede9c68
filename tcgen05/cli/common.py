"""What `tcgen05` and `tcgen05-gemm` share: exit statuses, options, spellings, and how a failure is reported."""

import enum
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from descriptors import Swizzle
from descriptors.errors import one_of

FOUND_FAULT, BAD_USAGE, INTERRUPTED = 1, 2, 130
SWIZZLES = {swizzle.name.lower().removeprefix("b"): swizzle for swizzle in Swizzle}
_PTX_TYPES = {"fp16": "f16", "float16": "f16", "bfloat16": "bf16", "fp32": "f32", "float32": "f32"}


class NumericsName(enum.StrEnum):
    FAST = "fast"
    HARDWARE = "hardware"


Numerics = Annotated[NumericsName, typer.Option(help="hardware gives the tensor cores' own bits.")]
Seed = Annotated[int, typer.Option(help="Picks how warps interleave.")]
Strict = Annotated[bool, typer.Option("--strict", help="Treat warnings as errors.")]
Profile = Annotated[bool, typer.Option("--profile", help="Count the work of each source line.")]

Errors = tuple[type[Exception], ...]


class UsageError(ValueError):
    """A command was given an argument or a file that it cannot use."""


def swizzle_named(text: str) -> Swizzle:
    """128, 128B and B128 are all the same."""
    if (name := text.lower().strip("b")) not in SWIZZLES:
        raise UsageError(f"swizzle must be {one_of(SWIZZLES)}, not {text!r}")
    return SWIZZLES[name]


def ptx_type(text: str) -> str:
    """f16, fp16 and float16 are all the same. Any other word is left as it is."""
    return _PTX_TYPES.get(text, text)


def user_path(path: str | Path) -> Path:
    """A shell leaves `~` as it is within quotes, and in `--out=~/x`."""
    return Path(os.path.expanduser(path))


def explained(command: Callable[..., None], refusals: Errors = (ValueError,), faults: Errors = ()) -> Any:
    """The command, with `~` expanded in its paths, and with one line and no traceback for what a user can mend.

    `refusals` say that the command cannot run as it was given, and `faults` that it found a mistake in a kernel.
    """
    refused: Errors = (*refusals, UsageError, OSError)

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        try:
            command(**{name: user_path(x) if isinstance(x, Path) else x for name, x in arguments.items()})
        except faults as error:
            _fail(str(error), FOUND_FAULT)
        except refused as error:
            _fail(str(error), BAD_USAGE)
        except MemoryError as error:
            _fail(f"out of memory ({error}): use a smaller shape", BAD_USAGE)

    return wrapper


def _fail(message: str, status: int) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(status) from None
