"""Global memory: the host's own arrays, at their own addresses."""

from __future__ import annotations

import bisect
import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from descriptors.integers import round_up
from tcgen05.sim.lanes import Array
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.shadow import CELL_BYTES, Cells, PagedShadow, Unchanged
from tcgen05.sim.state.memory import WIDEST_ACCESS, Memory

_MAX_LOGGED_READS = 1 << 15


class Extent(NamedTuple):
    """The host bytes that one array spans."""

    start: int
    end: int
    name: str
    writable: bool


class Buffer(Memory):
    """The global memory under one array, or under several that overlap."""

    def __init__(self, extents: list[Extent]) -> None:
        self.extents = extents
        self.start, self.end = extents[0].start, max(extent.end for extent in extents)
        self.name = extents[0].name
        self.in_use: list[tuple[int, int]] = []  # by the kernel that a dependent launch overlaps
        self.plain_writes = 0  # a spin lock's own attempts are not among them
        self.read_only = not any(extent.writable for extent in extents)
        # The view is rounded outwards so that it can be indexed in aligned units. The extra bytes are never touched.
        self.base = self.start // WIDEST_ACCESS * WIDEST_ACCESS
        size = round_up(self.end - self.base, WIDEST_ACCESS)
        super().__init__(np.asarray(memoryview((ctypes.c_uint8 * size).from_address(self.base))), None)
        self._early_reads: deque[tuple[Access, Callable[[], Cells]]] = deque(maxlen=_MAX_LOGGED_READS)

    def is_writable(self, start: int, end: int) -> bool:
        return any(extent.writable and extent.start <= start and end <= extent.end for extent in self.extents) or all(
            extent.writable for extent in self.extents
        )

    def record_read(self, access: Access, warp: Observer, touched: Callable[[], Cells]) -> None:
        """Most buffers are never written, so their reads are only logged until the first write."""
        if self.shadow:
            self.shadow.record(access, warp, touched())
        elif not self.read_only:
            self._early_reads.append((access, touched))

    def record(self, access: Access, warp: Observer, touched: Cells, unchanged: Unchanged | None = None) -> None:
        if self.shadow is None:
            self.shadow = PagedShadow(
                "global", len(self.data) // CELL_BYTES, lambda cell, byte: self.describe(cell * CELL_BYTES + byte)
            )
            while self._early_reads:
                read, cells = self._early_reads.popleft()
                self.shadow.remember_read(read, cells())
        super().record(access, warp, touched, unchanged)
        self.plain_writes += not access.strong

    def describe(self, offset: int) -> str:
        return f"byte {self.base + offset - self.start} of {self.name}"


class GlobalMemory:
    """The launch's buffers, at their host addresses, so that pointers inside structs and tensor maps are valid."""

    def __init__(self, arrays: list[tuple[str, Array]], bank: int) -> None:
        self.bank = bank  # the address of the parameters and constants
        self._arrays = arrays  # keeps the memory alive
        extents = [
            Extent(*np.lib.array_utils.byte_bounds(array), name, array.flags.writeable)
            for name, array in arrays
            if array.size
        ]
        groups: list[list[Extent]] = []
        for extent in sorted(extents):
            if groups and extent.start < max(other.end for other in groups[-1]):
                groups[-1].append(extent)
            else:
                groups.append([extent])
        self.buffers = [Buffer(group) for group in groups]
        self._starts = [buffer.start for buffer in self.buffers]

    def mark_in_use(self, arrays: Sequence[Array]) -> None:
        for start, end in map(np.lib.array_utils.byte_bounds, arrays):
            for buffer in self.buffers:
                buffer.in_use += [(start, end)] * (start < buffer.end and buffer.start < end)

    def find(self, start: int, end: int) -> Buffer | None:
        """The buffer that holds all of these bytes."""
        index = bisect.bisect_right(self._starts, start) - 1
        return self.buffers[index] if index >= 0 and end <= self.buffers[index].end else None

    def explain(self, start: int, end: int) -> str:
        """Say how a range misses the buffers."""
        if 0 <= start < 1 << 24 or not self.buffers:
            return f"address {start:#x} is in no array; a pointer may be null"
        nearest = min(self.buffers, key=lambda buffer: max(buffer.start - start, end - buffer.end))
        first, last = start - nearest.start, end - 1 - nearest.start
        return f"bytes {first} to {last} of {nearest.name}, which has {nearest.end - nearest.start} bytes"
