"""Tensor-memory addresses: a lane in the upper 16 bits and a column in the lower.

These functions take Python ints, NumPy arrays or a kernel's run-time integers.
"""

from typing import Any

from descriptors.errors import check_index

LANES = 128
"""The height of a CTA's tensor memory."""
COLUMNS = 512
"""The width of a CTA's tensor memory, in 32-bit cells."""
WARP_LANES = 32

_LANE_STRIDE = 1 << 16


def address(lane: Any = 0, column: Any = 0) -> Any:
    """The address of a cell. Added to an allocation's address, it is an offset within that allocation."""
    check_index("lane", lane, LANES, "tensor memory")
    check_index("column", column, COLUMNS, "tensor memory")
    return lane * _LANE_STRIDE + column


def lane_of(place: Any) -> Any:
    """The lane of a tensor-memory address."""
    return place // _LANE_STRIDE


def column_of(place: Any) -> Any:
    """The column of a tensor-memory address."""
    return place % _LANE_STRIDE


def for_warp(place: Any, warp: Any) -> Any:
    """`place`, moved from lane 0 to the 32 lanes that warp number `warp` of the CTA may load and store."""
    return place + address(lane=warp % (LANES // WARP_LANES) * WARP_LANES)
