"""What the subcommands share: how shapes and types are spelled, checks before the work, and its progress bar."""

import enum
import importlib.util
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from gemm.problem.checks import RESULT_TYPES
from tcgen05.cli.common import UsageError, ptx_type, user_path
from tcgen05.cli.files import check_nothing_is_lost, check_writeable


class InputType(enum.StrEnum):
    BF16 = "bf16"
    FP16 = "fp16"


class ResultType(enum.StrEnum):
    BF16 = "bf16"
    FP16 = "fp16"
    FP32 = "fp32"


def dtype_of(choice: InputType | ResultType) -> np.dtype:
    return next(dtype for dtype, name in RESULT_TYPES.items() if name == ptx_type(choice))


def parse_shape(text: str, may_be_empty: bool = False) -> tuple[int, int, int]:
    sizes = re.split(r"\s*[,xX*\u00d7]\s*|\s+", text.strip("()[] "))
    if len(sizes) != 3 or not all(size.isdecimal() for size in sizes):
        raise UsageError(f"the shape is {text!r}, but it takes three whole numbers: write M,N,K as in 256,512,128")
    m, n, k = map(int, sizes)
    if 0 in (m, n, k) and not may_be_empty:
        raise UsageError(f"the shape {text!r} is empty, so no kernel runs for it: give sizes of 1 or more")
    return m, n, k


def check_outputs(outputs: list[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Before the work, see that each output can be written, and would replace no input and no other output."""
    tuning = os.environ.get("TCGEN05_TUNING")
    for path in outputs:
        check_writeable(path)
    check_nothing_is_lost(outputs, [*inputs, tuning and user_path(tuning)])


def require_package(name: str, user: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise UsageError(f"{name} is not installed, and {user} uses it: pip install {name}")


def with_progress(items: Iterable[Any], label: str, total: int | None = None) -> Iterable[Any]:
    """The bar goes to stderr, and leaves nothing behind."""
    return track(items, label, total, console=Console(stderr=True), transient=True)
