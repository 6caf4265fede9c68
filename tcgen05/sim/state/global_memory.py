"""Global memory: the host's own arrays, at their own addresses."""

from __future__ import annotations

import bisect
import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from descriptors.integers import round_up
from tcgen05.sim.findings import Site
from tcgen05.sim.lanes import Array
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.races.cells import CELL_BYTES, Cells, bytes_of_cells
from tcgen05.sim.races.observer import Observer
from tcgen05.sim.races.shadow import NumberedShadow, Unchanged
from tcgen05.sim.state.memory import WIDEST_ACCESS, Memory
from tcgen05.sim.state.poison import Fetched, Twin

_MAX_LOGGED_READS = 1 << 15


class Allocation(NamedTuple):
    """Device memory that has a name, and that may not all have been written yet."""

    name: str
    data: Array
    written: Array | None = None
    """A bool for each byte of `data`, which stores set in place. Where it is false, a load gives poison."""


class Extent(NamedTuple):
    """The host bytes that one array spans."""

    start: int
    end: int
    name: str
    writable: bool
    written: Array | None


class Buffer(Memory):
    """The global memory under one array, or under several that overlap."""

    def __init__(self, extents: list[Extent], in_use: list[tuple[int, int]]) -> None:
        self.extents = extents
        self.start, self.end = extents[0].start, max(extent.end for extent in extents)
        self.name = extents[0].name
        self.in_use = [(first, last) for first, last in in_use if first < self.end and self.start < last]
        self.plain_writes = 0  # a spin lock's own attempts are not among them
        self.read_only = not any(extent.writable for extent in extents)
        self.all_writable = all(extent.writable for extent in extents)
        # The view is rounded outwards so that it can be indexed in aligned units. The extra bytes are never touched.
        self.base = self.start // WIDEST_ACCESS * WIDEST_ACCESS
        # A GPU's allocator starts an array on a sector, and NumPy's only on 16 bytes.
        self.sector_start = self.start // CELL_BYTES * CELL_BYTES - self.base
        size = round_up(self.end - self.base, WIDEST_ACCESS)
        super().__init__(np.asarray(memoryview((ctypes.c_uint8 * size).from_address(self.base))), None)
        self._early_reads: deque[tuple[Access, Callable[[], Cells]]] = deque(maxlen=_MAX_LOGGED_READS)
        self._tracked = next((each for each in extents if each.written is not None and not each.written.all()), None)

    def fetch(self, warp: Observer, size: int, elements: Array) -> Fetched:
        """Some `size`-byte elements, with poison for the bytes that nothing has written."""
        values = self.units(size)[0].take(elements)
        if not self._tracked or (known := self._flags(elements[..., None] * size + np.arange(size))).all():
            return Fetched(values)
        data = values[..., None].view(np.uint8)
        ones, zeros = (np.where(known, data, np.uint8(fill)).view(values.dtype)[..., 0] for fill in (0xFF, 0))
        return Fetched(ones, Twin(zeros, self._reading_unwritten(warp)))

    def unwritten(self, warp: Observer, touched: Cells) -> Site | None:
        """The origin of the poison, if some of these bytes were never written."""
        fresh = self._tracked and not self._flags(bytes_of_cells(touched)).all()
        return self._reading_unwritten(warp) if fresh else None

    def _flags(self, offsets: Array, setting: bool = False) -> Array:
        assert self._tracked and self._tracked.written is not None
        places = offsets + (self.base - self._tracked.start)
        if setting:
            self._tracked.written.put(places, True, mode="clip")
        return self._tracked.written.take(places, mode="clip")

    def _reading_unwritten(self, warp: Observer) -> Site:
        return warp.site(f"reads bytes of {self.name} that nothing has written")

    def is_writable(self, start: int, end: int) -> bool:
        return any(extent.writable and extent.start <= start and end <= extent.end for extent in self.extents)

    def record_read(self, access: Access, warp: Observer, touched: Callable[[], Cells]) -> None:
        """Most buffers are never written, so their reads are only logged until the first write."""
        if self.shadow:
            self.shadow.record(access, warp, touched())
        elif not self.read_only:
            self._early_reads.append((access, touched))

    def record(self, access: Access, warp: Observer, touched: Cells, unchanged: Unchanged | None = None) -> None:
        if self.shadow is None:
            self.shadow = NumberedShadow(
                "global", len(self.data) // CELL_BYTES, lambda cell, byte: self.describe(cell * CELL_BYTES + byte)
            )
            while self._early_reads:
                read, cells = self._early_reads.popleft()
                self.shadow.remember_read(read, cells())
        super().record(access, warp, touched, unchanged)
        self.plain_writes += not access.strong
        if self._tracked and access.writes:
            self._flags(bytes_of_cells(touched), setting=True)

    def describe(self, offset: int) -> str:
        return f"byte {self.base + offset - self.start} of {self.name}"


class GlobalMemory:
    """The launch's buffers, at their host addresses, so that pointers inside structs and tensor maps are valid."""

    def __init__(self, allocations: list[Allocation], bank: int, grid_workspace: int) -> None:
        self.bank = bank  # the address of the parameters and constants
        self.grid_workspace = grid_workspace  # where a cooperative launch keeps its barrier
        self._allocations = allocations  # keeps the memory alive
        extents = [
            Extent(*byte_bounds(data), name, data.flags.writeable, written)
            for name, data, written in allocations
            if data.size
        ]
        self._groups: list[list[Extent]] = []
        self._starts: list[int] = []
        self._ends: list[int] = []
        for extent in sorted(extents, key=itemgetter(0, 1, 2)):
            if self._ends and extent.start < self._ends[-1]:
                self._groups[-1].append(extent)
                self._ends[-1] = max(self._ends[-1], extent.end)
            else:
                self._groups.append([extent])
                self._starts.append(extent.start)
                self._ends.append(extent.end)
        self._buffers: dict[int, Buffer] = {}  # made when they are first touched, since most may never be
        self._in_use: list[tuple[int, int]] = []

    def mark_in_use(self, arrays: Sequence[Array]) -> None:
        """These belong to the kernel that a dependent launch overlaps."""
        self._in_use = list(map(byte_bounds, arrays))

    @property
    def plain_writes(self) -> int:
        return sum(buffer.plain_writes for buffer in self._buffers.values())

    def find(self, start: int, end: int) -> Buffer | None:
        """The buffer that holds all of these bytes."""
        index = bisect.bisect_right(self._starts, start) - 1
        if index < 0 or end > self._ends[index]:
            return None
        if index not in self._buffers:
            self._buffers[index] = Buffer(self._groups[index], self._in_use)
        return self._buffers[index]

    def explain(self, start: int, end: int) -> str:
        """Say how a range misses the buffers."""
        if 0 <= start < 1 << 24 or not self._groups:
            return f"address {start:#x}, which is in no array; a pointer may be null"
        nearest = min(range(len(self._groups)), key=lambda n: max(self._starts[n] - start, end - self._ends[n]))
        origin, name = self._starts[nearest], self._groups[nearest][0].name
        if max(origin - start, end - self._ends[nearest]) > 1 << 20:
            return f"address {start:#x}, which is far from every array"
        return f"bytes {start - origin} to {end - 1 - origin} of {name}, which has {self._ends[nearest] - origin} bytes"
