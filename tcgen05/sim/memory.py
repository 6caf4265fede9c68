"""Byte-addressed memories: a CTA's shared memory, a warp's local memory and the launch's global buffers.

Unwritten memory is poison. It has two values, `data` (all ones) and `twin` (zeros), which a write makes equal.
Whatever is computed from poison is computed from both, and it is an error only where the two results differ and
matter: in an address, a branch or global memory. So a kernel may load padding that it then throws away.
"""

from __future__ import annotations

import bisect
import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from descriptors.integers import round_up

from .clocks import Clock
from .findings import Site
from .hazards import Access, Actor
from .lanes import Array
from .shadow import CELL_BYTES, Cells, PagedShadow, Shadow, Unchanged

if TYPE_CHECKING:
    from .warp import Warp

# Generic addresses. Global, constant and parameter addresses are the host's own, which lie below both windows.
SHARED_WINDOW = 0x7E << 56
LOCAL_WINDOW = 0x7F << 56
RANK_SHIFT = 24  # a shared address carries its CTA's rank in the cluster above this bit, as on hardware
OFFSET_MASK = (1 << RANK_SHIFT) - 1

_WIDEST_ACCESS = 32
_MAX_LOGGED_READS = 1 << 15


class Signal(NamedTuple):
    """What an acquire learns from a flag: the clock of the releases that wrote it."""

    clock: Clock
    actor: Actor
    scope: str


class Memory:
    shadow: Shadow | None = None

    def __init__(self, data: Array, twin: Array | None) -> None:
        self.data = data
        self.twin = twin
        self.poison_origin: Site | str | None = None  # the read behind the poison that was last stored here
        self.version = 0  # counts writes, to wake the warps that poll
        self.signals: dict[int, Signal] = {}
        self._views: dict[int, tuple[Array, Array | None]] = {}

    def units(self, size: int) -> tuple[Array, Array | None]:
        """`data` and `twin` as arrays of `size`-byte elements."""
        if size not in self._views:
            dtype = f"V{size}"
            self._views[size] = (self.data.view(dtype), None if self.twin is None else self.twin.view(dtype))
        return self._views[size]

    def record(self, access: Access, warp: Warp, touched: Cells, unchanged: Unchanged | None = None) -> None:
        self.version += access.writes
        if self.shadow:
            self.shadow.record(access, warp, touched, unchanged)

    def describe(self, offset: int) -> str:
        return self.shadow.describe(*divmod(offset, CELL_BYTES)) if self.shadow else "local memory"

    def origin_of_poison(self, warp: Warp, touched: Cells) -> Site | str:
        if self.poison_origin and (self.shadow is None or self.shadow.writers(touched)):
            return self.poison_origin
        return warp.site(f"reads {self.shadow.space if self.shadow else 'local'} memory that nothing has written")


def poisoned(size: int) -> tuple[Array, Array]:
    size = round_up(size, _WIDEST_ACCESS)
    return np.full(size, 0xFF, np.uint8), np.zeros(size, np.uint8)


class SharedMemory(Memory):
    shadow: Shadow
    twin: Array

    def __init__(self, start: int, end: int, cta: tuple[int, int, int]) -> None:
        super().__init__(*poisoned(end))
        self.start = start
        self.end = end
        self.shadow = Shadow(
            "shared",
            len(self.data) // CELL_BYTES,
            lambda cell, byte: f"shared memory at {cell * CELL_BYTES + byte:#x} of CTA {cta}",
        )

    def check_range(self, warp: Warp, start: int, end: int) -> None:
        if start < self.start or end > self.end:
            held = f"{self.end - self.start} bytes from {self.start:#x}"
            message = f"shared bytes {start:#x} to {end - 1:#x} are outside the CTA's {held}: check shared_bytes"
            raise warp.error("out-of-bounds", message)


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
        self.read_only = not any(extent.writable for extent in extents)
        # The view is rounded outwards so that it can be indexed in aligned units. The extra bytes are never touched.
        self.base = self.start // _WIDEST_ACCESS * _WIDEST_ACCESS
        size = round_up(self.end - self.base, _WIDEST_ACCESS)
        super().__init__(np.asarray(memoryview((ctypes.c_uint8 * size).from_address(self.base))), None)
        self._early_reads: deque[tuple[Access, Callable[[], Cells]]] = deque(maxlen=_MAX_LOGGED_READS)

    def is_writable(self, start: int, end: int) -> bool:
        return any(extent.writable and extent.start <= start and end <= extent.end for extent in self.extents) or all(
            extent.writable for extent in self.extents
        )

    def record_read(self, access: Access, warp: Warp, touched: Callable[[], Cells]) -> None:
        """Most buffers are never written, so their reads are only logged until the first write."""
        if self.shadow:
            self.shadow.record(access, warp, touched())
        elif not self.read_only:
            self._early_reads.append((access, touched))

    def record(self, access: Access, warp: Warp, touched: Cells, unchanged: Unchanged | None = None) -> None:
        if self.shadow is None:
            self.shadow = PagedShadow(
                "global", len(self.data) // CELL_BYTES, lambda cell, byte: self.describe(cell * CELL_BYTES + byte)
            )
            while self._early_reads:
                read, cells = self._early_reads.popleft()
                self.shadow.remember_read(read, cells())
        super().record(access, warp, touched, unchanged)
        warp.machine.progress += not access.strong

    def describe(self, offset: int) -> str:
        return f"byte {self.base + offset - self.start} of {self.name}"


class GlobalMemory:
    """The launch's buffers, at their host addresses, so that pointers inside structs and tensor maps are valid."""

    def __init__(self, arrays: list[tuple[str, Array]]) -> None:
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
