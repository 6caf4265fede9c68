"""Sums the partial products of a cluster's CTAs, in fp32, in rank order, and stores the result.

The unit is a 16 x 8 accumulator fragment, four values to a lane. Fragment f belongs to rank f % size: every CTA sends
its part to that rank's inbox, so each finishes an equal share, and none reads another's memory or waits to exit.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from cutlass import Float32, Uint32

from gemm.kernels.configs.base import FRAGMENT_BYTES
from gemm.kernels.parts.output import Result, fragment_corner
from tcgen05.ptx import Handle, Mbarrier, SharedMemory, Variable, cluster, loop, memory, only_if, threads


class ClusterSum(Handle):
    """Each fragment has the sums of as many `products`: two with a gate, whose four values follow the others."""

    def __init__(self, shared: SharedMemory, fragments: int, products: int = 1) -> None:
        self._shared, self._full, self._products = shared, shared.barrier("inbox.full"), products
        self._rank, self._size = cluster.rank(), cluster.size()
        self._reciprocal = (self._size + 0xFFFF) // self._size  # one division now instead of one for each fragment
        self._owned = self._divided(self._size - self._rank + (fragments - 1))

    def init(self, warp: int) -> None:
        """Every warp calls, before a cluster barrier that every `send` follows. Number `warp` does the work."""
        with only_if(threads.warp_index() == warp):
            self._full.init(1)
            threads.sync_warp()  # orders that before this arrival, whichever lanes are elected
            self._full.arrive_expecting(self._owned * self._size * (self._products * FRAGMENT_BYTES))
            Mbarrier.fence_init()

    def send(self, fragment: Uint32, values: Sequence[Float32]) -> None:
        """A whole warp calls, with this CTA's part of one fragment."""
        slot = self._divided(fragment)
        for index, place in enumerate(self._places(slot, self._rank)):
            cluster.send(place, values[4 * index : 4 * index + 4], self._full, fragment - slot * self._size)

    def totals(self, warp: Uint32, warps: int) -> Iterator[tuple[Uint32, list[Float32]]]:
        """`warps` warps call, and share out this CTA's fragments: each comes with its number, fully summed."""
        self._full.wait(0, cluster_scope=True)
        for slot in loop(warp, self._owned, warps):
            totals = [Variable(Float32(0)) for _ in range(4 * self._products)]
            for rank in loop(0, self._size):
                parts = [part for place in self._places(slot, rank) for part in memory.load_shared(place, Float32, 4)]
                for total, part in zip(totals, parts, strict=True):
                    total.value += part
            yield slot * self._size + self._rank, [total.value for total in totals]

    def _divided(self, count: Uint32) -> Uint32:
        return count * self._reciprocal >> 16

    def _places(self, slot: Uint32, rank: Uint32) -> list[Uint32]:
        first = self._shared.address("inbox", slot * self._size + rank) + threads.lane_index() * 16
        return [first + index * FRAGMENT_BYTES for index in range(self._products)]


def store_fragment(
    result: Result, row: Uint32, column: Uint32, sums: Sequence[Any], swapped: bool, paired: bool = False
) -> None:
    """Finish and store the 16 x 8 fragment at (`row`, `column`) of the result or, if `swapped`, of its transpose."""
    down, across = fragment_corner()
    row, column = row + down, column + across
    bias = [result.bias(row + 8 * i if swapped else column + i) for i in range(2)]
    places = [(row + 8 * half, column + i) for half in range(2) for i in range(2)]
    places = [(y, x) for x, y in places] if swapped else places
    biases, gates = [bias[i // 2 if swapped else i % 2] for i in range(4)], sums[4:] or [None] * 4
    values = [result.finish(sums[i], biases[i], *places[i], gates[i]) for i in range(4)]
    for i in range(0, 4, 1 + paired):
        if paired:
            result.store_pair(*places[i], values[i : i + 2])
        else:
            result.store(*places[i], values[i])
