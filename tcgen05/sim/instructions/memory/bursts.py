"""The stores to shared memory that one run of arithmetic makes. If they fill whole cells, they go as one access."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tcgen05.sim.counters import Work
from tcgen05.sim.decode.op import SharedStore
from tcgen05.sim.instructions.addressing import Span, locate_at, store
from tcgen05.sim.lanes import OPAQUE, WARP_SIZE, Array, joined_bytes, lanes_of
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.accesses import Spread
from tcgen05.sim.races.cells import CELL_BYTES
from tcgen05.sim.state.warp import Warp

_MAX_PLANS = 4096


class _Plan(NamedTuple):
    cells: Array
    sources: Array  # for each unit of those cells, its place among the registers' units
    unit: np.dtype
    members: tuple[tuple[Instruction, Spread | None, Array], ...]
    work: list[tuple[Instruction, Work]]


class Bursts:
    """A launch's plans, by the stores and their addresses. Those met only once have none."""

    def __init__(self) -> None:
        self._plans: dict[tuple[object, int, bytes], _Plan | None] = {}
        self._met: set[tuple[object, int, bytes]] = set()

    def store(
        self, warp: Warp, stores: tuple[SharedStore, ...], addresses: Sequence[Array], data: Sequence[Array]
    ) -> None:
        key = (stores[0], warp.cta.rank, joined_bytes(addresses))
        if plan := self._plans.get(key):
            access, shared = warp.access(True), warp.cta.shared
            access.members, access.defined = plan.members, True
            if shared.shadow.try_write(access, warp, plan.cells):
                values = np.frombuffer(joined_bytes(data), plan.unit).take(plan.sources).view(OPAQUE[CELL_BYTES])
                shared.put_cells(plan.cells, values, values)
                warp.tally.update(plan.work)
                return
        spans = _store_one_by_one(warp, stores, addresses, data)
        if len(stores) > 1 and key not in self._plans:
            if len(self._met) > _MAX_PLANS:
                self._plans, self._met = {}, set()
            if key in self._met:
                self._plans[key] = _plan(stores, spans, data)
            self._met.add(key)


def _manner(each: SharedStore) -> str:
    return "matrix" if each.is_matrix else "store"


def _store_one_by_one(
    warp: Warp, stores: tuple[SharedStore, ...], addresses: Sequence[Array], data: Sequence[Array]
) -> list[Span]:
    spans, first = [], 0
    for each, address in zip(stores, addresses, strict=True):
        warp.instruction, rows = each.instruction, data[first : first + len(each.data)]
        first += len(rows)
        (span,) = locate_at(warp, "cta", address, each.offset, each.lanes, each.size, writes=True)
        block = np.ndarray((len(rows), WARP_SIZE), rows[0].dtype, joined_bytes(rows))
        store(warp, span, warp.access(True), each.arrange(block), None, _manner(each))
        spans.append(span)
    return spans


def _plan(stores: tuple[SharedStore, ...], spans: list[Span], data: Sequence[Array]) -> _Plan | None:
    """Follows each byte of the registers to its place, by arranging its number: the low byte, and then the high."""
    numbers = np.arange(sum(row.nbytes for row in data), dtype=np.uint32)
    places, sources, first, row = [], [], 0, 0
    for each, span in zip(stores, spans, strict=True):
        dtype, count = data[row].dtype, len(each.data) * data[row].nbytes
        halves = [(numbers[:count] >> shift).astype(np.uint8).view(dtype).reshape(-1, WARP_SIZE) for shift in (0, 8)]
        low, high = (each.arrange(half).view(np.uint8).reshape(WARP_SIZE, -1).astype(np.intp) for half in halves)
        lanes = list(lanes_of(each.lanes))
        sources.append((first + low + (high << 8))[lanes].ravel())
        places.append((span.pattern.starts[lanes, None] + np.arange(each.size)).ravel())
        first, row = first + count, row + len(each.data)
    order = np.argsort(place := np.concatenate(places))
    cells, source = place[order][::CELL_BYTES] // CELL_BYTES, np.concatenate(sources)[order]
    whole = (cells[:, None] * CELL_BYTES + np.arange(CELL_BYTES)).ravel()
    if not np.array_equal(place[order], whole) or not np.diff(cells).all():
        return None
    unit = next(size for size in (4, 2, 1) if (source.reshape(-1, size) % size == np.arange(size)).all())
    members = tuple(
        (each.instruction, None if each.is_matrix else span.pattern, np.unique(touched // CELL_BYTES))
        for each, span, touched in zip(stores, spans, places, strict=True)
    )
    work = [(each.instruction, span.pattern.work[_manner(each), -1]) for each, span in zip(stores, spans, strict=True)]
    return _Plan(cells, source[::unit] // unit, OPAQUE[unit], members, work)
