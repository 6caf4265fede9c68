"""Products in groups: their shapes, and the offsets at which the groups end."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gemm.errors import GemmError

Grouping = Literal["m", "k"] | None
"""The axis that the offsets cut. Along M, each group of rows has its own matrix of weights. Along K, each group of
terms has its own matrix in the result, as the gradient of those weights needs."""


def check_grouped_operands(a: Sequence[int], b: Sequence[int], scaled: bool) -> None:
    """`a` and `b` are shapes, as `grouped_matmul` is given them."""
    shapes, wanted = f"a has shape {tuple(a)} and b has {tuple(b)}", "(groups, N, K)" if scaled else "(groups, K, N)"
    if len(a) != 2 or len(b) != 3:
        raise GemmError(f"{shapes}, but a grouped product takes (rows, K) and {wanted}: reshape them")
    if a[1] != b[2 if scaled else 1]:
        remedy = "pass b.mT" if a[1] == b[1 if scaled else 2] else "check the weights"
        raise GemmError(f"{shapes}, but b must be {wanted} with K = {a[1]}: {remedy}")


def check_offsets(offsets: Any, groups: int | None) -> None:
    """Their type and shape. With None for `groups`, there may be any number."""
    if (dtype := str(offsets.dtype).removeprefix("torch.")) != "int32":
        raise GemmError(f"offsets is {dtype}, but it must be int32: convert it, as in counts.cumsum(0, dtype=int32)")
    if offsets.ndim != 1 or (groups is not None and offsets.shape[0] != groups):
        raise GemmError(
            f"offsets has shape {tuple(offsets.shape)}, but it holds the row at which each group ends: "
            f"pass {'a vector' if groups is None else (groups,)}, with no leading 0"
        )


def check_ends(offsets: np.ndarray, rows: int) -> None:
    """Their values, which can be seen only on the host. On a GPU, the kernels clamp them."""
    starts = np.concatenate([[0], offsets[:-1]])
    for group in np.flatnonzero((offsets < starts) | (offsets > rows))[:1]:
        raise GemmError(
            f"offsets[{group}] is {offsets[group]}, but that group starts at row {starts[group]} and there are {rows} "
            "rows: pass the running total of the groups' sizes"
        )
