"""The stores to shared memory that one run of arithmetic makes. If they fill whole cells, they go as one access."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from tcgen05.sim.counters import Work
from tcgen05.sim.decode.op import SharedStore, StoreForm
from tcgen05.sim.instructions.addressing import Pattern, locate_at, store
from tcgen05.sim.lanes import OPAQUE, WARP_SIZE, Array, distinct, flags_of, joined_bytes
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.races.accesses import Spread
from tcgen05.sim.races.cells import CELL, CELL_BYTES
from tcgen05.sim.state.warp import Warp

_MAX_PLANS = 4096


class _Shuffle(NamedTuple):
    """Where the bytes of some stores' registers go."""

    cells: Array
    sources: Array  # for each unit of those cells, its place among the registers' units
    unit: np.dtype
    cells_of_each: list[Array]


class _Plan(NamedTuple):
    shuffle: _Shuffle
    members: tuple[tuple[Instruction, Spread | None, Array], ...]
    work: list[tuple[Instruction, Work]]


class Bursts:
    """A launch's plans, by the stores and their addresses. Addresses met only once have none."""

    def __init__(self) -> None:
        self._plans: dict[tuple[object, int, bytes], _Plan | None] = {}
        self._met: set[bytes] = set()

    def store(self, warp: Warp, stores: tuple[SharedStore, ...], addresses: Sequence[Array], data: bytes) -> None:
        """`data` has the stores' registers, one after another."""
        key = (stores[0], warp.cta.rank, places := joined_bytes(addresses))
        if plan := self._plans.get(key):
            (cells, sources, unit, _), members, work = plan
            access, shared = warp.access(True), warp.cta.shared
            access.members, access.defined = members, True
            if shared.shadow.try_write(access, warp, cells):
                values = np.frombuffer(data, unit).take(sources).view(CELL)
                shared.put_cells(cells, values, values)
                for each in work:
                    warp.tally[each] += 1
                return
        patterns = _store_one_by_one(warp, stores, addresses, data)
        if len(stores) > 1 and key not in self._plans:
            if len(self._met) + len(self._plans) > _MAX_PLANS:
                self._plans, self._met = {}, set()
            if places in self._met:
                self._plans[key] = _plan(stores, patterns)
            self._met.add(places)


def _store_one_by_one(
    warp: Warp, stores: tuple[SharedStore, ...], addresses: Sequence[Array], data: bytes
) -> tuple[Pattern, ...]:
    patterns, first = [], 0
    for each, address in zip(stores, addresses, strict=True):
        warp.instruction, form = each.instruction, each.form
        (span,) = locate_at(warp, "cta", address, each.offset, form.lanes, form.size, writes=True)
        rows = np.ndarray((form.registers, WARP_SIZE), form.storage, data, first)
        first += rows.nbytes
        store(warp, span, warp.access(True), form.arrange(rows), None, form.manner)
        patterns.append(span.pattern)
    return tuple(patterns)


def _plan(stores: tuple[SharedStore, ...], patterns: tuple[Pattern, ...]) -> _Plan | None:
    if not (shuffle := _shuffle(tuple(each.form for each in stores), patterns)):
        return None
    members = tuple(
        (each.instruction, None if each.form.manner == "matrix" else pattern, cells)
        for each, pattern, cells in zip(stores, patterns, shuffle.cells_of_each, strict=True)
    )
    work = [(each.instruction, at.work[each.form.manner, -1]) for each, at in zip(stores, patterns, strict=True)]
    return _Plan(shuffle, members, work)


@lru_cache(maxsize=256)
def _shuffle(forms: tuple[StoreForm, ...], patterns: tuple[Pattern, ...]) -> _Shuffle | None:
    """None unless the stores fill whole cells, each once."""
    places, sources, first = [], [], 0
    for form, pattern in zip(forms, patterns, strict=True):
        places.append((pattern.starts[flags_of(form.lanes), None] + np.arange(form.size)).ravel())
        sources.append(first + _byte_sources(form))
        first += form.registers * WARP_SIZE * form.storage.itemsize
    order = np.argsort(place := np.concatenate(places), kind="stable")
    cells, source = place[order][::CELL_BYTES] // CELL_BYTES, np.concatenate(sources)[order]
    whole = (cells[:, None] * CELL_BYTES + np.arange(CELL_BYTES)).ravel()
    if not np.array_equal(place[order], whole) or not np.diff(cells).all():
        return None
    unit = next(size for size in (4, 2, 1) if (source.reshape(-1, size) % size == np.arange(size)).all())
    return _Shuffle(cells, source[::unit] // unit, OPAQUE[unit], [distinct(each // CELL_BYTES) for each in places])


@cache
def _byte_sources(form: StoreForm) -> Array:
    """Where each stored byte lies in the registers, found by arranging the bytes' numbers: low byte, and then high."""
    numbers = np.arange(form.registers * WARP_SIZE * form.storage.itemsize)
    halves = [(numbers >> shift).astype(np.uint8).view(form.storage).reshape(-1, WARP_SIZE) for shift in (0, 8)]
    low, high = (form.arrange(half).view(np.uint8).reshape(WARP_SIZE, -1).astype(np.intp) for half in halves)
    return (low + (high << 8))[flags_of(form.lanes)].ravel()
