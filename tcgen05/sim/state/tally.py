"""Counts the work of each instruction, and works out what an access costs the memory that it goes to."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from tcgen05.sim.counters import Counters, Work
from tcgen05.sim.lanes import WARP_SIZE, lanes_of
from tcgen05.sim.ptx.syntax import Instruction

_BANKS, _WORD = 32, 4
SECTOR_BYTES = 32

Tally = defaultdict[tuple[Instruction, Work], int]  # how often each instruction did just this work


def counters_of(tally: Tally) -> Counters:
    return Counters((instruction.site(), work, times) for (instruction, work), times in tally.items())


def shared_work(starts: Sequence[int], mask: int, size: int, manner: str) -> Work:
    """A wavefront reads or writes one word of each bank. `manner` is "load", "store", "atomic" or "matrix".

    It serves at most 128 bytes' worth of lanes: a half of the warp for 8 bytes each, and a quarter for 16.
    """
    width = min(WARP_SIZE, _BANKS * _WORD // size)
    if manner == "load" and width < WARP_SIZE and _comes_in_pairs(starts, mask):
        width *= 2
    passes = []
    for first in range(0, WARP_SIZE, width):
        words = [starts[lane] // _WORD for lane in lanes_of(mask) if first <= lane < first + width]
        if words:
            passes.append(
                max(Counter(word % _BANKS for word in (words if manner == "atomic" else set(words))).values())
            )
    return Work(shared_wavefronts=sum(passes), bank_conflicts=sum(passes) - len(passes))


def _comes_in_pairs(starts: Sequence[int], mask: int) -> bool:
    """Whether each lane loads the same as its neighbour, or each the same as its next but one."""
    return any(
        all(starts[lane] == starts[lane ^ step] for lane in lanes_of(mask) if mask >> (lane ^ step) & 1)
        for step in (1, 2)
    )


def global_work(starts: Sequence[int], mask: int, size: int, manner: str, shift: int) -> Work:
    """`shift` counts the starts from that of a sector. Atomics on one address take their sector in turn."""
    turns: dict[int, int] = {}
    for start, lanes in Counter(starts[lane] + shift for lane in lanes_of(mask)).items():
        for sector in {start // SECTOR_BYTES, (start + size - 1) // SECTOR_BYTES}:
            turns[sector] = max(turns.get(sector, 1), lanes if manner == "atomic" else 1)
    return Work(global_sectors=sum(turns.values()))
