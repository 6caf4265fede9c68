"""The arrays that a call can have, and the order in which they and their addresses are passed."""

from typing import Any, NamedTuple


class Arrays(NamedTuple):
    """A plain tuple in this order does as well, and may leave off any absent ones after `out`."""

    a: Any
    b: Any
    bias: Any = None
    out: Any = None
    a_scales: Any = None
    b_scales: Any = None
    gate: Any = None
    gate_scales: Any = None
    residual: Any = None
    offsets: Any = None

    def trimmed(self) -> tuple[Any, ...]:
        """Without the absent ones at the end, so that equal calls have equal tuples."""
        return self[: max(slot for slot, array in enumerate(self) if array is not None or slot == OUT) + 1]


ARRAYS = Arrays._fields
A, B, BIAS, OUT, GATE, RESIDUAL = map(ARRAYS.index, ("a", "b", "bias", "out", "gate", "residual"))
A_SCALES, B_SCALES = map(ARRAYS.index, ("a_scales", "b_scales"))
OPERANDS = ("a", "b", "gate")
