"""Matrices as a warp holds them in registers, and sparse ones in full.

Each four neighbouring lanes share a row, and with 16 rows, registers alternate between the halves.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import WARP_SIZE, Array
from tcgen05.sim.numerics.formats import unpack_fields

Warn = Callable[[str], None]


def operand_rows(registers: Array, rows: int) -> Array:
    """An A or B fragment, as the bytes of each of its 8 or 16 rows."""
    return registers.reshape(-1, rows // 8, 8, 4).transpose(1, 2, 0, 3).reshape(rows, -1).copy().view(np.uint8)


def accumulator_matrix(registers: Array, rows: int, packed: bool) -> Array:
    if packed:
        return operand_rows(registers, rows).view(np.uint16)
    return registers.reshape(-1, rows // 8, 2, 8, 4).transpose(1, 3, 0, 4, 2).reshape(rows, -1)


def accumulator_registers(matrix: Array) -> Array:
    halves = len(matrix) // 8
    if matrix.itemsize == 2:
        return (
            np.ascontiguousarray(matrix)
            .view(np.uint32)
            .reshape(halves, 8, -1, 4)
            .transpose(2, 0, 1, 3)
            .reshape(-1, WARP_SIZE)
        )
    return matrix.reshape(halves, 8, -1, 4, 2).transpose(2, 0, 4, 1, 3).reshape(-1, WARP_SIZE)


def expand_fragment(stored: Array, metadata: Array, selector: int, type_: str, bits: int, warn: Warn) -> Array:
    """A sparse A's 16 rows in full. `selector` says which lanes of each quad hold the metadata."""
    lanes = stored.shape[1] * bits // 128 * (2 if bits <= 8 else 1)
    quads = metadata.reshape(8, 4)[:, selector * lanes : (selector + 1) * lanes].copy()
    if quads.shape[1] != lanes:
        raise SimulationError("descriptor", f"the sparsity selector {selector} is too large for this shape")
    # The two halves of the rows take turns by lane for 8-bit types, and within each register for wider ones.
    halves = (quads if bits <= 8 else quads.view(np.uint16)).reshape(8, -1, 2).transpose(2, 0, 1)
    return expand_sparse(stored, unpack_fields(halves.copy().reshape(16, -1).view(np.uint8), 4), type_, warn)


def expand_sparse(stored: Array, selectors: Array, type_: str, warn: Warn, paired: bool = False) -> Array:
    """Place the stored half of each row by its 4-bit selectors."""
    first, second = selectors & 3, selectors >> 2
    if type_ == "tf32":  # one of two, selected as two of four halves
        legal, places, group = (selectors == 0b0100) | (selectors == 0b1110), (first >> 1)[..., None], 2
    else:
        legal, places, group = first != second, np.stack([first, second], -1), 4
    if not legal.all():
        problem = f"the sparsity metadata holds {selectors[~legal][0]:#06b}, which is not legal"
        if stored.reshape(*legal.shape, -1)[~legal].any():
            raise SimulationError("descriptor", problem)
        warn(f"{problem}, but selects only zeros")
    width = 2 if paired else 1
    dense = np.zeros((*selectors.shape, group, width), stored.dtype)
    np.put_along_axis(dense, places[..., None].astype(np.intp), stored.reshape(*places.shape, width), 2)
    return dense.reshape(len(stored), -1)
