"""The tensor memory accelerator: asynchronous copies of boxes between global and shared memory.

A whole warp calls each function, and one elected lane issues the instruction. Coordinates count elements, in the
array's own axis order like `TensorMap.box`, for an array whose last axis is contiguous.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from cutlass import Int32, Uint16, Uint64

from descriptors import Feature
from tcgen05.ptx import cluster
from tcgen05.tile import SharedTile
from tmem.inline import At, emit, shared_address, target

__all__ = [
    "Eviction",
    "commit_stores",
    "fence_shared_writes",
    "load",
    "load_tile",
    "prefetch_map",
    "store",
    "wait_stores",
]


class Eviction(IntEnum):
    """How soon L2 should drop a copy's lines. The values are what `createpolicy.fractional` gives at fraction 1."""

    NORMAL = 0x1000_0000_0000_0000
    FIRST = 0x12F0_0000_0000_0000
    LAST = 0x14F0_0000_0000_0000


def prefetch_map(tensor_map: Any) -> None:
    """Start fetching the map itself, which the first copy would otherwise wait for."""
    target().require(Feature.TMA)
    emit("prefetch.tensormap", At(_map_address(tensor_map)), elect=True)


def load(
    destination: Any,
    tensor_map: Any,
    coordinates: Sequence[Any],
    barrier: Any,
    *,
    multicast: Any = None,
    eviction: Any = None,
    cta_group: int = 1,
) -> None:
    """Copy the box at `coordinates` into shared memory; what lies outside the array arrives as zeros.

    It completes by counting the whole box's bytes on `barrier`. `multicast` is a mask of cluster ranks, each of
    which receives the box and the count at these same addresses. `eviction` is an `Eviction`. With `cta_group=2`, the
    bytes are counted in the leader, the even rank, of each receiver's pair.
    """
    if cta_group not in (1, 2):
        raise ValueError(f"cta_group is {cta_group!r}, but CTAs work alone or in pairs: use 1 or 2")
    box = _box(tensor_map, coordinates)
    # SM120 has sub-byte types only for copies that stay within the CTA.
    space = "cta" if target().capability[0] == 12 and multicast is None else "cluster"
    opcode = f"cp.async.bulk.tensor.{len(coordinates)}d.shared::{space}.global.mbarrier::complete_tx::bytes"
    if cta_group == 2:
        target().require(Feature.TCGEN05)
        opcode += ".cta_group::2"
        barrier = cluster.map_address(barrier, cluster.rank() // 2 * 2)
    operands = [At(shared_address(destination)), box, At(shared_address(barrier))]
    if multicast is not None:
        opcode += ".multicast::cluster"
        operands.append(Uint16(multicast))
    _copy(opcode, operands, eviction)


def load_tile(tile: SharedTile, tensor_map: Any, corner: Sequence[Any], barrier: Any, **options: Any) -> None:
    """Fill `tile` from the operand's element `corner` = (..., row, k) on, with as many `load`s as that takes.

    The map's box is `tile.layout.box`; an MN-major tile has the map of the transposed operand. `options` are `load`'s.
    """
    *batch, row, k = corner
    for box in tile.layout.boxes:
        at = (row + box.row, k + box.k)
        at = at if tile.layout.major == "k" else at[::-1]
        load(tile.address + box.offset, tensor_map, (*batch, *at), barrier, **options)


def store(tensor_map: Any, coordinates: Sequence[Any], source: Any, *, eviction: Any = None) -> None:
    """Copy a box from shared memory to `coordinates`, leaving out what lies outside the array.

    Measured on an H100: where a row of the array ends within 16 bytes, the rest of those are overwritten too.
    Its writers must first call `fence_shared_writes` and synchronise with this warp. It completes with its group:
    see `commit_stores` and `wait_stores`.
    """
    opcode = f"cp.async.bulk.tensor.{len(coordinates)}d.global.shared::cta.bulk_group"
    _copy(opcode, [_box(tensor_map, coordinates), At(shared_address(source))], eviction)


def commit_stores() -> None:
    """Close a group that holds this warp's stores since the last one."""
    emit("cp.async.bulk.commit_group")


def wait_stores(pending: int = 0, *, read_only: bool = False) -> None:
    """Wait for all but the newest `pending` groups; `read_only` waits just until their sources may be overwritten."""
    emit("cp.async.bulk.wait_group" + ".read" * read_only, pending)


def fence_shared_writes() -> None:
    """Each writing thread calls: order its shared-memory stores before later reads by TMA or a tensor core."""
    emit("fence.proxy.async.shared::cta")


def _copy(opcode: str, operands: list[Any], eviction: Any) -> None:
    target().require(Feature.TMA)
    if eviction is not None:
        opcode += ".L2::cache_hint"
        operands.append(Uint64(int(eviction) if isinstance(eviction, Eviction) else eviction))
    emit(opcode, *operands, elect=True)


def _box(tensor_map: Any, coordinates: Sequence[Any]) -> At:
    if not 1 <= len(coordinates) <= 5:
        raise ValueError(f"got {len(coordinates)} coordinates, but a tensor map has 1 to 5 axes: give one for each")
    return At(_map_address(tensor_map), coordinates=[Int32(value) for value in reversed(coordinates)])


def _map_address(tensor_map: Any) -> Uint64:
    return Uint64(tensor_map.get_ptr().toint() if hasattr(tensor_map, "get_ptr") else tensor_map)
