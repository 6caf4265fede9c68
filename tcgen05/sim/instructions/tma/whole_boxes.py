"""The common case of a tiled copy, quickly: a box that lies inside its tensor, and whose bytes go unchanged."""

from __future__ import annotations

import numpy as np

from descriptors import Im2colMap, TensorMap
from tcgen05.sim.counters import Work
from tcgen05.sim.instructions.addressing import buffer_at
from tcgen05.sim.lanes import Array
from tcgen05.sim.races.cells import CELL_BYTES, WHOLE_CELL, Cells
from tcgen05.sim.state.global_memory import Buffer
from tcgen05.sim.state.warp import Warp


class WholeBoxes:
    """What all such boxes of one tensor map share. Sequences are in PTX's order, the contiguous axis first."""

    def __init__(self, tensor: TensorMap) -> None:
        self.tensor, self.row_bytes = tensor, tensor.box[-1] * tensor.element_bits // 8
        offsets = np.zeros(1, np.int64)
        for axis in range(tensor.rank - 1):
            steps = np.arange(0, tensor.box[axis], tensor.element_strides[axis])
            offsets = (offsets[:, None] + steps * tensor.strides[axis]).ravel()
        self.rows, self.nbytes = len(offsets), len(offsets) * self.row_bytes
        self.work = Work(tma_bytes=self.nbytes)
        self.tiles: dict[tuple[int, int, int], Array] = {}  # the cells of shared memory, by address and its bounds
        self._cells = (offsets[:, None] + np.arange(0, self.row_bytes, CELL_BYTES)).ravel() // CELL_BYTES
        self._extent = int(offsets.max()) + self.row_bytes
        last_starts = [size - part for size, part in zip(tensor.shape, tensor.box, strict=True)][::-1]
        bit_strides = [tensor.element_bits, *(8 * stride for stride in tensor.strides[: tensor.rank - 1][::-1])]
        self._axes = list(zip(last_starts, bit_strides, strict=True))

    def find(self, warp: Warp, lane: int, slots: list[int], writes: bool) -> tuple[Buffer, int] | None:
        """The buffer and the first cell of the box at the coordinates in these registers, if it is such a box."""
        if len(slots) != len(self._axes):
            return None
        bits, registers = 0, warp.registers
        for axis, (last, stride) in enumerate(self._axes):
            coordinate = registers[slots[axis]].item(lane)
            if coordinate > last or coordinate >> 31:
                return None
            bits += coordinate * stride
        if bits % (8 * CELL_BYTES):
            return None
        first = self.tensor.address + bits // 8
        buffer = buffer_at(warp, first, first + self._extent, writes, self.nbytes)
        return buffer, (first - buffer.base) // CELL_BYTES

    def cells(self, first: int) -> Array:
        return self._cells + first

    def touched(self, first: int) -> Cells:
        return [(WHOLE_CELL, self._cells + first)]


def whole_boxes(found: TensorMap | Im2colMap) -> WholeBoxes | None:
    if isinstance(found, Im2colMap) or found.interleave or found.dtype.startswith("tf32") or "_p" in found.dtype:
        return None
    return WholeBoxes(found) if found.box[-1] * found.element_bits % (8 * CELL_BYTES) == 0 else None
