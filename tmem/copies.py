"""Asynchronous copies from shared memory into tensor memory, and shifts within it.

A whole warp calls each of these, and one lane issues it; from a single thread, pass `elect=False`. With
`cta_group=2`, one CTA issues for both. They complete at a later `tcgen05.mma.commit`, and an MMA that the same
thread issues after a copy sees its result without one.
"""

import itertools
from typing import Any

from cutlass import Uint32, Uint64

from descriptors import DescriptorError, Feature, ScaleLayout, TileLayout
from descriptors.errors import one_of
from descriptors.integers import ceil_div
from tmem import addresses
from tmem.copy_shapes import CopyShape
from tmem.inline import At, emit
from tmem.operands import ScaleColumns
from tmem.tracing import START, Tile, descriptor_word, group_qualifier, require, start_field, tensor_address
from tmem.values import shared_address

_BLOCK_SHAPE = CopyShape("32x128b")  # one block of scales, to every warp's lanes
_PACKED_FORMATS = ("b4x16_p64", "b6x16_p32")


def copy(
    address: Any,
    source: Any,
    shape: str = "128x256b",
    *,
    multicast: str | None = None,
    decompress: str | None = None,
    cta_group: int = 1,
    elect: bool = True,
) -> None:
    """Copy one `shape` from `source`, a K-major `SharedTile` or a descriptor. `CopyShape` says where rows land.

    `decompress`, "b4x16_p64" or "b6x16_p32", spreads each padded 16 elements to one byte each.
    """
    require()
    form = CopyShape(shape, multicast)
    if decompress not in (None, *_PACKED_FORMATS):
        raise DescriptorError(f"decompress must be {one_of(_PACKED_FORMATS)}, not {decompress!r}")
    if isinstance(source, Tile):
        _check_tile(form, source.layout, *source.origin)
    formats = f".b8x16.{decompress}" if decompress else ""
    emit(
        f"tcgen05.cp{group_qualifier(cta_group)}{form.qualifiers}{formats}",
        At(tensor_address("address", address, form.columns)),
        descriptor_word("source", source),
        elect=elect,
    )


def copy_scales(
    address: Any, source: Any, layout: ScaleLayout, columns: ScaleColumns, *, first_row: int = 0, elect: bool = True
) -> None:
    """Copy the scales of one MMA operand, as `columns` arranges them, from blocked scales at shared `source`.

    It takes the operand's rows from `first_row` on, and all of their scales along K.
    """
    if columns.operand == "b" and columns.rows != columns.instruction.n:
        raise DescriptorError(
            "a pair at m = 128 keeps each half of B's scales in its own 64 lanes, which a copy of blocks cannot do; "
            "use m = 256, or store ScaleColumns.image with tmem.store"
        )
    bands, steps = ceil_div(columns.rows, layout.BLOCK_ROWS), layout.blocks[1]
    if first_row % layout.BLOCK_ROWS or not 0 <= first_row // layout.BLOCK_ROWS <= layout.blocks[0] - bands:
        raise DescriptorError(
            f"the MMA reads the scales of {columns.rows} rows from first_row = {first_row}, which must be a multiple "
            f"of {layout.BLOCK_ROWS} that leaves as many in the {layout.rows} rows of the layout"
        )
    base = tensor_address("address", address, steps * columns.stride)
    first = Uint64(start_field(shared_address(source))) | Uint64(layout.descriptor().pack())
    for step, band in itertools.product(range(steps), range(bands)):
        offset = layout.byte_of(first_row + band * layout.BLOCK_ROWS, step * layout.BLOCK_COLUMNS)
        place = base + Uint32(step * columns.stride + band * _BLOCK_SHAPE.columns)
        block = first + Uint64(offset // START.unit)
        copy(place, block, _BLOCK_SHAPE.shape, cta_group=columns.instruction.cta_group, elect=elect)


def shift(address: Any, *, cta_group: int = 1, elect: bool = True) -> None:
    """Shift the rows of the 8 columns from `address` by one lane, within each warp's 32. The last keeps its value."""
    require(Feature.TMEM_SHIFT)
    if isinstance(address, int) and addresses.lane_of(address) % addresses.WARP_LANES:
        raise DescriptorError(f"a shift starts at lane 0, 32, 64 or 96, not {addresses.lane_of(address)}")
    emit(f"tcgen05.shift{group_qualifier(cta_group)}.down", At(tensor_address("address", address, 8)), elect=elect)


def _check_tile(form: CopyShape, layout: TileLayout, row: int, k: int) -> None:
    if layout.major != "k":
        raise DescriptorError("source has major = 'mn', but tcgen05.cp reads K-major tiles")
    first_byte, row_bytes = (index * layout.container_bits // 8 for index in (k, layout.k))
    if layout.rows - row < form.rows or first_byte + form.row_bytes > row_bytes:
        raise DescriptorError(
            f"shape {form.shape} reads {form.rows} rows of {form.row_bytes} bytes, but source has only "
            f"{layout.rows - row} of {row_bytes - first_byte}; use a smaller shape"
        )
    if layout.swizzle.bytes > 16 and first_byte % layout.swizzle.bytes + form.row_bytes > layout.swizzle.bytes:
        raise DescriptorError(f"a copy from k = {k} would cross the edge of a {layout.swizzle} panel; start earlier")
