"""From a warp's addresses to the bytes that they touch, and loads and stores of those bytes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tcgen05.sim.counters import Work
from tcgen05.sim.decode.decoder import Address
from tcgen05.sim.lanes import ALL_LANES, LANE, Array, differs, distinct, flags_of, lowest, mask_of
from tcgen05.sim.races.accesses import Access, Spread
from tcgen05.sim.races.cells import CELL_BYTES, Cells, cells_of_bytes
from tcgen05.sim.state.global_memory import Buffer
from tcgen05.sim.state.memory import LOCAL_WINDOW, OFFSET_MASK, RANK_SHIFT, SHARED_WINDOW, Memory, SharedMemory
from tcgen05.sim.state.poison import Fetched, Twin
from tcgen05.sim.state.tally import SECTOR_BYTES, global_work, shared_work
from tcgen05.sim.state.warp import Warp

_WINDOW_SHIFT = 56


class Pattern(Spread):
    """The places of a warp's access, counted from some origin. Loops and CTAs repeat them, so each is analysed once."""

    def __init__(self, addresses: bytes, offset: int, mask: int, size: int) -> None:
        if len(addresses) == 4 * len(LANE):
            starts = (np.frombuffer(addresses, np.uint32).astype(np.int64) + offset) & 0xFFFFFFFF
        else:
            starts = np.frombuffer(addresses, np.int64) + offset
        starts = starts if mask == ALL_LANES else np.where(flags_of(mask), starts, starts[lowest(mask)])
        places = distinct(starts)
        super().__init__(mask, starts, size, overlaps=len(places) < mask.bit_count())
        self.start, self.end = int(places[0]), int(places[-1]) + size
        self.misaligned = bool(np.count_nonzero(places % size))
        self.elements = starts // size
        pieces = places if size <= CELL_BYTES else np.concatenate([places, places + CELL_BYTES])
        self.cells = () if self.misaligned else cells_of_bytes(pieces, min(size, CELL_BYTES))
        self.work: dict[tuple[str, int], Work] = {}

    def count(self, manner: str, shift: int) -> Work:
        """`shift` is the origin's place in a sector of global memory, or -1 for shared memory."""
        lanes = (self.starts.tolist(), self.mask, self.size, manner)
        self.work[manner, shift] = shared_work(*lanes) if shift < 0 else global_work(*lanes, shift)
        return self.work[manner, shift]


_pattern = lru_cache(maxsize=1 << 13)(Pattern)


@dataclass(slots=True)
class Span:
    """The part of one instruction's access that falls in one memory."""

    memory: Memory
    mask: int
    size: int  # bytes for each lane
    pattern: Pattern
    origin: int
    elements: Array  # each lane's element of that size; an inactive lane repeats an active one's

    def cells(self) -> Cells:
        """Worked out only if they are wanted, since a buffer that nothing writes has no history."""
        if not self.origin:
            return self.pattern.cells
        return [(part, cells + self.origin // CELL_BYTES) for part, cells in self.pattern.cells]


def locate(warp: Warp, space: str, address: Address, mask: int, size: int, writes: bool) -> list[Span]:
    return locate_at(warp, space, warp.registers[address.base], address.offset, mask, size, writes)


def locate_at(warp: Warp, space: str, values: Array, offset: int, mask: int, size: int, writes: bool) -> list[Span]:
    if space in ("cta", "cluster"):
        return _in_shared(warp, values, offset, mask, size, space == "cta")
    values = values.astype(np.uint64, copy=False)
    if space in ("global", "bank"):
        return _in_global(
            warp, values, offset + (warp.machine.memory.bank if space == "bank" else 0), mask, size, writes
        )
    if space == "local":
        return _in_local(warp, values, offset, mask, size)
    spans = []
    windows = values >> _WINDOW_SHIFT
    if shared := mask & mask_of(windows == SHARED_WINDOW >> _WINDOW_SHIFT):
        spans += _in_shared(warp, values - SHARED_WINDOW, offset, shared, size, False)
    if local := mask & mask_of(windows == LOCAL_WINDOW >> _WINDOW_SHIFT):
        spans += _in_local(warp, values - LOCAL_WINDOW, offset, local, size)
    if rest := mask & ~shared & ~local:
        spans += _in_global(warp, values, offset, rest, size, writes)
    return spans


def shared_address(warp: Warp, space: str, address: Address, lane: int) -> int:
    """One lane's shared address, from an operand that may be generic."""
    value = address.at(warp, lane)
    if space == "generic" and value >> _WINDOW_SHIFT != SHARED_WINDOW >> _WINDOW_SHIFT:
        raise warp.error("out-of-bounds", f"the generic address {value:#x} is not in shared memory")
    return value & 0xFFFFFFFF


def own_offset(warp: Warp, address: int) -> int:
    """The offset of a shared::cta address, which carries the CTA's own rank."""
    if address >> RANK_SHIFT != warp.cta.rank:
        in_cluster = address >> RANK_SHIFT < len(warp.cluster.ctas)
        message = f"the shared::cta address {address:#x} is not in this CTA, whose rank is {warp.cta.rank}"
        raise warp.error("cluster" if in_cluster else "out-of-bounds", message)
    return address & OFFSET_MASK


def buffer_at(warp: Warp, start: int, end: int, writes: bool, nbytes: int | None = None) -> Buffer:
    """The buffer under an access from `start` to `end`. If that has gaps, `nbytes` is what it touches."""
    memory = warp.machine.memory
    buffer = memory.find(start, end)
    if buffer is None:
        raise warp.error("out-of-bounds", f"the kernel {'writes' if writes else 'reads'} {memory.explain(start, end)}")
    if writes and not buffer.all_writable and not buffer.is_writable(start, end):
        raise warp.error("out-of-bounds", f"the kernel writes {buffer.name}, which is read-only")
    overlaps = buffer.in_use and any(first < end and start < last for first, last in buffer.in_use)
    if overlaps and not warp.clock.knows(warp.cluster.number, warp.cluster.previous_grid, 1):
        message = f"the kernel before may still be using {buffer.name}: execute griddepcontrol.wait first"
        warp.log.fail(warp.error("race", message))
    warp.machine.work.note_access(buffer, start - buffer.base, nbytes or end - start, writes)
    return buffer


def _in_shared(warp: Warp, values: Array, offset: int, mask: int, size: int, own: bool) -> list[Span]:
    cta, first = warp.cta, (values.item(0 if mask & 1 else lowest(mask)) + offset) & 0xFFFFFFFF
    if first >> RANK_SHIFT != cta.rank:
        if own:
            own_offset(warp, first)
        cta, _ = warp.cluster.cta_at(warp, first)
    narrow = values if values.itemsize == 4 else values.astype(np.uint32)
    pattern = _pattern(narrow.tobytes(), offset - (cta.rank << RANK_SHIFT), mask, size)
    if pattern.end > cta.shared.end or pattern.start < cta.shared.start:
        here = mask & mask_of((narrow + np.uint32(offset % 2**32)) >> RANK_SHIFT == cta.rank)
        if here != mask:
            return [span for part in (here, mask & ~here) for span in _in_shared(warp, values, offset, part, size, own)]
        cta.shared.check_range(warp, pattern.start, pattern.end)
    if cta is not warp.cta:
        cta.life.visit(warp)
    return [_span(warp, cta.shared, pattern, 0, pattern.elements)]


def _in_global(warp: Warp, values: Array, offset: int, mask: int, size: int, writes: bool) -> list[Span]:
    first = values.item(lowest(mask)) + offset
    origin = first - first % max(size, CELL_BYTES)
    pattern = _pattern((values - (origin - offset) % 2**64).tobytes(), 0, mask, size)
    start, end = origin + pattern.start, origin + pattern.end
    if mask & (mask - 1) and warp.machine.memory.find(start, end) is None:
        buffer = buffer_at(warp, first, first + size, writes)
        here = mask & mask_of((values >= buffer.start - offset) & (values <= buffer.end - size - offset))
        return [span for part in (here, mask & ~here) for span in _in_global(warp, values, offset, part, size, writes)]
    buffer = buffer_at(warp, start, end, writes, size * mask.bit_count())
    shift = origin - buffer.base
    return [_span(warp, buffer, pattern, shift, pattern.elements + shift // size)]


def _in_local(warp: Warp, values: Array, offset: int, mask: int, size: int) -> list[Span]:
    pattern, frame = _pattern(values.tobytes(), offset, mask, size), warp.launch.local_bytes
    if pattern.start < 0 or pattern.end > frame:
        message = f"local bytes {pattern.start} to {pattern.end - 1} are outside the thread's {frame}"
        raise warp.error("out-of-bounds", message)
    return [_span(warp, warp.local, pattern, 0, pattern.elements + LANE * (frame // size))]


def _span(warp: Warp, memory: Memory, pattern: Pattern, origin: int, elements: Array) -> Span:
    size = pattern.size
    if pattern.misaligned:
        raise warp.error("out-of-bounds", f"a misaligned address: an access of {size} bytes needs a multiple of {size}")
    return Span(memory, pattern.mask, size, pattern, origin, elements)


def note(warp: Warp, span: Span, access: Access, manner: str) -> None:
    """Count an access's work, and tell it which lane touches what. In a matrix, lanes only name the rows."""
    memory, pattern = span.memory, span.pattern
    if manner != "matrix":
        access.spread, access.origin = pattern, span.origin
    elif access.writes:
        access.jointly = True
    if type(memory) is Buffer and memory.start != warp.machine.memory.bank:
        key = (manner, (span.origin - memory.sector_start) % SECTOR_BYTES)
    elif type(memory) is SharedMemory:
        key = (manner, -1)
    else:
        return  # parameters, constants and local memory
    work = pattern.work.get(key) or pattern.count(*key)
    warp.tally[warp.instruction, work] += 1


def load(warp: Warp, span: Span, access: Access, manner: str = "load") -> Fetched:
    """Each lane's bytes, as one opaque element."""
    memory = span.memory
    note(warp, span, access, manner)
    if isinstance(memory, Buffer):
        memory.record_read(access, warp, span.cells)
        return memory.fetch(warp, span.size, span.elements)
    memory.record(access, warp, span.cells())
    data, twin = memory.units(span.size)
    values = data[span.elements]
    if twin is None or not differs(others := twin[span.elements], values):
        return Fetched(values)
    return Fetched(values, Twin(others, memory.origin_of_poison(warp, span.cells())))


def store(warp: Warp, span: Span, access: Access, values: Array, poison: Twin | None, manner: str = "store") -> None:
    note(warp, span, access, manner)
    memory, index, others = span.memory, span.elements, poison.value if poison else values
    if span.mask != ALL_LANES:
        active = flags_of(span.mask)
        index, values, others = index[active], values[active], others[active]
    data, twin = memory.units(span.size)

    def unchanged(cell: int, part: int) -> bool:
        inside = (index * span.size // CELL_BYTES == cell) | (span.size > CELL_BYTES)
        return not differs(data[index[inside]], values[inside])

    if poison and differs(others, values):
        if twin is None:
            warp.poison_escapes("a value stored to global memory", poison.origin)
        memory.poison_origin = poison.origin
    else:
        access.defined = True
    memory.record(access, warp, span.cells(), unchanged)
    data[index] = values
    if twin is not None:
        twin[index] = others
    if span.pattern.overlaps and not access.strong and differs(data[index], values):
        warp.log.fail(warp.error("race", "lanes of one warp store different values to the same address"))
