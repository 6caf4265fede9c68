"""A matrix in global memory that a warp fills with plain stores, where TMA cannot."""

from collections.abc import Sequence
from typing import Any

from cutlass import Int32, Int64, Uint16, Uint32, Uint64

from descriptors import DescriptorError
from tcgen05.ptx import memory, threads
from tcgen05.ptx.control import loop
from tcgen05.ptx.parameters import FLOAT_TYPES
from tcgen05.tile import SharedTile
from tmem.handle import Handle
from tmem.inline import At, Out, emit
from tmem.values import whole

_VECTOR_BYTES = 16
_IN_FLIGHT = 4  # single elements that a lane loads before it stores the first


class GlobalMatrix(Handle):
    """The matrix of `shape` = (rows, columns) at `data`. Its `strides` are in bytes, and by default it is dense.

    Unlike a tensor map, it takes any strides, and all of it may be known only at run time: one expert's rows, say.
    `vectors=False` leaves out the code that stores 16 bytes at a time where the rows turn out to allow that.
    """

    def __init__(
        self, data: Any, shape: Sequence[Any], strides: Sequence[Any] | None = None, *, vectors: bool = True
    ) -> None:
        if len(shape) != 2 or (strides is not None and len(strides) != 2):
            raise DescriptorError("a matrix has two extents and two strides: add a batch's offset to `data` instead")
        self._pointee = getattr(getattr(data, "iterator", data), "dtype", None)
        self._data, self._vectors = memory.global_address(data), vectors
        self._rows, self._columns = (whole("an extent", extent) for extent in shape)
        self._strides = strides and [whole("a stride", stride, Int64) for stride in strides]

    def store_tile(self, tile: SharedTile, row: Any, column: Any) -> None:
        """A whole warp calls: copy a K-major tile, or a slice of one, to (`row`, `column`), up to the matrix's edges.

        The tile's writers must first synchronise with this warp. Neighbouring lanes store neighbouring elements.
        """
        layout, lane = tile.part, threads.lane_index()
        self._check(tile)
        row, column, size = whole("row", row), whole("column", column), layout.container_bits // 8
        strides = self._strides or (Int64(self._columns) * size, Int64(size))
        count = left = layout.rows * layout.k

        def places(element: Uint32) -> tuple[Uint32, Uint64, Any]:
            """Where an element of the tile comes from, where it goes, and whether that is inside the matrix."""
            down, across = element // layout.k, element % layout.k
            offset = Int64(row + down) * strides[0] + Int64(column + across) * strides[1]
            inside = (row + down < self._rows) & (column + across < self._columns)
            inside = inside if count % (32 * _VECTOR_BYTES // size) == 0 else inside & (element < count)
            return tile.address_of(down % layout.rows, across), self._data + Uint64(offset), inside

        if self._vectors:
            aligned = (Uint32(self._data) | Uint32(strides[0]) | column * size) % _VECTOR_BYTES == 0
            at_once = aligned & (strides[1] == size) & (column + layout.k <= self._columns)
            vector = _VECTOR_BYTES // size
            for first in range(0, count, 32 * vector):
                source, target, inside = places(first + lane * vector)
                memory.store_global(target, memory.load_shared(source, Uint32, 4), when=inside & at_once)
            left = Int32(~at_once) * count  # the loop below moves single elements, if this one moved none
        for first in loop(0, left, 32 * _IN_FLIGHT):
            moves = [places(first + 32 * i + lane) for i in range(_IN_FLIGHT)]
            kind, bits = Uint32 if size == 4 else Uint16, layout.container_bits
            values = [emit(f"ld.shared.b{bits}", Out(kind), At(source)) for source, _, _ in moves]
            for (_, target, inside), value in zip(moves, values, strict=True):
                emit(f"st.global.b{bits}", At(target), value, when=inside)

    def _check(self, tile: SharedTile) -> None:
        layout, pointee = tile.layout, self._pointee
        if layout.major != "k" or layout.padded or layout.container_bits not in (8, 16, 32):
            raise DescriptorError(f"the tile is {layout}, but plain stores take K-major ones of 8, 16 or 32 bits")
        # A pointer to integers may stand for any bits.
        if pointee is not None and pointee.is_float and pointee is not FLOAT_TYPES.get(layout.dtype):
            raise DescriptorError(
                f"the matrix holds {pointee.__name__}, but the tile holds {layout.dtype}, and nothing is converted: "
                "make them agree"
            )
