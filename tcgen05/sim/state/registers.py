"""A warp's registers: one array of 32 lanes for each slot, with its poison and what has yet to deliver it."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from tcgen05.sim.findings import SimulationError, Site
from tcgen05.sim.lanes import ALL_LANES, WARP_SIZE, Array, differs, flags_of, lanes_of, lowest
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.state.poison import Fetched, Twin


class RegisterFile:
    def __init__(self) -> None:
        self.registers: list[Array] = []
        self.twins: dict[int, Twin] = {}
        self.in_flight: dict[int, Access] = {}  # registers that a wgmma or a tcgen05.ld has yet to deliver
        self._last_delivery: tuple[Array, list[Array]] = (np.empty(0), [])

    def write(self, slot: int, value: Array, mask: int) -> None:
        if mask != ALL_LANES:
            value = np.where(flags_of(mask), value, self.registers[slot])
        self.registers[slot] = value
        if slot in self.twins:
            self.poison(slot, value, mask, self.twins[slot].origin)
        if self.in_flight:
            self.in_flight.pop(slot, None)

    def poison(self, slot: int, twin: Array, mask: int, origin: Site | str) -> None:
        """Give the lanes of a register that was just written their other value."""
        value = self.registers[slot]
        if mask != ALL_LANES:
            twin = np.where(flags_of(mask), twin, self.twins[slot].value if slot in self.twins else value)
        if differs(twin, value):
            self.twins[slot] = Twin(twin, origin)
        else:
            self.twins.pop(slot, None)

    def read_block(self, slots: Sequence[int]) -> Array:
        """Registers of one width, as rows."""
        registers = self.registers
        # In a chain of wgmmas, each reads just the rows that the one before delivered.
        block, rows = self._last_delivery
        if len(rows) == len(slots) and all(map(operator.is_, rows, map(registers.__getitem__, slots))):
            return block
        joined = b"".join([registers[slot].tobytes() for slot in slots])  # faster than concatenating
        return np.ndarray((len(slots), WARP_SIZE), registers[slots[0]].dtype, joined)

    def twin_block(self, slots: Sequence[int]) -> Twin | None:
        """The rows' other values, if any is poisoned."""
        if not self.twins or self.twins.keys().isdisjoint(slots):
            return None
        origin = next(self.twins[slot].origin for slot in slots if slot in self.twins)
        return Twin(np.array([self.twins[s].value if s in self.twins else self.registers[s] for s in slots]), origin)

    def fetch(self, slots: Sequence[int]) -> Fetched:
        return Fetched(self.read_block(slots), self.twin_block(slots))

    def write_block(self, slots: Sequence[int], rows: Array, mask: int, twin: Twin | None = None) -> None:
        if mask == ALL_LANES:
            self._replace(slots, rows)
            for slot in self.in_flight.keys() & slots if self.in_flight else ():
                del self.in_flight[slot]
        else:
            for slot, row in zip(slots, rows, strict=True):
                self.write(slot, row, mask)
        if twin:
            self._poison_block(slots, twin, mask)

    def deliver_later(self, slots: Sequence[int], rows: Array, twin: Twin | None, source: Access) -> None:
        """Write every lane of registers that must not be read until `source` has been waited for."""
        self._last_delivery = (rows, list(rows))
        self._replace(slots, self._last_delivery[1])
        self.in_flight.update(dict.fromkeys(slots, source))
        if twin:
            self._poison_block(slots, twin, ALL_LANES)

    def _replace(self, slots: Sequence[int], rows: Array | list[Array]) -> None:
        registers = self.registers
        for slot, row in zip(slots, rows, strict=True):
            registers[slot] = row
        for slot in self.twins.keys() & slots if self.twins else ():
            del self.twins[slot]

    def _poison_block(self, slots: Sequence[int], twin: Twin, mask: int) -> None:
        for slot, row in zip(slots, twin.value, strict=True):
            self.poison(slot, row, mask, twin.origin)

    def is_uniform(self, slot: int, mask: int) -> bool:
        register = self.registers[slot]
        active = (register if mask == ALL_LANES else register[flags_of(mask)]).tobytes()
        return active == active[: register.itemsize] * mask.bit_count()

    def lane_groups(self, mask: int, *slots: int) -> list[tuple[int, int]]:
        """The sets of lanes that agree on these operands, each as its first lane and its mask."""
        if not mask & (mask - 1) or all(self.is_uniform(slot, mask) for slot in slots):
            return [(lowest(mask), mask)]
        groups: dict[tuple[int, ...], int] = {}
        for lane in lanes_of(mask):
            key = tuple(self.registers[slot].item(lane) for slot in slots)
            groups[key] = groups.get(key, 0) | 1 << lane
        return [(lowest(lanes), lanes) for lanes in groups.values()]

    def uniform(self, slot: int, mask: int) -> int:
        """The value of an operand on which the lanes must agree."""
        if not self.is_uniform(slot, mask):
            values = sorted(set(self.registers[slot][flags_of(mask)].tolist()))
            listed = ", ".join(f"{value:#x}" for value in values[:4])
            raise SimulationError("divergence", f"every lane must pass the same operand, but they pass {listed}")
        return int(self.registers[slot].item(lowest(mask)))
