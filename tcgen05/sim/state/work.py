"""Whether a launch is getting anything done, and how much of it is left."""

from __future__ import annotations

import numpy as np

from tcgen05.sim.state.global_memory import Buffer

_WORD = 4


class _Marks:
    """One byte for each word of a buffer at which an access began. Pages that are never marked take no memory."""

    def __init__(self, buffer: Buffer) -> None:
        self.size = len(buffer.data)
        self.words = np.zeros(self.size // _WORD + 1, np.uint8).data
        self.covered = 0  # bytes, under the accesses that were the first at their word


class WorkMeter:
    """Work is a warp that ends, a write to a new place, or a read of a place not read since either of those.

    A product of any size keeps doing one of the three, and an endless loop runs out of them.
    """

    def __init__(self) -> None:
        self.count = 0
        self._round = 1  # the mark of the reads since the last result
        self._reads: dict[Buffer, _Marks] = {}
        self._writes: dict[Buffer, _Marks] = {}

    def note_result(self) -> None:
        self.count += 1
        self._round = self._round % 255 + 1

    def note_access(self, buffer: Buffer, offset: int, nbytes: int, writes: bool) -> None:
        known = self._writes if writes else self._reads
        marks = known.get(buffer) or known.setdefault(buffer, _Marks(buffer))
        before, mark = marks.words[offset // _WORD], 1 if writes else self._round
        if before == mark:
            return
        marks.words[offset // _WORD] = mark
        marks.covered += 0 if before else nbytes
        if writes:
            self.note_result()
        else:
            self.count += 1

    def extents(self, writes: bool) -> list[tuple[int, int]]:
        """The buffers that have been written, or read."""
        return [(buffer.start, buffer.end) for buffer in (self._writes if writes else self._reads)]

    @property
    def coverage(self) -> float:
        """The share of the outputs that has been written or, until there are any, of the inputs that has been read."""
        every = (self._writes or self._reads).values()
        return sum(min(marks.covered, marks.size) for marks in every) / max(1, sum(marks.size for marks in every))
