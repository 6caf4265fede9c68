"""A cell is 16 bytes of shared or global memory, or 32 lanes of a column of tensor memory. A mask picks part of one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tcgen05.sim.lanes import OPAQUE, Array, lanes_of

CELL_BYTES = 16
CELL = OPAQUE[CELL_BYTES]
WHOLE_CELL = (1 << CELL_BYTES) - 1

Cells = Sequence[tuple[int, Array]]  # a mask, and the cells that are touched under it


def cells_of_bytes(starts: Array, lengths: Array | int) -> Cells:
    """The cells under byte ranges that each lie within one cell."""
    masks: dict[int, int] = {}
    parts = ((1 << np.asarray(lengths, np.int64)) - 1) << (starts % CELL_BYTES)
    for cell, part in zip((starts // CELL_BYTES).tolist(), parts.tolist(), strict=True):
        masks[cell] = masks.get(cell, 0) | part
    groups: dict[int, list[int]] = {}
    for cell, mask in masks.items():
        groups.setdefault(mask, []).append(cell)
    return [(mask, np.array(cells)) for mask, cells in groups.items() if mask]


def bytes_of_cells(touched: Cells) -> Array:
    """The offset of every byte."""
    return np.concatenate([(cells[:, None] * CELL_BYTES + lanes_of(mask)).ravel() for mask, cells in touched])
