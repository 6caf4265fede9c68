"""Which bytes of a tensor one TMA copy moves: a tiled box, four gathered rows, or a convolution's pixels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from descriptors import Im2colMap, TensorMap
from descriptors.integers import ceil_div
from tcgen05.sim.instructions.addressing import buffer_at
from tcgen05.sim.lanes import Array
from tcgen05.sim.races.cells import CELL_BYTES, WHOLE_CELL, Cells
from tcgen05.sim.state.global_memory import Buffer
from tcgen05.sim.state.poison import Fetched
from tcgen05.sim.state.warp import Warp


class Box(NamedTuple):
    """One copy's box, as rows along the contiguous axis, and the part of it that lies inside the tensor."""

    rows: int
    row_bytes: int
    inside: Array  # the rows that are in bounds
    columns: slice  # and the bytes of each that are
    buffer: Buffer | None
    starts: Array  # for each of those rows, the buffer's cell that holds its first such byte

    def cells(self) -> Array:
        return self.starts[:, None] + np.arange(ceil_div(self.columns.stop - self.columns.start, CELL_BYTES))

    def fetch(self, warp: Warp) -> Fetched:
        """The cells that lie inside the tensor."""
        return self.buffer.fetch(warp, CELL_BYTES, self.cells()) if self.buffer else Fetched(self.inside)

    def touched(self) -> Cells:
        cells, tail = self.cells(), self.columns.stop % CELL_BYTES
        return (
            [(WHOLE_CELL, cells[:, :-1].ravel()), ((1 << tail) - 1, cells[:, -1])]
            if tail
            else [(WHOLE_CELL, cells.ravel())]
        )


def tiled_box(warp: Warp, tensor: TensorMap, coordinates: list[int], four_rows: bool, writes: bool) -> Box:
    """`coordinates` are in PTX's order, the contiguous axis first."""
    if tensor.rank != (2 if four_rows else len(coordinates)) or (four_rows and tensor.box[0] != 1):
        message = f"the instruction has {len(coordinates)} coordinates, but the tensor map's box is {tensor.box}"
        raise warp.error("descriptor", message)
    if writes and min(coordinates) < 0:
        raise warp.error("out-of-bounds", f"a TMA store's coordinates must not be negative, but are {coordinates}")
    offsets, valid = np.zeros(1, np.int64), np.ones(1, bool)
    for axis in range(tensor.rank - 1):
        steps = np.arange(0, tensor.box[axis], tensor.element_strides[axis])
        indices = np.array(coordinates[1:]) if four_rows else coordinates[-1 - axis] + steps
        offsets = (offsets[:, None] + indices * tensor.strides[axis]).ravel()
        valid = (valid[:, None] & (indices >= 0) & (indices < tensor.shape[axis])).ravel()
    return _box_of_rows(warp, tensor, coordinates[0], offsets, valid, writes)


def im2col_box(warp: Warp, map_: Im2colMap, coordinates: list[int], taps: list[int], writes: bool) -> Box:
    """One row for each of the filter's positions from `coordinates` on, at the place that `taps` picks under it."""
    tensor, positions = map_.tensor, map_.positions
    if tensor.rank != len(coordinates):
        raise warp.error(
            "descriptor",
            f"the instruction has {len(coordinates)} coordinates, but the tensor's shape is {tensor.shape}",
        )
    pixel, pixels = coordinates[:0:-1], []
    if not all(axis.start <= place < axis.stop for place, axis in zip(pixel[1:], positions, strict=True)):
        raise warp.error("descriptor", f"an im2col copy starts at {coordinates}, which is outside its bounding box")
    for _ in range(map_.pixels):
        pixels.append(pixel.copy())
        for number, axis in reversed(list(enumerate(positions, 1))):
            pixel[number] += axis.step
            if pixel[number] < axis.stop:
                break
            pixel[number] = axis.start
        else:
            pixel[0] += 1
    indices = np.array(pixels) + np.array([0, *(taps[::-1] or [0] * len(positions))])
    valid = ((indices >= 0) & (indices < tensor.shape[:-1])).all(1)
    return _box_of_rows(warp, tensor, coordinates[0], indices @ tensor.strides[:-1], valid, writes)


def _box_of_rows(warp: Warp, tensor: TensorMap, column: int, offsets: Array, valid: Array, writes: bool) -> Box:
    if tensor.interleave:
        raise warp.error("unsupported", "the simulator does not implement interleaved tensor maps")
    bits = tensor.element_bits
    if column * bits % (8 * CELL_BYTES):
        message = f"the box starts at element {column} of its row, which is not a multiple of 16 bytes"
        raise warp.error("descriptor", message)
    start, row_bytes = column * bits // 8, tensor.box[-1] * bits // 8
    columns = slice(max(-start, 0), min(row_bytes, tensor.shape[-1] * bits // 8 - start))
    inside = np.flatnonzero(valid & (columns.start < columns.stop))
    if not len(inside):
        return Box(len(offsets), row_bytes, inside, slice(0, 0), None, inside)
    offsets, first = offsets[inside], tensor.address + start
    low, high = first + int(offsets.min()) + columns.start, first + int(offsets.max()) + columns.stop
    buffer = buffer_at(warp, low, high, writes, len(inside) * (columns.stop - columns.start))
    starts = (offsets + (first + columns.start - buffer.base)) // CELL_BYTES
    return Box(len(valid), row_bytes, inside, columns, buffer, starts)
