"""Where a `tcgen05.mma` finds its accumulator, scales and sparsity metadata in tensor memory.

The PTX ISA gives these only as figures. They follow the layouts of NVIDIA's CuTe atoms.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from descriptors import KINDS, InstructionDescriptor
from descriptors.integers import ceil_div
from tcgen05.sim.lanes import WARP_SIZE, Array, differs
from tcgen05.sim.numerics.formats import FORMATS, unpack_fields
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.state.poison import Fetched, on_both
from tcgen05.sim.state.tensor_memory import LANES, Block, Lanes, TensorMemory, split_address
from tcgen05.sim.state.warp import Warp

_SCALE_ID_BITS = 3 << 30  # CUTLASS keeps the scale's ID in its address, where the hardware does not look


class Datapath(NamedTuple):
    """One CTA's share of D. With fewer than 128 rows, N may be cut into parts that lie side by side in the lanes."""

    rows: int
    columns: int
    parts: tuple[Lanes, ...]

    @staticmethod
    def of(warp: Warp, shape: InstructionDescriptor, first_lane: int) -> Datapath:
        rows = shape.m // shape.cta_group
        half_used = rows == 64 and not shape.ws and (shape.cta_group == 1 or shape.sparse)
        if first_lane not in ((0, 16) if half_used else (0,)):
            raise warp.error("tmem", f"the accumulator of an MMA with M = {shape.m} cannot start at lane {first_lane}")
        if half_used:
            return Datapath(
                rows, shape.n, (tuple(first_lane + row // 16 * WARP_SIZE + row % 16 for row in range(rows)),)
            )
        return Datapath(
            rows, shape.n * rows // LANES, tuple(range(first, first + rows) for first in range(0, LANES, rows))
        )


def read_scales(
    warp: Warp, access: Access, memory: TensorMemory, address: int, d: Block, shape: InstructionDescriptor, operand: str
) -> Fetched:
    """The scales of the rows of A, or of B, that make one block of D.

    Row r's lie in column r // 32 and lane r % 32 of every 32-lane quadrant; each quadrant of D reads its own copy.
    """
    lane, column = split_address(address & ~_SCALE_ID_BITS)
    if lane:
        raise warp.error("tmem", f"the scales of {operand.upper()} must start at lane 0, not {lane}")
    rows = len(d.lanes) if operand == "a" else d.width
    columns, first = ceil_div(rows, WARP_SIZE), getattr(shape, f"scale_{operand}_id")
    # With K = 96 a row's bytes run on into the next group of columns.
    starts = range(column, column + 1 + 8 * (first + shape.scales_per_row > 4), 8 if rows > LANES else 4)[:2]
    row = np.arange(rows)

    def pick(*groups: Array) -> Array:
        words = np.stack(groups, -1).reshape(-1, WARP_SIZE, columns, len(groups))  # by quadrant, lane and column
        copies = (
            words[row // WARP_SIZE, row % WARP_SIZE, row // WARP_SIZE][None]
            if operand == "a"
            else words[:, row % WARP_SIZE, row // WARP_SIZE]
        )
        codes = np.ascontiguousarray(copies).view(np.uint8)[..., first : first + shape.scales_per_row]
        if differs(codes[1:], codes[:-1]):
            raise warp.error("tmem", "B's scales differ between the 32-lane quadrants, which must each hold a copy")
        return FORMATS[shape.scale or "ue8m0"].decode(codes[0])

    return on_both(pick, *[memory.read(warp, access, Block(d.lanes, start, columns)) for start in starts])


def read_metadata(
    warp: Warp, access: Access, memory: TensorMemory, address: int, lanes: Lanes, shape: InstructionDescriptor
) -> Fetched:
    """The 4-bit selectors of the rows of A that lie in `lanes`."""
    lane, column = split_address(address)
    if lane != lanes[0] % WARP_SIZE:
        raise warp.error("tmem", f"the sparsity metadata starts at lane {lane}, but must start where D does")
    narrow = KINDS[shape.kind].container_bits <= 8
    words = memory.read(warp, access, Block(lanes, column + shape.sparsity_selector, 2 if narrow else 1))
    if words.twin:
        raise warp.poison_reaches("the sparsity metadata", words.twin.origin)
    halves = words.value.copy().view(np.uint16)
    if not narrow:  # rows r and r + 8 share two lanes: one holds both first halves, the other both second halves
        halves = halves.reshape(-1, 2, 8, 2).transpose(0, 3, 2, 1).reshape(len(lanes), 2)
    return Fetched(unpack_fields(halves.view(np.uint8), 4))
