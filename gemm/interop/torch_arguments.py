"""The arguments of our two torch operators, by name. torch passes them in order, and leaves off trailing defaults."""

from typing import Any, NamedTuple

NO_GATE = None, None, None, 1.0
"""The gate's four arguments, in a scaled product that has none."""


class Plain(NamedTuple):
    """Of `tcgen05::matmul`. As in `torch._grouped_mm`, `offsets` cut the rows if `b` is a stack, and otherwise K."""

    a: Any
    b: Any
    bias: Any = None
    activation: Any = None
    alpha: float = 1.0
    out_dtype: Any = None
    backend: Any = "auto"
    arch: str | None = None
    pdl: bool = False
    batch_invariant: bool = False
    gate: Any = None
    residual: Any = None
    offsets: Any = None


class Scaled(NamedTuple):
    """Of `tcgen05::scaled_matmul`. Each alpha includes the tensor scales of its product."""

    a: Any
    a_scales: Any
    b: Any
    b_scales: Any
    a_format: str
    a_layout: Any
    b_format: str
    b_layout: Any
    bias: Any
    activation: Any
    alpha: float
    out_dtype: Any
    backend: Any
    arch: str | None
    pdl: bool
    batch_invariant: bool
    gate: Any
    gate_scales: Any
    gate_layout: Any
    gate_alpha: float
    residual: Any
    offsets: Any
