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

from gemm.api import REFUSALS
from gemm.errors import GemmError
from gemm.kernels.configs import ConfigError
from gemm.problem import RESULT_TYPES
from tcgen05.sim import SimulationError

_BAD_INPUT = 2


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


def parse_shape(text: str) -> tuple[int, int, int]:
    sizes = re.split(r"\s*[,xX*\u00d7]\s*|\s+", text.strip("()[] "))
    if len(sizes) != 3 or not all(size.isdecimal() for size in sizes):
        raise GemmError(f"the shape is {text!r}, but it takes three whole numbers: write M,N,K as in 256,512,128")
    m, n, k = map(int, sizes)
    return m, n, k


def check_writeable(path: Path | None) -> None:
    """Fail now rather than after the work."""
    if path is not None and (path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)):
        raise GemmError(f"{path} cannot be written: name a file in a folder that exists and is writeable")


def explained(command: Callable[..., None]) -> Callable[..., None]:
    """Report what a user can mend as one line, with no traceback."""

    @functools.wraps(command)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        try:
            command(*args, **kwargs)
        except (*REFUSALS, ConfigError, SimulationError, OSError) as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(_BAD_INPUT) from None
        except MemoryError as error:
            typer.echo(f"error: out of memory ({error}): use a smaller shape", err=True)
            raise typer.Exit(_BAD_INPUT) from None

    return wrapper
