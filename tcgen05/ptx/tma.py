"""The tensor memory accelerator: asynchronous copies of boxes between global and shared memory.

A whole warp calls each function, and one elected lane issues the instruction. Coordinates count elements, in the
array's own axis order like `TensorMap.box`, for an array whose last axis is contiguous.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any

from cutlass import Int32, Uint32, Uint64

from descriptors import DescriptorError, Feature, TensorMap
from tcgen05.ptx import cluster
from tcgen05.tile import SharedTile
from tmem.inline import At, emit, target
from tmem.values import global_address, group_count, known, rank_mask, shared_address, whole

__all__ = [
    "Eviction",
    "commit_stores",
    "fence_shared_writes",
    "load",
    "load_bytes",
    "load_tile",
    "prefetch_map",
    "store",
    "wait_stores",
]


class Eviction(IntEnum):
    """How soon L2 should drop a copy's lines. The values are what `createpolicy.fractional` gives at fraction 1."""

    NORMAL = 0x1000_0000_0000_0000
    """No preference."""
    FIRST = 0x12F0_0000_0000_0000
    """For data that is used once."""
    LAST = 0x14F0_0000_0000_0000
    """For data that will be used again."""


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
    """Copy one box into shared memory; for a whole tile, see `load_tile`. What lies outside the array arrives as zeros.

    It completes by counting the whole box's bytes on `barrier`. `multicast` is a mask of cluster ranks, each of
    which receives the box and the count at these same addresses. `eviction` is an `Eviction`. With `cta_group=2`, the
    bytes are counted in the leader, the even rank, of each receiver's pair.
    """
    if cta_group not in (1, 2):
        raise DescriptorError(f"cta_group is {cta_group!r}, but CTAs work alone or in pairs: use 1 or 2")
    if isinstance(destination, SharedTile):
        _check_start(destination)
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
        operands.append(rank_mask(multicast))
    _copy(opcode, operands, eviction)


def load_tile(tile: SharedTile, tensor_map: Any, corner: Sequence[Any], barrier: Any, **options: Any) -> None:
    """Fill a tile, or a slice or band of one, from the operand's element `corner` = (..., row, k) on.

    That may take several `load`s, whose `options` these are. The map is `tile.part.tensor_map(operand)`, and the
    barrier counts `tile.part.nbytes`. An MN-major tile has the map of the transposed operand.
    """
    for address, coordinates in _boxes(tile, _in_array_order(tile, corner)):
        load(address, tensor_map, coordinates, barrier, **options)


def load_bytes(destination: Any, source: Any, nbytes: Any, barrier: Any, *, eviction: Any = None) -> None:
    """Copy `nbytes` contiguous bytes into shared memory, with no map and so no edge. It counts them on `barrier`.

    The size and both addresses are multiples of 16.
    """
    if (known(nbytes) or 0) % 16:
        raise DescriptorError(f"nbytes is {nbytes}, but TMA copies multiples of 16: round it up")
    operands = [At(shared_address(destination)), At(global_address(source)), whole("nbytes", nbytes)]
    opcode = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    _copy(opcode, [*operands, At(shared_address(barrier))], eviction)


def store(
    tensor_map: Any, coordinates: Sequence[Any], source: Any, *, eviction: Any = None, reduce: str | None = None
) -> None:
    """Copy a box at a shared address, or all of a `SharedTile`, to `coordinates`. What lies outside is left out.

    The threads that wrote `source` must first call `fence_shared_writes`, and synchronise with this warp. The store
    completes with its group: see `commit_stores` and `wait_stores`. For a tile, or a slice or band of one, the map is
    `source.part.tensor_map(array)`. With `reduce="add"`, each element is added atomically to what is there.

    TMA writes 16 bytes at a time. If a row of the array is not a multiple of that long, the padding after the row is
    overwritten up to the next multiple (measured on an H100).
    """
    if reduce not in (None, "add"):
        raise DescriptorError(f"reduce is {reduce!r}, but a store can only 'add': use that, or leave it out")
    copy, operation = ("cp.reduce", f".{reduce}") if reduce else ("cp", "")
    opcode = f"{copy}.async.bulk.tensor.{len(coordinates)}d.global.shared::cta{operation}.bulk_group"
    for address, at in _boxes(source, coordinates) if isinstance(source, SharedTile) else [(source, coordinates)]:
        _copy(opcode, [_box(tensor_map, at), At(shared_address(address))], eviction)


def commit_stores() -> None:
    """Close a group that holds this warp's stores since the last one."""
    emit("cp.async.bulk.commit_group")


def wait_stores(pending: int = 0, *, read_only: bool = False) -> None:
    """Wait for all but the newest `pending` groups; `read_only` waits just until their sources may be overwritten."""
    emit("cp.async.bulk.wait_group" + (".read" if read_only else ""), group_count(pending))


def fence_shared_writes() -> None:
    """Each writing thread calls: order its shared-memory stores before later reads by TMA or a tensor core."""
    emit("fence.proxy.async.shared::cta")


def _copy(opcode: str, operands: list[Any], eviction: Any) -> None:
    target().require(Feature.TMA)
    if eviction is not None:
        opcode += ".L2::cache_hint"
        operands.append(_policy(eviction))
    emit(opcode, *operands, elect=True)


def _policy(eviction: Any) -> Uint64:
    if isinstance(eviction, str | bool):
        raise DescriptorError(f"eviction is {eviction!r}, but it is a 64-bit cache policy: use one of tma.Eviction")
    return whole("eviction", eviction, Uint64)


def _in_array_order(tile: SharedTile, corner: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(tile, SharedTile) or len(corner) < 2:
        raise DescriptorError("load_tile takes a SharedTile and a corner (..., row, k): `load` copies a single box")
    *batch, row, k = corner
    return (*batch, row, k) if tile.layout.major == "k" else (*batch, k, row)


def _boxes(tile: SharedTile, first: Sequence[Any]) -> Iterator[tuple[Uint32, Sequence[Any]]]:
    """The shared address and the coordinates of each box in `tile`, given the coordinates of the first."""
    _check_start(tile)
    boxes = tile.part.boxes
    if len(boxes) > 1 and len(first) < 2:
        raise DescriptorError(f"the tile has {len(boxes)} boxes, which one coordinate cannot place: use a 2-D map")
    for box in boxes:
        steps = (box.row, box.k) if tile.layout.major == "k" else (box.k, box.row)
        moved = [at + step for at, step in zip(first[::-1], steps[::-1], strict=False)][::-1]
        yield tile.slice(box.row, box.k).start, (*first[:-2], *moved)


def _check_start(tile: SharedTile) -> None:
    layout = tile.layout
    if layout.major == "k" and tile.origin[1] % layout.panel_width:
        raise DescriptorError(
            f"the slice starts at k = {tile.origin[1]}, but TMA copies whole lines of a panel: "
            f"slice at a multiple of {layout.panel_width}"
        )


def _box(tensor_map: Any, coordinates: Sequence[Any]) -> At:
    if not 1 <= len(coordinates) <= 5:
        raise DescriptorError(
            f"got {len(coordinates)} coordinates, but a tensor map has 1 to 5 axes: give one for each"
        )
    return At(
        _map_address(tensor_map), coordinates=[whole("a coordinate", value, Int32) for value in reversed(coordinates)]
    )


def _map_address(tensor_map: Any) -> Uint64:
    if isinstance(tensor_map, TensorMap):
        raise DescriptorError("this map is on the host: pass it in the launch, for a TensorMapParameter of the kernel")
    return Uint64(tensor_map.get_ptr().toint()) if hasattr(tensor_map, "get_ptr") else global_address(tensor_map)
