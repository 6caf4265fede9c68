"""An order of tiles that suits L2."""

import operator
from collections.abc import Callable
from typing import Any

import cutlass
from cutlass import Float32, Uint32

from tcgen05.ptx import Variable, arithmetic, only_if
from tmem.values import known, whole

_EXACT_IN_FLOATS = 2**20


def in_bands(index: Any, rows: Any, columns: Any, band: Any = 8, *, downwards: bool = False) -> tuple[Uint32, Uint32]:
    """The row and column of tile `index`, on a walk along bands of `band` rows that turns round at each end.

    The tiles in flight then form a compact patch, whose operands are fetched into L2 once and are partly still there
    for the next patch. With `downwards`, the bands are of columns instead.
    """
    if downwards:
        return in_bands(index, columns, rows, band)[::-1]
    index, band = whole("index", index), whole("band", band, legal=range(1, 2**31))
    # A kernel's first load waits for this, and dividing integers takes the GPU about three times as long as floats.
    row, column = map(Variable, _walk(index, rows, columns, band, _small_quotient))
    with only_if(index >= _EXACT_IN_FLOATS):
        row.value, column.value = _walk(index, rows, columns, band, operator.floordiv)
    return row.value, column.value


def _walk(index: Uint32, rows: Any, columns: Any, band: Uint32, divide: Callable[..., Uint32]) -> tuple[Uint32, Uint32]:
    number = divide(index, band * columns)
    within = index - number * (band * columns)
    height = cutlass.min(band, rows - number * band)  # the last band may be shorter
    along = divide(within, height)
    across = Uint32(cutlass.select_(number % 2 == 0, along, columns - 1 - along))
    return Uint32(number * band + (within - along * height)), across


def _small_quotient(count: Uint32, size: Uint32) -> Uint32:
    """`count // size`, for a count below `_EXACT_IN_FLOATS`.

    The added half keeps the true quotient further from a whole number than the roundings can move it.
    """
    if known(size) is not None:
        return count // size
    return Uint32((Float32(count) + 0.5) * arithmetic.reciprocal(Float32(size)))
