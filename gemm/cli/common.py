"""What the subcommands share: how shapes and types are spelled, and how a failure is told."""

import enum
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import typer

from gemm.errors import REFUSALS, GemmError
from gemm.kernels.configs import ConfigError
from gemm.problem.checks import RESULT_TYPES
from tcgen05.cli.common import BAD_USAGE, FOUND_FAULT, check_nothing_is_lost, check_writeable, user_path
from tcgen05.sim import SimulationError


class InputType(enum.StrEnum):
    BF16 = "bf16"
    FP16 = "fp16"


class ResultType(enum.StrEnum):
    BF16 = "bf16"
    FP16 = "fp16"
    FP32 = "fp32"


class Activation(enum.StrEnum):
    SILU = "silu"
    RELU = "relu"
    GELU = "gelu"


def dtype_of(choice: InputType | ResultType) -> np.dtype:
    return next(dtype for dtype, name in RESULT_TYPES.items() if name == choice.replace("fp", "f"))


def parse_shape(text: str, may_be_empty: bool = False) -> tuple[int, int, int]:
    sizes = re.split(r"\s*[,xX*\u00d7]\s*|\s+", text.strip("()[] "))
    if len(sizes) != 3 or not all(size.isdecimal() for size in sizes):
        raise GemmError(f"the shape is {text!r}, but it takes three whole numbers: write M,N,K as in 256,512,128")
    m, n, k = map(int, sizes)
    if 0 in (m, n, k) and not may_be_empty:
        raise GemmError(f"the shape {text!r} is empty, so no kernel runs for it: give sizes of 1 or more")
    return m, n, k


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Before the work, see that each output can be written, and would replace no input and no other output."""
    tuning = os.environ.get("TCGEN05_TUNING")
    for path in outputs:
        check_writeable(path, GemmError)
    check_nothing_is_lost(outputs, [*inputs, tuning and user_path(tuning)], GemmError)


def explained(command: Callable[..., None]) -> Callable[..., None]:
    """Expand `~` in paths, as a shell does not in `--out=~/x`, and report what a user can mend as one line."""

    @functools.wraps(command)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        kwargs |= {name: user_path(x) for name, x in kwargs.items() if isinstance(x, Path)}
        try:
            command(*args, **kwargs)
        except SimulationError as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(FOUND_FAULT) from None
        except (*REFUSALS, ConfigError, OSError) as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(BAD_USAGE) from None
        except MemoryError as error:
            typer.echo(f"error: out of memory ({error}): use a smaller shape", err=True)
            raise typer.Exit(BAD_USAGE) from None

    return wrapper
