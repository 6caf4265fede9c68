"""A warp's registers: one array of 32 lanes for each slot, with its poison and what has yet to deliver it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tcgen05.sim.findings import SimulationError, Site
from tcgen05.sim.lanes import (
    ALL_LANES,
    WARP_SIZE,
    Array,
    common_value,
    differs,
    flags_of,
    joined_bytes,
    lanes_of,
    lowest,
)
from tcgen05.sim.numerics.tensor_core import Sums
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.state.poison import Fetched, Twin


@dataclass(slots=True, eq=False)
class Loan:
    """Registers that a wgmma or a tcgen05.ld goes on using until it has been waited for."""

    slots: frozenset[int]
    source: Access
    written: bool = True  # false for a wgmma's A
    # A chain of wgmmas keeps its sums as a matrix, and `unpack` puts that into the registers once they are wanted.
    sums: Sums | None = None
    unpack: Callable[[RegisterFile, Array], None] | None = None


class RegisterFile:
    def __init__(self) -> None:
        self.registers: list[Array] = []
        self.twins: dict[int, Twin] = {}
        self.loans: list[Loan] = []

    def write(self, slot: int, value: Array, mask: int) -> None:
        if mask != ALL_LANES:
            value = np.where(flags_of(mask), value, self.registers[slot])
        self.registers[slot] = value
        if slot in self.twins:
            self.poison(slot, value, mask, self.twins[slot].origin)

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
        joined = joined_bytes([registers[slot] for slot in slots])
        return np.ndarray((len(slots), WARP_SIZE), registers[slots[0]].dtype, joined)

    def twin_block(self, slots: Sequence[int]) -> Twin | None:
        """The rows' other values, if any is poisoned."""
        if not self.twins or self.twins.keys().isdisjoint(slots):
            return None
        origin = next(self.twins[slot].origin for slot in slots if slot in self.twins)
        return Twin(np.array([self.twins[s].value if s in self.twins else self.registers[s] for s in slots]), origin)

    def fetch(self, slots: Sequence[int]) -> Fetched:
        return Fetched(self.read_block(slots), self.twin_block(slots))

    def write_block(
        self, slots: Sequence[int], rows: Array | Sequence[Array], mask: int, twin: Twin | None = None
    ) -> None:
        if mask == ALL_LANES:
            self.replace(slots, rows)
        else:
            for slot, row in zip(slots, rows, strict=True):
                self.write(slot, row, mask)
        if twin:
            for slot, row in zip(slots, twin.value, strict=True):
                self.poison(slot, row, mask, twin.origin)

    def replace(self, slots: Sequence[int], rows: Array | Sequence[Array]) -> None:
        """Write every lane of some registers."""
        registers, twins = self.registers, self.twins
        for slot, row in zip(slots, rows):  # noqa: B905  (the check would double the cost of a short run)
            registers[slot] = row
        if twins and not twins.keys().isdisjoint(slots):
            for slot in twins.keys() & slots:
                del twins[slot]

    def settle(self, loan: Loan) -> None:
        """Bring a loan's registers up to date."""
        if loan.unpack and loan.sums is not None:
            loan.unpack(self, loan.sums.settled())
            loan.sums = None

    def take_back(self, slots: frozenset[int]) -> None:
        """These registers are about to be overwritten, so they are no longer lent."""
        for loan in [loan for loan in self.loans if not loan.slots.isdisjoint(slots)]:
            self.settle(loan)
            loan.slots -= slots
            if not loan.slots:
                self.loans.remove(loan)

    def is_uniform(self, slot: int, mask: int) -> bool:
        register = self.registers[slot]
        if common_value(register.tobytes()) is not None:
            return True
        active = register[flags_of(mask)].tobytes()
        return active == active[: register.itemsize] * mask.bit_count()

    def lane_groups(self, mask: int, *slots: int) -> list[tuple[int, int]]:
        """The sets of lanes that agree on these operands, each as its first lane and its mask."""
        for slot in slots if mask & (mask - 1) else ():
            if not self.is_uniform(slot, mask):
                break
        else:
            return [(lowest(mask), mask)]
        groups: dict[tuple[int, ...], int] = {}
        for lane in lanes_of(mask):
            key = tuple(self.registers[slot].item(lane) for slot in slots)
            groups[key] = groups.get(key, 0) | 1 << lane
        return [(lowest(lanes), lanes) for lanes in groups.values()]

    def uniform(self, slot: int, mask: int) -> int:
        """The value of an operand on which the lanes must agree."""
        if (value := common_value(self.registers[slot].tobytes())) is not None:
            return value
        if not self.is_uniform(slot, mask):
            values = sorted(set(self.registers[slot][flags_of(mask)].tolist()))
            listed = ", ".join(f"{value:#x}" for value in values[:4])
            raise SimulationError("divergence", f"every lane must pass the same operand, but they pass {listed}")
        return int(self.registers[slot].item(lowest(mask)))
