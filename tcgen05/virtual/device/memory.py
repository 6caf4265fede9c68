"""Device memory. It is the host's own, with a record of which bytes have been written and which blocks are freed."""

import bisect
import ctypes
import itertools
import mmap
from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tcgen05.virtual.device.errors import CudaError, require

Bytes = NDArray[np.uint8]
Kind = Literal["device", "managed", "pinned", "registered", "variable"]

POISON = 0xFF  # a NaN in most float formats, so that a result which nothing wrote passes no check
_POISONED_BYTES = 64 << 20  # the rest of a larger block takes no room until it is used
_GUARD_BYTES = 1 << 20  # after each block, so that an overrun does not land in the next
_QUARANTINED_BLOCKS = 8192  # the addresses of this many freed blocks are not used again
_MAP_NORESERVE = 0x4000


def bytes_at(address: int, size: int) -> Bytes:
    return np.asarray(memoryview((ctypes.c_uint8 * size).from_address(address)))


def _reserve(size: int) -> mmap.mmap:
    """Zeroed pages, which take no room until they are touched."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)


@dataclass(eq=False)
class Block:
    """One allocation."""

    number: int
    kind: Kind
    address: int
    data: Bytes
    pages: mmap.mmap | None = None
    written: NDArray[np.bool_] | None = None
    """A flag for each byte. None means that all are written, or that the host may write them unseen."""
    context: object = None

    @property
    def end(self) -> int:
        return self.address + self.data.size

    @property
    def name(self) -> str:
        return f"{self.kind} allocation {self.number}"

    def poison(self) -> None:
        self.data[:_POISONED_BYTES] = POISON
        self.written = np.frombuffer(_reserve(self.data.size), np.bool_)

    def mark_written(self, address: int, size: int) -> None:
        if size == self.data.size:
            self.written = None
        elif self.written is not None:
            self.written[address - self.address :][:size] = True


class Memory:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = self.peak = 0
        self.blocks: list[Block] = []  # in order of address
        self._freed: deque[Block] = deque(maxlen=_QUARANTINED_BLOCKS)
        self._numbers = itertools.count(1)

    def allocate(self, size: int, kind: Kind = "device", context: object = None) -> Block:
        free = self.capacity - self.used
        require(size <= free, f"{size} bytes were asked for, and {free} are free", "OUT_OF_MEMORY")
        try:
            pages = _reserve(size + _GUARD_BYTES)
        except OSError as error:
            raise CudaError("OUT_OF_MEMORY", f"this machine cannot map {size} bytes: {error}") from None
        data = np.frombuffer(pages, np.uint8, size)
        block = Block(next(self._numbers), kind, data.ctypes.data, data, pages, context=context)
        self.restore(block)
        return block

    def adopt(self, data: Bytes, kind: Kind) -> Block:
        """Let kernels reach memory that belongs to someone else."""
        block = Block(next(self._numbers), kind, data.ctypes.data, data)
        self.restore(block)
        return block

    def restore(self, block: Block) -> None:
        """Make a block usable and fresh. A graph does this to its allocations each time that it runs."""
        if self.find(block.address) is not block:
            bisect.insort(self.blocks, block, key=lambda other: other.address)
            self._count(block, +1)
        if block.kind == "device":
            block.poison()

    def free(self, block: Block) -> None:
        if self.find(block.address) is block:
            self.blocks.remove(block)
            self._count(block, -1)
            if block.pages is not None:
                block.pages.madvise(mmap.MADV_DONTNEED)
                block.written = None
                self._freed.append(block)

    def find(self, address: int) -> Block | None:
        index = bisect.bisect_right(self.blocks, address, key=lambda block: block.address)
        return self.blocks[index - 1] if index and address < self.blocks[index - 1].end else None

    def find_freed(self, address: int) -> Block | None:
        return next((block for block in self._freed if block.address <= address < block.end), None)

    def holding(self, address: int, size: int, may_be_host: bool = False) -> Block | None:
        """The block that holds all of a range. Where that is allowed, None stands for the host's ordinary memory."""
        if block := self.find(address):
            first = address - block.address
            span = f"bytes {first} to {first + size - 1}"
            require(address + size <= block.end, f"{span} overrun {block.name}, which has {block.data.size}")
        elif not (may_be_host and address) or self.find_freed(address):
            raise CudaError("INVALID_VALUE", self.describe_stray(address))
        return block

    def describe_stray(self, address: int) -> str:
        freed = self.find_freed(address)
        return f"{address:#x} is in {freed.name}, which was freed" if freed else f"{address:#x} is in no allocation"

    def copy(self, target: int, source: int, size: int) -> None:
        """Copy bytes, and with them whether each was ever written."""
        into, out_of = self.holding(target, size, may_be_host=True), self.holding(source, size, may_be_host=True)
        ctypes.memmove(target, source, size)
        if into and into.written is not None and out_of and out_of.written is not None:
            into.written[target - into.address :][:size] = out_of.written[source - out_of.address :][:size]
        elif into:
            into.mark_written(target, size)

    def fill(self, target: int, pattern: np.generic, count: int) -> None:
        size = count * pattern.nbytes
        if block := self.holding(target, size):
            bytes_at(target, size).view(pattern.dtype)[:] = pattern
            block.mark_written(target, size)

    def _count(self, block: Block, sign: int) -> None:
        if block.kind in ("device", "managed"):
            self.used += sign * block.data.size
            self.peak = max(self.peak, self.used)
